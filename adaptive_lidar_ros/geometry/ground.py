"""The ground in a depth image: a plane, and in each sector around the camera a profile that rises from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..utils.arrays import FloatArray, IntArray
from .camera import Camera
from .floor import Floor
from .ground_plane import OPTICAL_UP, find_level_steps, fit_ground_plane, sample_surface


@dataclass(frozen=True, kw_only=True)
class ProfileTuning:
    """Lengths are in camera heights, so that one value serves a truck and a floor robot."""

    sample_grid_size: int = 96  # rows and columns at which the depth image is sampled
    sector_rad: float = np.radians(3.0)
    ring_ratio: float = 1.09  # of successive rings' ranges
    ring_count: int = 56  # reaches 125 camera heights
    max_slope: float = 0.2  # against the plane
    max_lateral_slope: float = 0.15  # across sectors, so that a rail along the line of sight is no slope
    max_step: float = 0.03  # a rise that is noise
    max_gap: float = 2.5  # the longest occluded stretch over which the ground may keep rising
    max_first_rise: float = 0.09  # above the plane, at which a sector's profile may start
    floor_tolerance: float = 0.1  # of the plane against a known floor, in addition to its uncertainty
    height_only_tolerance: float = 0.25  # likewise if its tilt is unknown; a bed is higher


_TUNING = ProfileTuning()
_SECTOR_COUNT = round(2 * np.pi / _TUNING.sector_rad) + 1
_SECTOR_LENGTH_M = 1e4  # of one sector on the axis along which all profiles are concatenated


@dataclass(frozen=True, kw_only=True)
class Ground:
    level_from_optical: FloatArray  # (3, 3): x forward, y left and z up from the plane
    camera_height_m: float
    profile_positions_m: FloatArray  # (K,) ascending: each profile's ranges, one sector after the other
    profile_rises_m: FloatArray  # (K,) above the plane

    def compute_heights_m(self, points: FloatArray) -> FloatArray:
        """Return the (N,) heights above the ground of (N, 3) optical `points`."""
        sectors, range_m, z = _convert_to_polar(self.level_from_optical, points)
        rise_m = np.interp(
            sectors * _SECTOR_LENGTH_M + range_m, self.profile_positions_m, self.profile_rises_m
        )
        return np.asarray(z + self.camera_height_m - rise_m)


def find_ground(
    depth_m: FloatArray,
    camera: Camera,
    up: FloatArray | None = None,
    floor: Floor | None = None,
    max_ray_y: float = np.inf,
) -> Ground | None:
    """Return the ground of (H, W) `depth_m`, or None if none is in view and `floor` does not give it.

    `up` is an optical (3,) vector, and overrides that of `floor`. Without `floor`, pixels whose y/z exceeds
    `max_ray_y` are used for the plane only if the others show none.
    """
    points, steps, sample_count = sample_surface(depth_m, camera, _TUNING.sample_grid_size)
    if floor is None:
        start = np.count_nonzero(points[:, 1] > max_ray_y * points[:, 2])
        plane = fit_ground_plane(points[start:], steps[start:], sample_count, up)
        if plane is None and start:
            plane = fit_ground_plane(points, steps, sample_count, up)
    else:
        plane = _fit_plane_near_floor(
            points, steps, sample_count, floor if up is None else floor.with_tilt(up)
        )
    if plane is None:
        return None
    normal, height_m = plane
    left = np.cross(normal, (0, 0, 1) if abs(normal[2]) < 0.99 else OPTICAL_UP)
    left /= np.linalg.norm(left)
    level_from_optical = np.array([np.cross(left, normal), left, normal])
    sectors, range_m, z = _convert_to_polar(
        level_from_optical, points.compress(find_level_steps(steps, normal), axis=0)
    )
    lowest = _select_lowest_points(sectors, range_m, z + height_m, height_m)
    too_high = lowest[:, 1] > _compute_max_rise_m(lowest, height_m)
    profiles = _trace_profiles(np.where(too_high[:, None], np.nan, lowest), height_m)
    return Ground(
        level_from_optical=level_from_optical,
        camera_height_m=height_m,
        profile_positions_m=(profiles[:, 0] + np.arange(_SECTOR_COUNT) * _SECTOR_LENGTH_M).T.ravel(),
        profile_rises_m=profiles[:, 1].T.ravel(),
    )


def compute_heights_m(ground: Ground | None, points: FloatArray) -> FloatArray:
    """Return the (N,) heights above `ground` of (N, 3) optical `points`; 0 if `ground` is None."""
    return np.zeros(len(points)) if ground is None else ground.compute_heights_m(points)


def _fit_plane_near_floor(
    points: FloatArray, steps: FloatArray, sample_count: int, floor: Floor
) -> tuple[FloatArray, float] | None:
    """Return the plane in view that agrees with `floor`, which corrects its error; else that of `floor`."""
    is_near, up = floor.find_points_near(points, _TUNING.floor_tolerance), floor.known_up
    plane = fit_ground_plane(
        points.compress(is_near, axis=0), steps.compress(is_near, axis=0), sample_count, up
    )
    if plane is None:
        return None if up is None else (up, floor.camera_height_m)
    normal, height_m = plane
    tolerance = _TUNING.height_only_tolerance if up is None else _TUNING.floor_tolerance
    if floor.find_points_near(-height_m * normal[None], tolerance).all():
        return plane
    return normal if up is None else up, floor.camera_height_m  # A table still gives the tilt.


def _convert_to_polar(
    level_from_optical: FloatArray, points: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return each point's sector, horizontal range, and height over the camera."""
    x, y, z = level_from_optical.astype(np.float32) @ points.T.astype(np.float32)
    sectors = ((np.arctan2(y, x) + np.pi) / _TUNING.sector_rad + 0.5).astype(np.intp)
    return sectors, np.minimum(np.sqrt(x * x + y * y), _SECTOR_LENGTH_M - 2), z


