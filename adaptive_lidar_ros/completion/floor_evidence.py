"""A known floor as evidence: soft measurements on its plane, where the image shows a floor."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..geometry.floor import Floor
from ..geometry.ground_plane import find_level_steps, find_plane_inliers, fit_ground_plane, sample_surface
from ..gp.extension import PseudoMeasurements, shift_posterior_mean
from ..gp.posterior import DepthPosterior
from ..utils.arrays import FloatArray
from .planar_laser import extrude_returns, find_scan_normal


@dataclass(frozen=True, kw_only=True)
class FloorEvidenceTuning:
    """Lengths are in camera heights, so that one value serves a truck and a floor robot."""

    sample_grid_size: int = 32  # rows and columns at which the prior is searched for a floor
    max_prior_height: float = 0.4  # of a floor in the scaled prior, against the plane; a table is higher
    measurement_count: int = 40  # each costs as much as a return; more gain nothing
    max_range: float = 8.0  # farther, a road leaves the plane
    max_depth_ratio: float = 1.3  # between the floor and that plane, either way; past it, they differ
    max_return_height: float = 0.35  # in LiDAR heights; a nearly level ray hits furniture, not the floor


_TUNING = FloorEvidenceTuning()


def condition_on_floor(posterior: DepthPosterior, floor: Floor | None, origin: FloatArray) -> DepthPosterior:
    """Return `posterior` with its mean conditioned on `floor` too. `origin` is the LiDAR's (3,) position.

    The variance is not reduced: all measurements share the error of `floor`, which they cannot average out.
    """
    if floor is None:
        return posterior
    scan_normal = find_scan_normal(posterior.returns, origin)
    if floor.known_up is None:
        if scan_normal is None:
            return posterior  # The tilt of the prior's own floor is too inaccurate to add anything.
        floor = floor.with_tilt(scan_normal)
    measurements = _measure_floor(posterior, floor, origin)
    if scan_normal is not None:
        measurements += extrude_returns(posterior, np.array(floor.up))
    return shift_posterior_mean(posterior, measurements)


def _measure_floor(posterior: DepthPosterior, floor: Floor, origin: FloatArray) -> PseudoMeasurements:
    """Return points on `floor`, at pixels chosen in the prior, whose shape no return has distorted."""
    prior, grid = posterior.prior, posterior.prior.grid_camera
    scale = np.exp(np.median(posterior.residuals)) if len(posterior.residuals) else 1.0
    points, steps, sample_count = sample_surface(prior.depth_m, grid, _TUNING.sample_grid_size)
    is_low = floor.find_points_near(scale * points, _TUNING.max_prior_height)
    points, steps = points.compress(is_low, axis=0), steps.compress(is_low, axis=0)
    plane = fit_ground_plane(points, steps, sample_count, floor.known_up)
    if plane is None:
        return PseudoMeasurements.create_empty()
    inliers = points[find_plane_inliers(points, *plane) & find_level_steps(steps, plane[0])]
    depth_ratios = -scale * (inliers @ floor.up) / floor.camera_height_m
    if (
        not len(inliers)
        or not 1 / _TUNING.max_depth_ratio < np.median(depth_ratios) < _TUNING.max_depth_ratio
    ):
        return PseudoMeasurements.create_empty()
    floor_points = _intersect_floor(inliers, floor)
    floor_returns = _select_floor_returns(posterior, floor, plane, origin)
    offsets_m = _measure_offsets_m(floor_returns, floor_points, floor)
    # A height error moves a point along its ray by the same fraction of depth as of the camera's height.
    variance = (floor.compute_stddev_m(floor_points) ** 2 + offsets_m**2) / floor.camera_height_m**2
    return PseudoMeasurements(points=floor_points, variance=variance)


def _intersect_floor(points: FloatArray, floor: Floor) -> FloatArray:
    """Return where the rays through an even sample of (N, 3) `points` meet `floor`, within `max_range`."""
    descent = -points @ floor.up
    indices = np.flatnonzero(descent * _TUNING.max_range > np.linalg.norm(points, axis=1))
    indices = np.random.default_rng(0).permutation(indices)[: _TUNING.measurement_count]
    floor_points: FloatArray = points[indices] * (floor.camera_height_m / descent[indices, None])
    return floor_points


def _select_floor_returns(
    posterior: DepthPosterior, floor: Floor, plane: tuple[FloatArray, float], origin: FloatArray
) -> FloatArray:
    """Return the (K, 3) low returns at pixels that lie on `plane` in the prior."""
    points = posterior.returns.points[posterior.conditioning_indices]
    prior_points = points * np.exp(-posterior.residuals)[:, None]
    is_low = floor.compute_heights_m(points) < _TUNING.max_return_height * floor.compute_heights_m(origin)
    return points[is_low & find_plane_inliers(prior_points, *plane)]


def _measure_offsets_m(floor_returns: FloatArray, floor_points: FloatArray, floor: Floor) -> FloatArray:
    """Return the height above `floor` of the return closest in the image to each of (M, 3) `floor_points`.

    As added stddev, this lets a slope, a drop, a platform or a wrong `floor` follow the returns.
    """
    if not len(floor_returns):
        return np.zeros(len(floor_points))
    distances = cdist(*(points[:, :2] / points[:, 2:] for points in (floor_points, floor_returns)))
    return floor.compute_heights_m(floor_returns[distances.argmin(axis=1)])
