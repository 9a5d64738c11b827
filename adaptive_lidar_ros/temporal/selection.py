"""Chooses which returns the state of fixed size keeps, and which of them condition the Gaussian process."""

from dataclasses import dataclass

import numpy as np

from ..core.returns import Returns
from ..geometry.camera import Camera
from ..utils.arrays import FloatArray, IntArray

MAX_RETURNS = 4096  # the size of the state


@dataclass(frozen=True, kw_only=True)
class SelectionTuning:
    fine_bin_count: int = 4000  # over the image; the state drops returns from the fullest bins
    coarse_bin_count: int = 60  # over the image; the first returns of the state cover these evenly
    log_depth_bin_size: float = 0.3  # so that an obstacle and its background share no bin


_TUNING = SelectionTuning()


def limit_returns(returns: Returns, camera: Camera) -> Returns:
    """Return at most MAX_RETURNS, in order. Where they are densest, those with the most drift go."""
    if len(returns) <= MAX_RETURNS:
        return returns
    by_drift = np.argsort(returns.drift_variance, kind="stable")
    ranks = _rank_within_bins(returns.points[by_drift], camera, _TUNING.fine_bin_count)
    return returns[np.sort(by_drift[np.argsort(ranks, kind="stable")[:MAX_RETURNS]])]


def spread_returns(returns: Returns, camera: Camera) -> Returns:
    """Reorder `returns` so that any prefix covers the scene. A prefix changes little between frames."""
    return returns[compute_spread_order(returns.points, camera)]


def compute_spread_order(points: FloatArray, camera: Camera) -> IntArray:
    """Return the indices of (N, 3) `points`: the first of each coarse bin, then the second, and so on."""
    return np.argsort(_rank_within_bins(points, camera, _TUNING.coarse_bin_count), kind="stable")


def _rank_within_bins(points: FloatArray, camera: Camera, bin_count: int) -> IntArray:
    """Return how many earlier `points` share each one's bin of image position and log-depth."""
    bin_size_px = np.sqrt(camera.width * camera.height / bin_count)
    x, y = (camera.project(points) / bin_size_px).astype(np.int64).T
    keys = (
        (np.floor(np.log(points[:, 2]) / _TUNING.log_depth_bin_size).astype(np.int64) << 32) + (y << 16) + x
    )
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(points), np.intp)
    ranks[order] = np.arange(len(points)) - np.searchsorted(keys[order], keys[order])
    return ranks
