"""Interpolation between the rings of a sparse scan. The ring spacing is estimated from the scan itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..utils.arrays import FloatArray
from .angles import compute_azimuth_elevation_deg, compute_directions

_COLUMN_KEY_STRIDE = 1000.0  # exceeds any elevation difference, so that sorted columns do not interleave


@dataclass(frozen=True, kw_only=True)
class RingTuning:
    column_width_deg: float = 0.7  # at least one azimuth step of a spinning LiDAR
    ring_thickness_deg: float = 0.25  # points of one column that are closer in elevation belong to one ring
    band_point_count: int = 128  # points for each estimate of the spacing
    max_spacing_sample_count: int = 8192  # points for all estimates, which leaves one for each of 64 rings
    max_gap_ratio: float = 1.5  # of the ring spacing; a missing ring gives 2
    max_relative_residual: float = 0.05  # of the range; a larger step between rings is a depth edge


_TUNING = RingTuning()


class RingIndex:
    """(N, 3) points in an optical frame, sorted by azimuth column and then by elevation."""

    def __init__(self, points: FloatArray) -> None:
        keys = np.sort(_compute_sort_keys(*compute_azimuth_elevation_deg(points).T))
        # The sentinels give every key a neighbour on both sides.
        self._keys = np.concatenate([[-1e9], keys, [1e9]])
        self._band_elevation_deg, self._band_spacing_deg = self._estimate_spacing(
            keys[:: len(keys) // _TUNING.max_spacing_sample_count + 1]
        )

    def get_spacing_deg(self, elevation_deg: FloatArray) -> FloatArray:
        """Return the ring spacing at each elevation; 0 if the scan has too few points to estimate it."""
        spacing_deg: FloatArray = np.interp(elevation_deg, self._band_elevation_deg, self._band_spacing_deg)
        return spacing_deg

    def interpolate_hits(
        self,
        directions: FloatArray,
        tolerance_deg: float,
        find_nearest: Callable[[FloatArray, float], FloatArray],
    ) -> FloatArray:
        """Return a point on each (N, 3) unit direction; NaN unless two adjacent rings span one surface.

        `find_nearest` maps directions to the scan's points within `tolerance_deg`. Where the ring spacing
        is at most twice `tolerance_deg`, it covers all space between rings, so any gap there is a hole.
        """
        azimuth_deg, elevation_deg = compute_azimuth_elevation_deg(directions).T
        keys = _compute_sort_keys(azimuth_deg, elevation_deg)
        lower_keys, upper_keys = self._find_key_below(keys), self._find_key_above(keys)
        ring_keys = [self._find_key_below(lower_keys - _TUNING.ring_thickness_deg), lower_keys, upper_keys]
        ring_keys.append(self._find_key_above(upper_keys + _TUNING.ring_thickness_deg))
        ring_elevation_deg = np.array(ring_keys) - keys + elevation_deg
        spacing_deg = self.get_spacing_deg(ring_elevation_deg[1:3]).max(axis=0)
        is_adjacent = (spacing_deg > 2 * tolerance_deg) & (
            upper_keys - lower_keys < _TUNING.max_gap_ratio * spacing_deg
        )

        # A ring of another column is at least 820 degrees away, and is clipped to a pole, where no point is.
        elevation_rad = np.radians(np.clip(ring_elevation_deg[:, is_adjacent], -90, 90))
        ring_directions = compute_directions(np.radians(azimuth_deg[is_adjacent]), elevation_rad)
        neighbors = find_nearest(ring_directions.reshape(-1, 3), tolerance_deg).reshape(ring_directions.shape)
        range_m = np.full(len(directions), np.nan)
        range_m[is_adjacent] = _interpolate_range_m(neighbors, elevation_deg[is_adjacent])
        hits: FloatArray = directions * range_m[:, None]
        return hits

    def _find_key_below(self, keys: FloatArray) -> FloatArray:
        return np.asarray(self._keys.take(np.searchsorted(self._keys, keys) - 1, mode="clip"))

    def _find_key_above(self, keys: FloatArray) -> FloatArray:
        return np.asarray(self._keys.take(np.searchsorted(self._keys, keys), mode="clip"))

    def _estimate_spacing(self, keys: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each elevation band's centre and its points' median distance to the nearest other ring.

        The nearer of a point's two neighbours is used, so that the border of a hole does not count.
        """
        elevation_deg = keys - np.rint(keys / _COLUMN_KEY_STRIDE) * _COLUMN_KEY_STRIDE
        gap_above_deg = self._find_key_above(keys + _TUNING.ring_thickness_deg) - keys
        gap_below_deg = keys - self._find_key_below(keys - _TUNING.ring_thickness_deg)
        gap_deg = np.minimum(gap_above_deg, gap_below_deg)
        valid_indices = np.flatnonzero(gap_deg < 180)
        if len(valid_indices) < _TUNING.band_point_count:
            return np.zeros(1), np.zeros(1)
        order = valid_indices[np.argsort(elevation_deg[valid_indices])]
        band_count = -(-len(order) // _TUNING.band_point_count)
        starts = np.linspace(0, len(order) - _TUNING.band_point_count, band_count)
        bands = order[starts.astype(np.intp)[:, None] + np.arange(_TUNING.band_point_count)]
        return elevation_deg[bands[:, _TUNING.band_point_count // 2]], np.median(gap_deg[bands], axis=1)


def _compute_sort_keys(azimuth_deg: FloatArray, elevation_deg: FloatArray) -> FloatArray:
    keys: FloatArray = np.floor(azimuth_deg / _TUNING.column_width_deg) * _COLUMN_KEY_STRIDE + elevation_deg
    return keys


def _interpolate_range_m(neighbors: FloatArray, elevation_deg: FloatArray) -> FloatArray:
    """Return (N,) ranges from (4, N, 3) points of two rings below and two above; NaN at a depth edge.

    On a plane, inverse range is locally linear in elevation. The inner rings lie on one surface if their
    ranges agree, or if an outer ring continues their slope, as it does on ground at a grazing angle.
    """
    inverse_range = 1 / np.linalg.norm(neighbors, axis=-1)
    ring_deg = compute_azimuth_elevation_deg(neighbors)[..., 1]
    with np.errstate(divide="ignore", invalid="ignore"):
        slope_below, slope, slope_above = np.diff(inverse_range, axis=0) / np.diff(ring_deg, axis=0)
        slope_error = np.fmin.reduce(np.abs([slope, slope - slope_below, slope - slope_above]))
        residual = slope_error * (ring_deg[2] - ring_deg[1]) / inverse_range[1:3].min(axis=0)
        range_m = 1 / (inverse_range[1] + slope * (elevation_deg - ring_deg[1]))
    is_between = (ring_deg[1] < elevation_deg) & (elevation_deg < ring_deg[2])
    valid_range_m: FloatArray = np.where(
        is_between & (residual < _TUNING.max_relative_residual), range_m, np.nan
    )
    return valid_range_m
