"""Moving, appearing and small objects on synthetic streets, for temporal.py."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from common import BOX_SIZES_M, is_box_found, transform_to_road
from temporal_drive import score_depth
from temporal_sequences import WARM_UP_FRAME_COUNT, EncodedFrame, Variant, iter_results

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import Frame, unproject_depth
from adaptive_lidar_ros.datasets.street_drive import PERIOD_NS, StreetDrive
from adaptive_lidar_ros.datasets.streets import Box, Street
from adaptive_lidar_ros.datasets.streets.layout import LANE_WIDTH_M
from adaptive_lidar_ros.evaluation.obstacles import MAX_RANGE_M, build_tree, match_points
from adaptive_lidar_ros.evaluation.road_users import RoadUser, extract_road_users, match_road_users
from adaptive_lidar_ros.geometry.poses import transform_points
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.utils.arrays import BoolArray, FloatArray
from adaptive_lidar_ros.utils.exceptions import ConfigurationError
from adaptive_lidar_ros.utils.units import NS_PER_S

PERIOD_S = PERIOD_NS / NS_PER_S
TRAFFIC_FRAME_COUNT = 20  # each kind's manoeuvre lies within these
CROSSING_SEED_OFFSETS = range(0, 500_000, 10_000)  # many streets have their crossing out of range
TRAIL_AGE_FRAMES = 3  # a position of this age was vacated at most two frames ago
INTRUSION_FRAME_COUNT = 4  # with the intruders, and again after they leave
INTRUSION_END_RANGE_M = 11.0  # the intruders' position at the last frame
CAR_SIZE_M = (4.2, 1.8, 1.5)
DEBRIS_SPEED_M_S, DEBRIS_START_RANGE_M, DEBRIS_END_RANGE_M = 10.0, 35.0, 15.0
CONTROL_OFFSET_M = 4.0  # from the debris towards the camera, to a position on the empty road


class TrafficTruth(NamedTuple):
    road_users: list[RoadUser]
    moving_truth_m: FloatArray  # (H, W) depth of the vehicles and people, 0 elsewhere
    vacated_points: FloatArray  # (N, 3) in the optical frame, from `find_vacated_points`


def render_traffic(seed: int, kind: str, speed_m_s: float) -> list[Frame]:
    street, first_index = Street(seed, traffic=kind, speed_m_s=speed_m_s), 0
    if kind == "crossing":
        # Crossing vehicles pass the ego lane earlier at a higher speed.
        first_index = round(200 / max(speed_m_s, 10)) - 10
        street = _find_crossing_street(seed, speed_m_s, (first_index + TRAFFIC_FRAME_COUNT // 2) * PERIOD_S)
    return [StreetDrive(street).render_frame(first_index + index) for index in range(TRAFFIC_FRAME_COUNT)]


def _find_crossing_street(seed: int, speed_m_s: float, time_s: float) -> Street:
    """Return the first street derived from `seed` that shows a crossing vehicle within range at `time_s`."""
    for offset in CROSSING_SEED_OFFSETS:
        street = Street(seed + offset, traffic="crossing", speed_m_s=speed_m_s)
        truth = street.truth(time_s)
        depths_m = [truth.depth[entry.mask] for entry in truth.find_traffic_objects() if entry.is_vehicle]
        if any(0 < np.median(depth_m) < MAX_RANGE_M for depth_m in depths_m):
            return street
    raise ConfigurationError(
        f"no crossing vehicle is within {MAX_RANGE_M:g} m at {speed_m_s:g} m/s: lower the speed"
    )


def extract_traffic_truths(frames: Iterable[Frame]) -> list[TrafficTruth]:
    """Return the truth of each frame of a `StreetDrive`."""
    truths, world_bodies = [], deque(maxlen=TRAIL_AGE_FRAMES)
    for frame in frames:
        road_users, moving_truth_m = [], np.zeros_like(frame.truth.depth)
        for entry in frame.scene.find_traffic_objects():
            rows, columns = np.nonzero(entry.mask)
            box = (
                "vehicle" if entry.is_vehicle else "person",
                columns.min(),
                rows.min(),
                columns.max(),
                rows.max(),
            )
            object_truth_m = frame.truth.depth * entry.mask
            road_users += extract_road_users([box], object_truth_m, frame.camera)
            moving_truth_m += object_truth_m
        old_points = world_bodies[0] if len(world_bodies) == TRAIL_AGE_FRAMES else np.empty((0, 3))
        old_points = transform_points(np.linalg.inv(frame.world_from_camera), old_points)
        truths.append(TrafficTruth(road_users, moving_truth_m, find_vacated_points(old_points, frame)))
        body_points = np.concatenate([np.empty((0, 3)), *(user.body for user in road_users)])
        world_bodies.append(transform_points(frame.world_from_camera, body_points))
    return truths


def find_vacated_points(points: FloatArray, frame: Frame) -> FloatArray:
    """Return the (N, 3) optical `points` that are visible free space in `frame`, and match no truth."""
    points = points[frame.camera.contains(frame.camera.project(points))]
    points = points[frame.depth_m[frame.camera.index(frame.camera.project(points))] > points[:, 2]]
    return points[~match_points(points, build_tree(unproject_depth(frame.truth.depth, frame.camera)))]


def count_traffic_outcomes(
    pipeline: Pipeline, variant: Variant, sequence: Sequence[EncodedFrame], truths: Sequence[TrafficTruth]
) -> Counter[str]:
    """Return pairs of counts, `NAME` and `NAME_total`, over the frames after the warm-up."""
    counts = Counter()
    results = iter_results(pipeline, variant, sequence, WARM_UP_FRAME_COUNT)
    for (frame, result), truth in zip(results, truths[WARM_UP_FRAME_COUNT:], strict=True):
        obstacle_points = find_obstacles(result).cloud.points
        found = match_road_users(truth.road_users, obstacle_points)
        for user, is_found in zip(truth.road_users, found, strict=True):
            name = "vehicles" if user.is_vehicle else "people"
            counts.update({name: int(is_found), f"{name}_total": 1})
        is_occupied = match_points(truth.vacated_points, build_tree(obstacle_points))
        counts.update(trail=int(is_occupied.sum()), trail_total=len(is_occupied))
        for name, truth_m in (("coverage", frame.truth.depth), ("moving_coverage", truth.moving_truth_m)):
            if truth_m.any():
                counts.update({name: score_depth(result, truth_m).within_two_stddev, f"{name}_total": 1})
    return counts


def render_intrusion(seed: int, speed_m_s: float) -> tuple[list[Frame], dict[str, Box]]:
    """Return a drive with two boxes that exist only for `INTRUSION_FRAME_COUNT` frames after the warm-up."""
    rng, frame_count = np.random.default_rng(seed), WARM_UP_FRAME_COUNT + 2 * INTRUSION_FRAME_COUNT
    ahead_m = (frame_count - 1) * PERIOD_S * speed_m_s + INTRUSION_END_RANGE_M
    boxes = {
        "Person": Box(ahead_m, rng.uniform(-0.8, 0.8), BOX_SIZES_M["Person"], colour=_sample_color(rng)),
        "Car": Box(ahead_m + CAR_SIZE_M[0] / 2, LANE_WIDTH_M, CAR_SIZE_M, colour=_sample_color(rng)),
    }
    empty, occupied = _create_drive(seed, speed_m_s, ()), _create_drive(seed, speed_m_s, boxes.values())
    drives = (
        [empty] * WARM_UP_FRAME_COUNT + [occupied] * INTRUSION_FRAME_COUNT + [empty] * INTRUSION_FRAME_COUNT
    )
    return [drive.render_frame(index) for index, drive in enumerate(drives)], boxes


def render_debris(seed: int, is_road_colored: bool) -> tuple[list[Frame], dict[str, Box]]:
    """Return an approach to debris on the path, the debris, and a control box that is not in the scene."""
    rng = np.random.default_rng(seed)
    debris = Box(DEBRIS_START_RANGE_M, rng.uniform(-0.9, 0.9), BOX_SIZES_M["Debris"])
    debris = debris if is_road_colored else replace(debris, colour=_sample_color(rng))
    last_index = round((DEBRIS_START_RANGE_M - DEBRIS_END_RANGE_M) / (DEBRIS_SPEED_M_S * PERIOD_S))
    drive = _create_drive(seed, DEBRIS_SPEED_M_S, [debris])
    boxes = {"Debris": debris, "Empty road": replace(debris, ahead_m=debris.ahead_m - CONTROL_OFFSET_M)}
    return [drive.render_frame(index) for index in range(last_index + 1)], boxes


def detect_boxes(
    pipeline: Pipeline,
    variant: Variant,
    sequence: Sequence[EncodedFrame],
    boxes: dict[str, Box],
    skip_count: int = 0,
) -> dict[str, BoolArray]:
    """Return, for each box, whether the obstacle cloud has it in each frame after the first `skip_count`."""
    clouds = [
        transform_to_road(frame, find_obstacles(result).cloud.points)
        for frame, result in iter_results(pipeline, variant, sequence, skip_count)
    ]
    return {name: np.array([is_box_found(cloud, box) for cloud in clouds]) for name, box in boxes.items()}


def compute_intrusion_delays(detections: BoolArray) -> tuple[float, float]:
    """Return the frames until a box is first detected, and until it is no longer detected after it leaves.

    0 is immediate, and `INTRUSION_FRAME_COUNT` is never. The second is NaN for a box that was never detected.
    """
    present, absent = np.split(detections, [INTRUSION_FRAME_COUNT])
    if not present.any():
        return INTRUSION_FRAME_COUNT, np.nan
    return int(present.argmax()), int(np.flatnonzero(absent).max(initial=-1)) + 1


def _create_drive(seed: int, speed_m_s: float, boxes: Iterable[Box]) -> StreetDrive:
    return StreetDrive(Street(seed, speed_m_s=speed_m_s, traffic="none", curvature_per_m=0, boxes=boxes))


def _sample_color(rng: np.random.Generator) -> tuple[float, float, float]:
    return tuple(rng.uniform(0.05, 0.8, 3))
