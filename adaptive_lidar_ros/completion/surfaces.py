"""Gives a surface to each return that the completed depth lacks: on sky, or on a thing of no contrast."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..core.prior import upsample_mask
from ..geometry.camera import Camera
from ..utils.arrays import FloatArray, ImageArray, IntArray
from ..utils.neighbors import preselect_neighbors


@dataclass(frozen=True, kw_only=True)
class SurfaceExtensionTuning:
    min_depth_ratio: float = 1.1  # a return this much nearer than the completed depth lies on another surface
    max_radius_rad: float = np.radians(1.0)  # of the surface around one return
    max_radius_m: float = 0.3  # likewise: half a pedestrian's width
    max_spacing_rad: float = np.radians(15.0)  # between returns on one surface that looks like sky
    radius_per_spacing: float = 1.5  # how far that surface extends past its returns
    max_color_distance: float = 50.0  # RGB levels, at which a surface ends
    rad_per_color_level: float = np.radians(0.1)  # weighs colour against direction
    miss_distance_ratio: float = (
        2.0  # a miss must be this much closer than a return, as dark surfaces miss too
    )
    stddev_at_return: float = 0.05  # relative
    stddev_per_rad: float = 2.0  # relative; allows for an oblique surface


_TUNING = SurfaceExtensionTuning()
_NO_SURFACE = 1e9  # finite, as OpenCV erodes +Inf to the largest float


@dataclass(frozen=True, kw_only=True)
class SurfaceExtender:
    """Updates (H, W) `depth_m` and `stddev_m` in place, at the resolution of `grid`."""

    depth_m: FloatArray
    stddev_m: FloatArray
    image: ImageArray
    camera: Camera
    grid: Camera

    def extend_surfaces(self, points: FloatArray, missed_rays: FloatArray) -> None:
        """Extend the surfaces of (N, 3) returns, up to the other returns and the (M, 3) missed rays."""
        completed_m = self.depth_m[self.camera.index(self.camera.project(points))]
        unexplained = completed_m > _TUNING.min_depth_ratio * points[:, 2]
        seeds = self._select_sky_seeds(points[np.isinf(completed_m)])
        radii_rad = np.minimum(_TUNING.max_radius_rad, _TUNING.max_radius_m / points[:, 2])
        if unexplained.any():
            self._fill_cells(
                points[unexplained],
                radii_rad[unexplained],
                points.compress(~unexplained, axis=0),
                sky_only=False,
            )
        if len(seeds):
            radii_rad = _TUNING.radius_per_spacing * _measure_spacing_rad(points, seeds)
            self._fill_cells(seeds, radii_rad, missed_rays, sky_only=True)

    def _select_sky_seeds(self, points: FloatArray) -> FloatArray:
        """Return those of (N, 3) returns on sky that lie inside it, or near one at their depth that does.

        The others lie on the outline of a visible surface, such as a tree, and are no evidence for the sky.
        """
        if not len(points):
            return points
        offsets = self.camera.fx * _TUNING.max_radius_rad * np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
        pixels, positions = self.camera.project(points), _compute_positions(points)
        beside_m = np.array([self.depth_m[self.camera.index(pixels + offset)] for offset in offsets])
        distances, _ = KDTree(positions[np.isinf(beside_m).all(axis=0)]).query(positions)
        return np.asarray(points[distances < _TUNING.max_spacing_rad])

    def _fill_cells(
        self, seeds: FloatArray, radii_rad: FloatArray, competitors: FloatArray, sky_only: bool
    ) -> None:
        """Give cells within `radii_rad` the depth of the seed that is closest in direction and colour."""
        grid, seed_cells = self.grid, self.grid.project(seeds)
        discs = np.zeros((grid.height, grid.width), np.uint8)
        for center, radius_rad in zip(np.rint(seed_cells).astype(int).tolist(), radii_rad, strict=True):
            cv2.circle(discs, center, round(radius_rad * grid.fx), [1], cv2.FILLED)
        rows, columns = np.divmod(np.flatnonzero(discs.view(bool)), grid.width)
        disc_cells, competitor_cells = np.column_stack([columns, rows]), grid.project(competitors)
        competitor_cells = competitor_cells[preselect_neighbors(competitor_cells, disc_cells)]
        features, seed_features = self._compute_features(disc_cells), self._compute_features(seed_cells)
        distance, nearest = KDTree(seed_features, balanced_tree=False).query(features)
        offsets = np.split(features - seed_features[nearest], [2], axis=1)
        angle_rad, color_distance = (np.linalg.norm(offset, axis=1) for offset in offsets)
        competing, _ = KDTree(self._compute_features(competitor_cells), balanced_tree=False).query(features)
        joined = distance < competing * (_TUNING.miss_distance_ratio if sky_only else 1)
        joined &= color_distance < _TUNING.max_color_distance * _TUNING.rad_per_color_level

        surface = np.full((2, grid.height, grid.width), _NO_SURFACE, np.float32)
        surface[:, rows[joined], columns[joined]] = seeds[nearest[joined], 2], angle_rad[joined]
        if sky_only:  # Cells on an outline have a mixed colour, and would stay as lines of sky.
            surface = np.stack([cv2.erode(layer, np.ones((3, 3), np.uint8)) for layer in surface])
        pixels, cells = upsample_mask(surface[0] < _NO_SURFACE, self.camera.width, self.camera.height)
        surface_m, angles_rad, current_m = (
            surface[0].take(cells),
            surface[1].take(cells),
            self.depth_m.take(pixels),
        )
        changed = np.isinf(current_m) if sky_only else current_m > _TUNING.min_depth_ratio * surface_m
        self.depth_m.put(pixels[changed], surface_m[changed])
        self.stddev_m.put(
            pixels[changed],
            (surface_m * (_TUNING.stddev_at_return + _TUNING.stddev_per_rad * angles_rad))[changed],
        )

    def _compute_features(self, cells: FloatArray | IntArray) -> FloatArray:
        """Return the (N, 5) direction and colour of (N, 2) cells, in units of radians."""
        colors = self._colors[self.grid.index(cells)] * _TUNING.rad_per_color_level
        return np.column_stack([self.grid.unproject(cells)[:, :2], colors])

    @cached_property
    def _colors(self) -> ImageArray:
        return cast(ImageArray, cv2.resize(self.image, (self.grid.width, self.grid.height)))


def _compute_positions(points: FloatArray) -> FloatArray:
    """Return the (N, 3) x/z, y/z and log-depth of `points`."""
    return np.column_stack([points[:, :2] / points[:, 2:], np.log(points[:, 2])])


def _measure_spacing_rad(points: FloatArray, seeds: FloatArray) -> FloatArray:
    """Return the angle from each seed to the third closest of `points` at its depth; 0 if it is alone."""
    positions, queries = _compute_positions(points), _compute_positions(seeds)
    nearby = preselect_neighbors(positions[:, :2], queries[:, :2])
    distances, _ = KDTree(positions[nearby], balanced_tree=False).query(
        queries, 4, distance_upper_bound=_TUNING.max_spacing_rad
    )
    return np.asarray(np.where(np.isfinite(distances), distances, 0).max(axis=1))
