"""Local corrections from many returns, which are finer than the Gaussian process and the network resolve."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from ..core.returns import Returns
from ..geometry.camera import Camera
from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class DetailTuning:
    """The stddev, in log-depth, with which a return's residual predicts that of a cell near it."""

    stddev_at_return: float = 0.01
    stddev_per_cell: float = 0.01  # of distance
    residual_fraction_per_cell: float = 0.05  # likewise: a large residual is a small object, or an outline
    depth_step_fraction: float = 0.3  # of the change in predicted log-depth from the return to the cell
    outline_residual: float = 0.1  # doubles the drift's variance, as a drifted return may cross an outline
    prediction_stddev: float = 0.04  # of the uncorrected depth: a return that is less certain fades out
    max_radius: int = 3  # cells
    max_pair_count: int = 220_000  # of returns and cells; a denser cloud gets a smaller radius, or is sampled


_TUNING = DetailTuning()


def interpolate_residuals(log_depth: FloatArray, returns: Returns, camera: Camera) -> FloatArray:
    """Return the (h, w) correction of `log_depth`: at each cell, a weighted mean of nearby residuals."""
    returns = returns[:: 9 * len(returns) // _TUNING.max_pair_count + 1]
    radius = min(max((math.isqrt(_TUNING.max_pair_count // len(returns)) - 1) // 2, 1), _TUNING.max_radius)
    grid, padded = camera.resized(*log_depth.shape[::-1]), np.pad(log_depth, radius, mode="edge")
    positions = grid.project(returns.points)
    predicted = map_coordinates(log_depth, positions.T[::-1], order=1, mode="nearest")
    residuals = np.log(returns.depth_m, dtype=np.float32) - predicted

    # Each array below is (window rows, window columns, N), or broadcasts to it.
    (rows, columns), steps = grid.index(positions), np.arange(-radius, radius + 1)[:, None]
    rows, columns = (rows + steps)[:, None], columns + steps
    indices = (rows + radius) * padded.shape[1] + columns + radius
    offsets_x, offsets_y = (
        (columns - positions[:, 0]).astype(np.float32),
        (rows - positions[:, 1]).astype(np.float32),
    )
    variance = np.square(_TUNING.depth_step_fraction * (padded.take(indices) - predicted))
    variance += _compute_variance(returns, residuals, offsets_x**2 + offsets_y**2)
    weights = np.square(_TUNING.prediction_stddev**2 / variance)

    sums, totals = (
        np.bincount(indices.ravel(), each.ravel(), padded.size) for each in (weights * residuals, weights)
    )
    correction = (sums / (totals + 1)).astype(np.float32).reshape(padded.shape)
    return np.asarray(correction[radius:-radius, radius:-radius])


def _compute_variance(returns: Returns, residuals: FloatArray, squared_distances: FloatArray) -> FloatArray:
    drift_variance = returns.drift_variance.astype(np.float32) * (
        1 + (residuals / _TUNING.outline_residual) ** 2
    )
    growth = _TUNING.stddev_per_cell**2 + (_TUNING.residual_fraction_per_cell * residuals) ** 2
    return np.asarray(_TUNING.stddev_at_return**2 + drift_variance + growth * squared_distances)
