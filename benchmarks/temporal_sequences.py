"""Frame sequences for temporal.py. Each frame is read and encoded once, for all variants of the pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from adaptive_lidar_ros import Pipeline, Result
from adaptive_lidar_ros.core.prior import Prior
from adaptive_lidar_ros.core.settings import DEFAULT_RAYS
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.datasets.street_drive import PERIOD_NS
from adaptive_lidar_ros.evaluation.fixed import FixedLidar
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner

WARM_UP_FRAME_COUNT = 5  # fill the memory, and are not scored
JUMP_PERIOD_FRAMES = 4


class EncodedFrame(NamedTuple):
    frame: Frame
    prior: Prior


@dataclass(frozen=True)
class Variant:
    rays: int = DEFAULT_RAYS
    memory: bool = True
    odometry: bool = True
    aim_ahead: bool = False

    def __str__(self) -> str:
        return f"{self.rays} rays, memory {'on' if self.memory else 'off'}"


WITHOUT_MEMORY, WITH_MEMORY = Variant(memory=False), Variant()


def encode_frames(pipeline: Pipeline, frames: Iterable[Frame]) -> Iterator[EncodedFrame]:
    for frame in frames:
        yield EncodedFrame(frame, pipeline.prior(frame.image, frame.camera))


def iter_results(
    pipeline: Pipeline, variant: Variant, sequence: Iterable[EncodedFrame], skip_count: int = 0
) -> Iterator[tuple[Frame, Result]]:
    """Yield each frame after the first `skip_count` with its result, under the strict rule."""
    conditions = Conditions(memory=variant.memory, odometry=variant.odometry, aim_ahead=variant.aim_ahead)
    runner = SimulationRunner(pipeline, Budget(variant.rays), conditions)
    for index, (frame, prior) in enumerate(sequence):
        if index >= skip_count:
            yield frame, runner.scan(frame, prior).complete(pipeline)
        elif variant.memory:
            runner.scan(frame, prior)


def convert_to_lidar_truth(frame: Frame) -> Frame:
    """Replace a synthetic street's exact truth with one 64-beam scan, which has gaps like a recording's."""
    if frame.scene is None:
        return frame
    return replace(frame, scene=None, depth_m=None, points=FixedLidar().sample_cloud(frame))


def iter_parked_frames(frame: Frame, repeat_count: int, seed: int = 0) -> Iterator[Frame]:
    """Repeat `frame` at 10 Hz without motion, each time with new Gaussian noise of one grey level."""
    rng = np.random.default_rng(seed)
    static = replace(frame, scene=None, twist=np.zeros(6), world_from_camera=np.eye(4))
    for index in range(repeat_count):
        noisy = frame.image + rng.standard_normal(frame.image.shape, np.float32)
        image = np.rint(noisy).clip(0, 255).astype(np.uint8)
        yield replace(static, image=image, scene=static.truth, stamp_ns=(index + 1) * PERIOD_NS)


def scale_odometry(sequence: Sequence[EncodedFrame], speed_ratio: float) -> list[EncodedFrame]:
    """Multiply the reported translations and linear velocities by `speed_ratio`. Truth is unchanged."""
    scaled_sequence = []
    for frame, prior in sequence:
        pose = frame.world_from_camera.copy()
        pose[:3, 3] *= speed_ratio
        twist = None if frame.twist is None else frame.twist * np.repeat([speed_ratio, 1], 3)
        scaled = replace(frame, scene=frame.truth, world_from_camera=pose, twist=twist)
        scaled_sequence.append(EncodedFrame(scaled, prior))
    return scaled_sequence


def add_odometry_jumps(
    sequence: Sequence[EncodedFrame], distance_m: float, yaw_deg: float, seed: int = 0
) -> list[EncodedFrame]:
    """Add a permanent step to the poses every `JUMP_PERIOD_FRAMES`, in a random horizontal direction."""
    rng, reported_from_world, jumping_sequence = np.random.default_rng(seed), np.eye(4), []
    for index, (frame, prior) in enumerate(sequence):
        if index and index % JUMP_PERIOD_FRAMES == 0:
            jump, bearing_rad = np.eye(4), rng.uniform(0, 2 * np.pi)
            jump[:3, :3] = Rotation.from_euler("y", rng.choice([-yaw_deg, yaw_deg]), degrees=True).as_matrix()
            jump[[0, 2], 3] = distance_m * np.sin(bearing_rad), distance_m * np.cos(bearing_rad)
            reported_from_world = (
                reported_from_world @ frame.world_from_camera @ jump @ np.linalg.inv(frame.world_from_camera)
            )
        pose = reported_from_world @ frame.world_from_camera
        jumping_sequence.append(
            EncodedFrame(replace(frame, scene=frame.truth, world_from_camera=pose), prior)
        )
    return jumping_sequence
