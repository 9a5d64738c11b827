"""Nearest-in-angle search among the surfaces that are visible from one origin."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..geometry.camera import Camera
from ..utils.arrays import BoolArray, FloatArray, IntArray
from .angles import normalize_vectors
from .rings import RingIndex
from .visibility import find_visible, project_to_pixels, render_z_buffer

# Sky is stored as a surface beyond every scanner's range, so that a ray into it misses under every rule.
SKY_DEPTH_M = 1e6


class DepthIndex:
    """An (H, W) depth image, 0 where unknown, that rays from the camera's origin can be cast into.

    `source_cloud` holds the (N, 3) points that the image was rendered from, and each pixel's (H, W) index
    into them. With it, a hit is the exact point instead of the pixel's centre.
    """

    def __init__(
        self, camera: Camera, depth_m: FloatArray, source_cloud: tuple[FloatArray, IntArray] | None = None
    ) -> None:
        self.camera, self.depth_m, self._source_cloud = camera, depth_m, source_cloud

    @classmethod
    def from_points(cls, points: FloatArray, camera: Camera) -> DepthIndex:
        """Index those of the (N, 3) optical `points` that are visible to `camera`."""
        points = points.compress(find_visible(points, camera), axis=0)
        _, rows, columns = project_to_pixels(points, camera)
        depth_m = render_z_buffer(rows, columns, points[:, 2], (camera.height, camera.width))
        front_indices = np.flatnonzero(points[:, 2].astype(np.float32) == depth_m[rows, columns])
        point_indices = np.zeros(depth_m.shape, dtype=np.int32)
        point_indices[rows[front_indices], columns[front_indices]] = front_indices
        depth_m[depth_m == np.inf] = 0
        return cls(camera, depth_m, (points, point_indices))

    def cast_rays(self, directions: FloatArray, tolerance_deg: float) -> FloatArray:
        """Return each (N, 3) unit direction's nearest point, else a point between rings, else NaN."""
        hits = self._find_nearest(directions, tolerance_deg)
        is_miss = np.isnan(hits[:, 2])
        if is_miss.any():
            hits[is_miss] = self.ring_index.interpolate_hits(
                directions[is_miss], tolerance_deg, self._find_nearest
            )
        return hits

    def get_all_points(self) -> FloatArray:
        """Return the (N, 3) points of all pixels that have depth."""
        return self._get_points(*_find_nonzero(self.depth_m > 0))

    @cached_property
    def boundary_points(self) -> FloatArray:
        """(N, 3) points beside a gap. Only they can be nearest to it, so dense depth needs a small tree."""
        return self._get_points(*_find_nonzero((self.depth_m > 0) & ~self._interior_mask))

    @cached_property
    def ring_index(self) -> RingIndex:
        """Empty for dense depth: its gaps are holes, whose borders would be mistaken for rings."""
        points = self.boundary_points.compress(self.boundary_points[:, 2] < SKY_DEPTH_M / 2, axis=0)
        is_dense = np.count_nonzero(self._interior_mask & (self.depth_m < SKY_DEPTH_M / 2)) > len(points)
        return RingIndex(points[:0] if is_dense else points)

    @cached_property
    def boundary_tree(self) -> KDTree:
        """The unit directions of `boundary_points`."""
        directions, _ = normalize_vectors(self.boundary_points)
        return KDTree(directions, leafsize=64, balanced_tree=False, compact_nodes=False)

    @cached_property
    def _interior_mask(self) -> BoolArray:
        """(H, W) pixels whose 3x3 neighbourhood has depth. A ray through one needs no tree search."""
        has_depth = (self.depth_m > 0).view(np.uint8)
        return cv2.erode(has_depth, np.ones((3, 3), np.uint8), borderValue=(0,)).view(bool)

    def _get_points(self, rows: IntArray, columns: IntArray) -> FloatArray:
        if self._source_cloud is None:
            return self.camera.unproject(np.stack([columns, rows], axis=-1), self.depth_m[rows, columns])
        points, point_indices = self._source_cloud
        indices = point_indices[rows, columns]
        return points.take(indices, axis=0).astype(np.float64, copy=False)

    def _find_nearest(self, directions: FloatArray, tolerance_deg: float) -> FloatArray:
        """Return the point nearest in angle to each (N, 3) unit direction; NaN beyond `tolerance_deg`."""
        hits = np.full(directions.shape, np.nan)
        pixels = self.camera.project(directions)
        in_image_indices = np.flatnonzero(self.camera.contains(pixels))
        rows, columns = self.camera.index(pixels[in_image_indices])
        is_interior = self._interior_mask[rows, columns]
        hits[in_image_indices[is_interior]] = self._get_points(rows[is_interior], columns[is_interior])
        gap_indices = np.flatnonzero(np.isnan(hits[:, 2]))
        if len(gap_indices):
            max_chord = 2 * np.sin(np.radians(min(tolerance_deg, 180)) / 2)
            _, nearest_indices = self.boundary_tree.query(
                directions[gap_indices], distance_upper_bound=max_chord + 1e-9
            )
            is_found = nearest_indices < len(self.boundary_points)
            hits[gap_indices[is_found]] = self.boundary_points[nearest_indices[is_found]]
        return hits


def _find_nonzero(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of `mask`, several times faster than a two-dimensional `np.nonzero`."""
    rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return rows, columns