def _select_lowest_points(
    sectors: IntArray, range_m: FloatArray, rise_m: FloatArray, height_m: float
) -> FloatArray:
    """Return (rings, 2, sectors): the range and the rise of each polar cell's lowest point, or NaN."""
    log_range = np.log(np.maximum(range_m / height_m, 1))
    rings = np.minimum(log_range / np.log(_TUNING.ring_ratio), _TUNING.ring_count - 1).astype(np.intp)
    # The last value assigned to a cell stays. Range breaks ties, as NumPy versions order them differently.
    order = np.lexsort((range_m, -rise_m))
    lowest = np.full((_TUNING.ring_count, 2, _SECTOR_COUNT), np.nan)
    lowest[rings[order], 0, sectors[order]], lowest[rings[order], 1, sectors[order]] = (
        range_m[order],
        rise_m[order],
    )
    return lowest


def _compute_max_rise_m(lowest: FloatArray, height_m: float) -> FloatArray:
    """Return (rings, sectors) limits on the rise, from the lateral slope to the ring's other points.

    A limit is never below the plane, or a ditch would make an obstacle of the road beside it.
    """
    ring_ranges_m = height_m * _TUNING.ring_ratio ** np.arange(1, _TUNING.ring_count + 1)
    ramps_m = np.outer(
        ring_ranges_m, np.arange(_SECTOR_COUNT) * _TUNING.sector_rad * _TUNING.max_lateral_slope
    )
    from_right_m = np.fmin.accumulate(lowest[:, 1] - ramps_m, axis=1) + ramps_m
    from_left_m = np.fmin.accumulate((lowest[:, 1] + ramps_m)[:, ::-1], axis=1)[:, ::-1] - ramps_m
    neighbor_rise_m = np.minimum(from_right_m, from_left_m)
    max_rise_m: FloatArray = np.maximum(neighbor_rise_m, 0) + _TUNING.max_step * height_m
    return max_rise_m


def _trace_profiles(lowest: FloatArray, height_m: float) -> FloatArray:
    """Return (K, 2, sectors) ranges and rises: outwards, each ring's lowest point unless it is a step."""
    max_first_rise_m, max_gap_m = _compute_max_first_rise_m(lowest, height_m), _TUNING.max_gap * height_m
    profiles, slope = [np.zeros((2, _SECTOR_COUNT))], np.zeros(_SECTOR_COUNT)
    for candidates in lowest[np.isfinite(lowest[:, 0]).any(axis=1)]:
        gap_m, change_m = candidates - profiles[-1]
        # Where it was occluded, the ground may have kept its slope, or have levelled.
        residual_m = np.minimum(np.abs(change_m), np.abs(change_m - slope * gap_m))
        accepted = residual_m < _TUNING.max_step * height_m + _TUNING.max_slope * np.minimum(gap_m, max_gap_m)
        accepted &= (profiles[-1][0] > 0) | (change_m <= max_first_rise_m)
        profiles.append(np.where(accepted, candidates, profiles[-1]))
        slope = np.where(accepted, (slope * max_gap_m + change_m) / (max_gap_m + gap_m), slope)
    return np.stack([*profiles, np.stack([np.full(_SECTOR_COUNT, _SECTOR_LENGTH_M - 1), profiles[-1][1]])])


def _compute_max_first_rise_m(lowest: FloatArray, height_m: float) -> FloatArray:
    """Return how far above the plane each sector's profile may start.

    It must start near the plane, unless its nearest point joins a neighbouring sector's ground without a
    step: a verge that rises beside the road does, and a pallet at the image's lower edge does not.
    """
    range_m, rise_m = lowest[np.isfinite(lowest[:, 0]).argmax(axis=0), :, np.arange(_SECTOR_COUNT)].T
    on_plane_m, width_m = (
        _TUNING.max_first_rise * height_m,
        _TUNING.sector_rad * np.minimum(range_m[1:], range_m[:-1]),
    )
    continuous = np.abs(np.diff(rise_m)) < _TUNING.max_step * height_m + _TUNING.max_slope * width_m
    segments = np.cumsum(np.concatenate([[False], ~continuous]))
    joined = np.isin(segments, segments[np.abs(rise_m) < on_plane_m])
    joined_rise_m = np.maximum(rise_m, on_plane_m)
    max_rise_m: FloatArray = np.where(joined, joined_rise_m, on_plane_m)
    return max_rise_m
