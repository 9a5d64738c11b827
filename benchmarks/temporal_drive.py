"""Error and stability on a recorded or synthetic drive, moving or parked, for temporal.py."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from temporal_sequences import WARM_UP_FRAME_COUNT, WITH_MEMORY, EncodedFrame, Variant, iter_results

from adaptive_lidar_ros import Pipeline, Result
from adaptive_lidar_ros.evaluation.metrics import compute_score
from adaptive_lidar_ros.evaluation.stability import (
    StabilityCounter,
    StaticTruth,
    compute_depth_change,
    compute_scan_change,
)
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.utils.arrays import FloatArray


class DepthScore(NamedTuple):
    mae_mm: float
    rmse_mm: float
    within_two_stddev: float


class ParkedScore(NamedTuple):
    """The scores of one repeat. The changes are from the previous repeat, and NaN in the first."""

    mae_mm: float
    rmse_mm: float
    within_two_stddev: float
    depth_change: float  # over the pixels with truth
    image_depth_change: float  # over all pixels that are not sky in both repeats
    scan_change: float


def score_depth(result: Result, truth_m: FloatArray) -> DepthScore:
    values = compute_score(result.depth, result.stddev, truth_m).values
    return DepthScore(*(values[name] for name in DepthScore._fields))


@dataclass
class DriveScore:
    """The scores of one variant, pooled over drives."""

    depth_scores: list[DepthScore] = field(default_factory=list)
    stability: StabilityCounter = field(default_factory=StabilityCounter)

    def add_drive(
        self,
        pipeline: Pipeline,
        variant: Variant,
        sequence: Sequence[EncodedFrame],
        static_truths: Sequence[StaticTruth | None],
    ) -> None:
        """`static_truths` is the result of `match_static_truths` for the frames after the warm-up."""
        results = iter_results(pipeline, variant, sequence, WARM_UP_FRAME_COUNT)
        for (frame, result), static_truth in zip(results, static_truths, strict=True):
            self.stability.add_prediction(static_truth, result.depth, find_obstacles(result).cloud.points)
            if frame.truth.depth.any():
                self.depth_scores.append(score_depth(result, frame.truth.depth))

    def compute_mean(self) -> DepthScore:
        return DepthScore(*np.mean(self.depth_scores, axis=0))


def score_parked(
    pipeline: Pipeline, sequence: Iterable[EncodedFrame], truth_m: FloatArray
) -> list[ParkedScore]:
    """Score each repeat of a parked `sequence`, with memory, against (H, W) `truth_m`."""
    scores, previous_m, previous_scan = [], None, None
    for _, result in iter_results(pipeline, WITH_MEMORY, sequence):
        scan, changes = find_obstacles(result).scan(), [np.nan] * 3
        if previous_scan:
            masks = truth_m > 0, np.isfinite(previous_m) | np.isfinite(result.depth)
            changes = [compute_depth_change(previous_m, result.depth, mask) for mask in masks]
            changes.append(compute_scan_change(previous_scan, scan))
        scores.append(ParkedScore(*score_depth(result, truth_m), *changes))
        previous_m, previous_scan = result.depth, scan
    return scores
