"""The probability that a ray returns, from earlier misses. The posterior holds only returns."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..core.prior import MEAN
from ..gp.posterior import DepthPosterior
from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class HitProbabilityTuning:
    radius_rad: float = np.radians(3.0)  # of the neighbourhood in which rays share an outcome
    log_depth_radius: float = 0.3  # likewise, so that a miss on the background spares the object before it
    pseudo_hit_count: float = 0.05  # makes a cell far from every ray count as a hit


_TUNING = HitProbabilityTuning()


def estimate_hit_probability(
    posterior: DepthPosterior, missed_cells: FloatArray, cells: FloatArray
) -> FloatArray:
    """Return the probability that a ray at each of (M, 2) `cells` returns."""
    if not len(missed_cells):
        return np.ones(len(cells))
    prior = posterior.prior
    radius_cells = prior.grid_camera.fx * _TUNING.radius_rad
    radii = np.array([radius_cells, radius_cells, _TUNING.log_depth_radius])
    targets, hits, misses = (
        np.column_stack([positions, prior.sample_bilinear(positions)[:, MEAN]]) / radii
        for positions in (cells, posterior.cells, missed_cells)
    )
    hit_count = _count_neighbors(targets, hits) + _TUNING.pseudo_hit_count
    return hit_count / (hit_count + _count_neighbors(targets, misses))


def _count_neighbors(targets: FloatArray, others: FloatArray) -> FloatArray:
    """Return a soft count of `others` within unit distance of each of `targets`."""
    return np.asarray(((1 + cdist(targets, others, "sqeuclidean") / 2) ** -2).sum(axis=1))
