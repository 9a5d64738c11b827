"""Finds returns that nothing else supports: a small obstacle, or a raindrop."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..utils.arrays import IntArray
from .posterior import DepthPosterior


@dataclass(frozen=True, kw_only=True)
class ConfirmationTuning:
    min_z_score: float = 8.0  # stddevs nearer than predicted; at less, the posterior explains the return
    min_depth_ratio: float = 2.0  # likewise of the prior, as raindrops can explain each other
    max_rain_depth_m: float = 6.0  # for that test; a farther drop is too small to give a return
    max_distance_fraction: float = 0.01  # of its depth, to a remembered return that confirms it


_TUNING = ConfirmationTuning()


def find_unconfirmed_returns(posterior: DepthPosterior) -> IntArray:
    """Return the indices of current returns that are unexpectedly near and new, the most urgent first."""
    returns, indices = posterior.returns, posterior.conditioning_indices
    if not len(indices):
        return indices
    z_scores, depths_m = posterior.process.loo_z_scores, returns.depth_m[indices]
    is_too_near = posterior.residuals < np.median(posterior.residuals) - np.log(_TUNING.min_depth_ratio)
    is_unexpected = (z_scores < -_TUNING.min_z_score) | (is_too_near & (depths_m < _TUNING.max_rain_depth_m))
    is_unexpected &= returns.age[indices] == 0
    indices = indices[is_unexpected][np.argsort((z_scores / depths_m)[is_unexpected])]
    distances_m = cdist(returns.points[indices], returns.points[returns.age > 0]).min(axis=1, initial=np.inf)
    return np.asarray(indices[distances_m > _TUNING.max_distance_fraction * returns.depth_m[indices]])
