"""Detection of returns that are occluded from the camera, by the parallax of their LiDAR's mount."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..core.prior import Prior
from ..core.returns import MIN_DEPTH_M
from ..geometry.camera import Camera
from ..utils.arrays import BoolArray, FloatArray, IntArray
from ..utils.neighbors import preselect_neighbors
from .angles import normalize_vectors
from .visibility import find_visible, project_to_pixels


@dataclass(frozen=True, kw_only=True)
class OcclusionTuning:
    scale_quantile: float = 0.2  # of returns over the prior, which gives its scale: occluded ones are farther
    min_depth_ratio: float = 1.2  # of an occluded return to the prior's surface at its pixel
    min_parallax_rad: float = np.radians(0.5)  # between the two at a ratio of 2; a smaller ratio needs more
    refuting_rad: float = np.radians(0.5)  # a ray that passes this close shows that the surface is not there
    refuting_range_ratio: float = 1.1  # of that ray to the surface
    view_margin_rad: float = np.radians(
        4.0
    )  # beside the image, for the neighbours of the returns at its edge
    view_margin_m: float = 0.5  # in addition, for near returns


_TUNING = OcclusionTuning()


def crop_to_view(points: FloatArray, camera: Camera) -> FloatArray:
    """Return those of (N, 3) optical `points` that lie ahead, at or near the camera's bearings."""
    left_rad, right_rad = (
        np.arctan(np.array([camera.cx, camera.width - camera.cx]) / camera.fx) + _TUNING.view_margin_rad
    )
    outward_normals = np.array(
        [[-np.cos(left_rad), 0, -np.sin(left_rad)], [np.cos(right_rad), 0, -np.sin(right_rad)]]
    )
    with np.errstate(invalid="ignore"):
        left_m, right_m = outward_normals.astype(points.dtype) @ points.T
    is_inside = (np.maximum(left_m, right_m) < _TUNING.view_margin_m) & (points[:, 2] > MIN_DEPTH_M)
    return points.compress(is_inside, axis=0)


def split_by_visibility(
    points: FloatArray, origins: FloatArray | None, prior: Prior
) -> tuple[FloatArray, FloatArray]:
    """Split (N, 3) optical `points` at the camera's bearings into visible and possibly hidden ones.

    `origins` is (N, 3), where each ray started; None means at the camera, which then sees all in its image.
    """
    camera, pixels = prior.image_camera, prior.image_camera.project(points)
    if origins is None:
        visible = camera.contains(pixels)
    else:
        visible = find_visible(points, camera)
        if origins.any():
            visible[_find_occluded(points, origins, prior, visible)] = False
    hidden = ~visible & (pixels[:, 0] >= -0.5) & (pixels[:, 0] < camera.width - 0.5)
    return points.compress(visible, axis=0), points.compress(hidden, axis=0)


def _find_occluded(points: FloatArray, origins: FloatArray, prior: Prior, is_tested: BoolArray) -> IntArray:
    """Return the indices of tested points that may lie behind the prior's surface at their pixel.

    A sparse cloud is too thin for a z-buffer test, so the prior is used. Ties favour the nearer surface.
    """
    indices, rows, columns = project_to_pixels(points, prior.grid_camera)
    if not len(indices):
        return indices
    ratios = points[:, 2][indices] / prior.depth_m.take(rows * prior.grid_camera.width + columns)
    ratios /= np.quantile(ratios, _TUNING.scale_quantile)
    is_behind = (ratios > _TUNING.min_depth_ratio) & is_tested[indices]
    indices, ratios = indices[is_behind], ratios[is_behind]
    directions, ranges_m = normalize_vectors(points - origins)
    surface_directions, surface_ranges_m = normalize_vectors(
        points[indices] / ratios[:, None] - origins[indices]
    )
    parallax_rad = np.linalg.norm(surface_directions - directions[indices], axis=1)
    suspects = np.flatnonzero(parallax_rad * (ratios - 1) > _TUNING.min_parallax_rad)
    nearby = preselect_neighbors(directions[:, :2], surface_directions[suspects, :2])
    tree = KDTree(directions[nearby], leafsize=32, balanced_tree=False, compact_nodes=False)
    offsets_rad, closest = tree.query(surface_directions[suspects], distance_upper_bound=_TUNING.refuting_rad)
    is_refuted = np.isfinite(offsets_rad)
    is_refuted[is_refuted] = (
        ranges_m[nearby[closest[is_refuted]]]
        > _TUNING.refuting_range_ratio * surface_ranges_m[suspects[is_refuted]]
    )
    return np.asarray(indices.take(suspects[~is_refuted]))
