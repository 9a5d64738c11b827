"""Moves returns into the next frame, for as long as the images show that they are static."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.memory import Memory
from ..core.returns import Returns
from ..geometry.camera import Camera
from ..gp.confirmation import find_unconfirmed_returns
from ..gp.posterior import get_posterior
from ..utils.arrays import BoolArray, FloatArray, ImageArray
from .image_pair import ImagePair, PatchMatch
from .odometry import estimate_motion
from .selection import limit_returns, spread_returns
from .voting import average_votes


@dataclass(frozen=True, kw_only=True)
class PropagationTuning:
    """Drift is the process noise: the stddev of log-depth that a return gains in one frame."""

    static_drift: float = 0.002  # for motion too slow to show between two images
    drift_per_parallax: float = 0.1  # of the camera's translation over the return's depth
    drift_at_tolerance: float = 0.015  # if its patch changed as much as a static one may
    max_drift: float = 0.1  # in total; a return that reaches it lasts one more frame
    max_odometry_change: float = 0.45  # mean change of the patches, past which the images give the motion,
    max_change_ratio: float = 0.9  # if that cuts the change to this fraction; moving traffic gains less
    max_object_failure: float = 0.4  # fraction of changed patches, past which an object has moved
    max_scene_failure: float = 0.6  # likewise of all patches: the rest match by chance
    pseudo_count: float = 0.05  # unchanged patches added to each object's, so that a far failure is no vote


_TUNING = PropagationTuning()


def propagate_returns(
    memory: Memory, odometry: FloatArray | None, image: ImageArray, camera: Camera
) -> tuple[Returns, FloatArray | None]:
    """Return the static returns of `memory` in the new frame, and the (4, 4) motion, or None if unknown.

    A static point lands where the motion, current from previous, puts it, and its surroundings look the same
    there. Those of a point on a moving car, or behind one, or after a cut, do not.
    """
    if camera != memory.camera:
        return Returns.create_empty(), None
    old = limit_returns(_expire_returns(memory), camera)
    match = _select_motion(ImagePair.from_rgb(memory.image, image, camera), old.points, odometry)
    if match is None:
        return Returns.create_empty(), None
    old, parallax = old[match.in_view], np.linalg.norm(match.motion[:3, 3]) / match.points[:, 2]
    added_variance = (
        _TUNING.static_drift**2
        + (_TUNING.drift_per_parallax * parallax) ** 2
        + (_TUNING.drift_at_tolerance * match.change**2) ** 2
    )
    moved = Returns(points=match.points, age=old.age + 1, drift_variance=old.drift_variance + added_variance)
    return spread_returns(moved[_find_static_points(match)], camera), match.motion


def _expire_returns(memory: Memory) -> Returns:
    """Drop returns that drifted too far. A possible raindrop gets one frame, for a probe to confirm it."""
    returns, drift_variance = memory.returns, memory.returns.drift_variance.copy()
    drift_variance[find_unconfirmed_returns(get_posterior(memory.prior, returns))] = _TUNING.max_drift**2
    return replace(returns, drift_variance=drift_variance)[returns.drift_variance < _TUNING.max_drift**2]


def _select_motion(images: ImagePair, points: FloatArray, odometry: FloatArray | None) -> PatchMatch | None:
    """Return the match of `odometry`, or of the images' own estimate if that explains them better."""
    reported = None if odometry is None else images.match_patches(points, odometry)
    if reported and reported.mean_change < _TUNING.max_odometry_change:
        return reported
    motion = estimate_motion(images, points, odometry)
    if motion is None:
        return reported
    estimated = images.match_patches(points, motion)
    if reported and estimated.mean_change > _TUNING.max_change_ratio * reported.mean_change:
        return reported
    return estimated


def _find_static_points(match: PatchMatch) -> BoolArray:
    """The textureless back of a moving van keeps its patches, so its lamps and edges vote for it."""
    has_changed = match.change >= 1
    is_voter = match.is_textured | has_changed
    if has_changed.sum() > _TUNING.max_scene_failure * (is_voter.sum() + 1):
        return np.zeros(len(has_changed), bool)
    votes = has_changed[is_voter].astype(np.float32)
    failure = average_votes(match.points, match.points[is_voter], votes, _TUNING.pseudo_count)
    return np.asarray(~has_changed & (failure < _TUNING.max_object_failure))
