"""The metrics of change between frames, against manually computed values."""

from dataclasses import replace

import numpy as np
import pytest

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.core.planar_scan import PlanarScan
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.evaluation.stability import (
    StabilityCounter,
    compute_depth_change,
    compute_scan_change,
    match_static_truths,
)

CAMERA = Camera(200.0, 200.0, 159.5, 59.5, 320, 160)
NO_POINTS = np.empty((0, 3))


def create_frame(camera_z_m, panel_z_m=10.25, panel_heights_m=(0, 1.5)):
    """Return flat ground 1.5 m below the camera, with a panel from x = -0.87 to 0.87 m: four cells."""
    x, y, _ = np.moveaxis(CAMERA.unproject(CAMERA.pixels()), -1, 0)
    panel_depth_m = panel_z_m - camera_z_m
    height_m = 1.5 - y * panel_depth_m
    panel_mask = np.abs(x * panel_depth_m) <= 0.87
    panel_mask &= (height_m >= panel_heights_m[0]) & (height_m <= panel_heights_m[1])
    depth_m = np.where(panel_mask, panel_depth_m, np.where(y > 1.5 / 40, 1.5 / y, 0))
    world_from_camera = np.eye(4)
    world_from_camera[2, 3] = camera_z_m
    image = np.zeros((160, 320, 3), np.uint8)
    return Frame(name="0", image=image, camera=CAMERA, depth_m=depth_m, world_from_camera=world_from_camera)


def count_changes(frames, depth_scales=(1, 1), clouds=(NO_POINTS, NO_POINTS)):
    counter = StabilityCounter()
    truths = match_static_truths(frames)
    for frame, truth, scale, cloud in zip(frames, truths, depth_scales, clouds, strict=True):
        counter.add_prediction(truth, frame.depth_m * scale, np.reshape(cloud, (-1, 3)))
    return counter


@pytest.mark.parametrize(
    ("depth_scales", "expected"),
    [((1, 1), 0), ((1.5, 1.5), 0), ((1, 1.09), 0), ((1, 1.11), 1), ((1.5, 1.39), 1), ((1, np.nan), 1)],
)
def test_static_point_jumps_if_its_depth_ratio_changes_by_over_a_tenth(depth_scales, expected):
    counter = count_changes([create_frame(0), create_frame(2)], depth_scales)
    assert counter.compute_metrics()["points_jumping"] == expected


def test_only_points_above_the_road_are_counted():
    left_half_scale = np.where(np.arange(320) < 160, 1.2, 1)
    frames = [create_frame(camera_z_m, panel_heights_m=(0.52, 1.5)) for camera_z_m in (0, 2)]
    counts = count_changes(frames, (1, left_half_scale)).counts
    # The panel has 34 columns, and 19 rows in the first frame.
    assert (counts["static_points"], counts["jumping_points"]) == (34 * 19, 17 * 19)


@pytest.mark.parametrize(
    ("panel_z_m", "panel_heights_m", "has_points", "cell_count"),
    [
        ((10.25, 10.33), (0, 1.5), True, 4),
        ((10.25, 10.37), (0, 1.5), False, 4),
        ((10.25, 11.25), (0, 1.5), False, 0),
        ((10.25, 10.25), (2.1, 3), True, 0),
        ((26.25, 26.25), (0, 1.5), True, 0),
        ((31.25, 31.25), (0, 1.5), False, 0),
    ],
)
def test_moving_high_and_distant_truth_is_not_counted(panel_z_m, panel_heights_m, has_points, cell_count):
    frames = [create_frame(index, z_m, panel_heights_m) for index, z_m in enumerate(panel_z_m)]
    counts = count_changes(frames).counts
    assert (counts["static_points"] > 0, counts["static_cells"]) == (has_points, cell_count)


@pytest.mark.parametrize(
    ("clouds", "expected"),
    [
        (([], []), 0),
        (([0, 1, 10.25], [0, 0, 8.25]), 0),
        (([0, 1, 10.25], []), 0.5),
        (([], [1.24, 1, 8.25]), 0.25),
        (([], [1.26, 1, 8.25]), 0),
        (([-0.5, 1, 10.25], [0.5, 1, 8.25]), 1),
    ],
)
def test_cell_blinks_if_only_one_cloud_is_within_half_a_metre(clouds, expected):
    counter = count_changes([create_frame(0), create_frame(2)], clouds=clouds)
    assert counter.compute_metrics()["cells_blinking"] == expected


@pytest.mark.parametrize("changes", [{"world_from_camera": None}, {"depth_m": np.zeros((160, 320))}])
def test_frame_without_pose_or_truth_is_paired_with_neither_neighbor(changes):
    frame = create_frame(0)
    truths = match_static_truths([frame, replace(frame, **changes), frame, frame])
    assert [truth is not None for truth in truths] == [False, False, False, True]


def test_depth_change_is_the_95th_percentile_over_the_mask():
    previous_m = np.full((2, 101), 10.0)
    current_m = np.stack([10 - np.arange(101) / 100, np.full(101, np.inf)])
    assert compute_depth_change(previous_m, current_m, np.isfinite(current_m)) == pytest.approx(0.095)


def test_scan_change_counts_range_changes_and_unknown_bins():
    def create_scan(angle_min, ranges_m):
        return PlanarScan(
            angle_min=angle_min, angle_increment=0.1, range_min=0, range_max=30, ranges=np.array(ranges_m)
        )

    previous = create_scan(0.0, [5, np.inf, np.nan, 5, 5, np.inf, 5])
    current = create_scan(-0.1, [3, 5.9, np.inf, np.nan, 6.1, np.nan, np.nan, np.inf])
    assert compute_scan_change(previous, current) == compute_scan_change(current, previous) == 5 / 8
