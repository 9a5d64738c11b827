"""Rejects remembered returns that the current frame's returns contradict."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..core.prior import MEAN, Prior
from ..core.returns import Returns
from ..gp.conditioning import compute_difference_variance
from ..utils.arrays import BoolArray, FloatArray, IntArray
from .voting import average_votes


@dataclass(frozen=True, kw_only=True)
class ConsistencyTuning:
    """Offsets are in log-depth, from a remembered return to a new one, less what the prior predicts."""

    max_test_count: int = 400  # new returns; a denser cloud is sampled
    neighbor_count: int = 3  # the closest remembered returns, of which the most correlated is compared
    max_stddev: float = 0.08  # of an offset; a less certain pair may lie on two surfaces
    passing_offset: float = 0.1  # a ray that ends this far behind a return may have passed beside it
    max_vote: float = 0.04  # so that one pair across an outline decides little
    pseudo_count: float = 1.0  # pairs without an offset, added to each object's
    max_object_offset: float = 0.015  # a car 15 m ahead moves that far in a frame, at 2 m/s
    max_common_offset: float = 0.05  # the median of all pairs, past which the whole state is wrong
    min_common_count: int = 5  # pairs, for that median


_TUNING = ConsistencyTuning()


def drop_inconsistent_returns(prior: Prior, known: Returns, new_points: FloatArray) -> Returns:
    """Return `known`, without the returns of `age > 0` on objects that (N, 3) `new_points` find elsewhere.

    This detects what the images cannot show, such as a car straight ahead that drives at our speed.
    """
    is_old = known.age > 0
    if not (is_old.any() and len(new_points)):
        return known
    old_points = known.points[is_old]
    indices, offsets, is_certain = _compare_neighbors(
        prior, old_points, new_points[:: len(new_points) // _TUNING.max_test_count + 1]
    )
    # On an unfamiliar image no pair is certain, but together they still show a common offset.
    common = offsets[is_certain] if is_certain.sum() >= _TUNING.min_common_count else offsets
    if len(common) >= _TUNING.min_common_count and abs(np.median(common)) > _TUNING.max_common_offset:
        return known[~is_old]
    votes = offsets[is_certain].clip(-_TUNING.max_vote, _TUNING.max_vote)
    object_offsets = average_votes(known.points, old_points[indices[is_certain]], votes, _TUNING.pseudo_count)
    return known[~is_old | (np.abs(object_offsets) < _TUNING.max_object_offset)]


def _compare_neighbors(
    prior: Prior, old_points: FloatArray, new_points: FloatArray
) -> tuple[IntArray, FloatArray, BoolArray]:
    """Return each new point's index into `old_points`, its offset, and whether both lie on one surface."""
    old_cells, new_cells = prior.grid_camera.project(old_points), prior.grid_camera.project(new_points)
    ranks = np.arange(1, min(_TUNING.neighbor_count, len(old_points)) + 1)
    _, neighbors = KDTree(old_cells, balanced_tree=False, compact_nodes=False).query(new_cells, ranks)
    new_features = prior.sample_bilinear(new_cells)
    old_features = prior.sample_bilinear(old_cells[neighbors.ravel()]).reshape(*neighbors.shape, -1)
    variances = compute_difference_variance(new_features[:, None], old_features)[:, 0]

    measured = np.log(new_points[:, 2:] / old_points[neighbors, 2])
    offsets = measured - (new_features[:, None, MEAN] - old_features[..., MEAN])

    # A ray that passes a post or debris does not contradict it, if another neighbour explains that ray.
    best = np.arange(len(offsets)), (variances + (offsets > _TUNING.passing_offset)).argmin(axis=1)
    # Where the prior is uncertain, so is the difference that it predicts.
    is_certain = variances.min(axis=1) < _TUNING.max_stddev**2
    return neighbors[best], np.where(is_certain, offsets[best], measured[best]), is_certain
