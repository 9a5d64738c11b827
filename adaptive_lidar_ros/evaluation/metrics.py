"""Depth error and uncertainty metrics of one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..utils.arrays import FloatArray

NON_FINITE_DEPTH_M = 100.0  # replaces a prediction that is NaN or infinite
RANGE_EDGES_M = (0, 2, 5, 10, 20, 40, 80)
_RETAINED_FRACTION = 0.9  # of the pixels, by ascending stddev, in `rmse_surest_90_mm`


class DepthErrors(NamedTuple):
    """The four metrics of KITTI's depth benchmark."""

    rmse_mm: float
    mae_mm: float
    irmse_per_km: float
    imae_per_km: float


@dataclass(frozen=True)
class FrameScore:
    values: dict[str, float]
    """The fields of `DepthErrors`, and two uncertainty metrics that are NaN if there is no stddev."""
    range_sums: FloatArray
    """(3, bins) over `RANGE_EDGES_M`: pixel count, sum of absolute errors (m), sum of squared errors (m²)."""


def compute_errors(depth_m: FloatArray, truth_m: FloatArray) -> DepthErrors:
    """Return the errors of (H, W) `depth_m` over all pixels with `truth_m > 0`."""
    indices = np.flatnonzero(truth_m > 0)
    predicted_m = replace_non_finite(depth_m.take(indices))
    return _compare_depths(predicted_m, truth_m.take(indices).astype(np.float64))


def compute_score(depth_m: FloatArray, stddev_m: FloatArray, truth_m: FloatArray) -> FrameScore:
    """Score (H, W) `depth_m` and `stddev_m` over all pixels with `truth_m > 0`."""
    indices = np.flatnonzero(truth_m > 0)
    raw_m, true_m = depth_m.take(indices), truth_m.take(indices).astype(np.float64)
    predicted_m, predicted_stddev_m = replace_non_finite(raw_m), stddev_m.take(indices)
    error_m = np.abs(predicted_m - true_m)

    coverage = retained_rmse_mm = np.nan
    if not np.isnan(predicted_stddev_m).all():
        # A surface predicted as sky is never covered, whatever its stddev.
        coverage = float(np.mean(np.isfinite(raw_m) & (error_m <= 2 * predicted_stddev_m)))
        retained_count = int(np.ceil(_RETAINED_FRACTION * len(error_m)))
        retained_indices = np.argpartition(predicted_stddev_m, retained_count - 1)[:retained_count]
        retained_rmse_mm = 1000 * _compute_rms(error_m[retained_indices])
    values = _compare_depths(predicted_m, true_m)._asdict()
    values |= {"within_two_stddev": coverage, "rmse_surest_90_mm": retained_rmse_mm}

    bin_indices = np.digitize(true_m, RANGE_EDGES_M) - 1
    sums = [np.bincount(bin_indices, weights, len(RANGE_EDGES_M)) for weights in (None, error_m, error_m**2)]
    return FrameScore(values, np.array(sums))


def replace_non_finite(depth_m: FloatArray) -> FloatArray:
    return np.where(np.isfinite(depth_m), depth_m, NON_FINITE_DEPTH_M).astype(np.float64)


def _compare_depths(predicted_m: FloatArray, true_m: FloatArray) -> DepthErrors:
    error_mm = 1000 * np.abs(predicted_m - true_m)
    error_per_km = 1000 * np.abs(1 / predicted_m - 1 / true_m)
    return DepthErrors(
        _compute_rms(error_mm), float(error_mm.mean()), _compute_rms(error_per_km), float(error_per_km.mean())
    )


def _compute_rms(values: FloatArray) -> float:
    return float(np.sqrt(np.mean(values**2)))
