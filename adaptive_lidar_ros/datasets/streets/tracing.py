"""Ray casting into posed solids: for a camera image, a shadow map, and a scanner's rays."""

from collections.abc import Callable
from itertools import combinations, product

import cv2
import numpy as np

from ...geometry.camera import Camera
from ...utils.arrays import FloatArray, IntArray, StructuredArray
from .intersection import Vector, intersect_solid
from .solids import CenterLine, PosedSolid

GROUND_INDEX = -1  # the solid index of a pixel that shows the ground or the sky
_HORIZON_M = 1000.0

_CUBE_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_CUBE_EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1]).T
_NEAR_PLANE_M = 0.02
_RAY_BATCH_SIZE = 1024

_SHADOW_CELL_M = 0.16
_SHADOW_CORNER_M = np.array([-8.0, -32.0])
_SHADOW_MAP_SIZE = (640, 400)
_SUN_HEIGHT_M = 50.0


def trace_image(
    shapes: IntArray,
    poses: FloatArray,
    camera: Camera,
    vehicle_from_camera: FloatArray,
    directions: FloatArray,
) -> tuple[FloatArray, IntArray]:
    """Return (H, W) z-depth and solid indices for the camera's (3, H, W) `directions`."""
    corners = (_compute_corners(poses) - vehicle_from_camera[:3, 3]) @ vehicle_from_camera[:3, :3]
    # A solid that extends behind the camera is clipped where its edges cross the near plane.
    edge_starts, edge_ends = corners[:, _CUBE_EDGES[0]], corners[:, _CUBE_EDGES[1]]
    with np.errstate(divide="ignore", invalid="ignore"):
        fraction = (_NEAR_PLANE_M - edge_starts[..., 2:]) / (edge_ends[..., 2:] - edge_starts[..., 2:])
    fraction = np.where((fraction > 0) & (fraction < 1), fraction, np.nan)
    crossings = edge_starts + fraction * (edge_ends - edge_starts)
    outline = camera.project(np.concatenate([corners, crossings], axis=1))
    origin = vehicle_from_camera[:3, 3].astype(np.float32)
    depth_m = _intersect_ground(origin, directions)
    min_depth_m = corners[..., 2].min(axis=1)
    solid_indices = _rasterize_solids(
        shapes, poses, outline, min_depth_m, depth_m, lambda y, x: (origin, directions[:, y, x])
    )
    return depth_m, solid_indices


def trace_rays(
    solids: StructuredArray,
    center_line: CenterLine,
    exposure_s: float,
    origins: FloatArray,
    directions: FloatArray,
    times_s: FloatArray,
) -> FloatArray:
    """Return the (N,) ranges of (N, 3) unit rays, each in the scene (N,) `times_s` after the exposure."""
    ranges_m = _intersect_ground(origins.T, directions.T)
    poses = center_line.pose_solids(solids, exposure_s)
    centers = poses[:3].T.astype(np.float64)
    # Twice the distance covers the outside of a bend, where solids move faster than their anchors.
    velocity_m_s, cruise_m_s = solids["velocity_m_s"], solids["cruise_m_s"]
    speeds_m_s = np.linalg.norm(velocity_m_s, axis=1) + np.abs(cruise_m_s)
    travel_m = 2 * speeds_m_s * np.abs(times_s).max(initial=0)
    radii_m = np.linalg.norm(solids["half_size_m"], axis=1) + travel_m
    for start in range(0, len(origins), _RAY_BATCH_SIZE):
        batch_origins = origins[start : start + _RAY_BATCH_SIZE]
        batch_directions = directions[start : start + _RAY_BATCH_SIZE]
        ahead_m = batch_directions @ centers.T - (batch_origins * batch_directions).sum(axis=1, keepdims=True)
        distance_m2 = (
            (centers**2).sum(axis=1)
            - 2 * batch_origins @ centers.T
            + (batch_origins**2).sum(axis=1, keepdims=True)
        )
        hits_bounding_sphere = (distance_m2 - ahead_m**2 < radii_m**2) & (ahead_m > -radii_m)
        ray_indices, solid_indices = np.nonzero(hits_bounding_sphere)
        shapes = solids["shape"][solid_indices]
        for shape in np.unique(shapes):
            selected_rays = ray_indices[shapes == shape] + start
            selected_solids = solids[solid_indices[shapes == shape]]
            solid = PosedSolid(*center_line.pose_solids(selected_solids, exposure_s + times_s[selected_rays]))
            hits_m = intersect_solid(shape, solid, origins[selected_rays].T, directions[selected_rays].T)
            np.minimum.at(ranges_m, selected_rays, hits_m)
    return ranges_m


def compute_sunlit_fraction(
    shapes: IntArray, poses: FloatArray, sun_direction: FloatArray, points: FloatArray
) -> FloatArray:
    """Return the (H, W) fraction of sunlight that reaches (3, H, W) `points`, up to about 90 m ahead.

    The shadow map lies on the ground: each cell holds the greatest height at which its sun ray is blocked.
    """
    shear = (sun_direction[:2] / sun_direction[2]).astype(np.float32)
    corners = _compute_corners(poses)
    outline = (corners[..., :2] - corners[..., 2:] * shear - _SHADOW_CORNER_M) / _SHADOW_CELL_M
    corner_m = (_SHADOW_CORNER_M + shear * _SUN_HEIGHT_M).astype(np.float32)
    xs, ys = (
        np.arange(n, dtype=np.float32) * _SHADOW_CELL_M + corner_m[i] for i, n in enumerate(_SHADOW_MAP_SIZE)
    )
    height_m, ray_direction = np.float32(_SUN_HEIGHT_M), np.array([*-shear, -1], dtype=np.float32)
    z_buffer_m = np.full(_SHADOW_MAP_SIZE[::-1], _SUN_HEIGHT_M + 1, dtype=np.float32)
    min_depth_m = _SUN_HEIGHT_M - corners[..., 2].max(axis=1)

    def get_sun_rays(rows: slice, columns: slice) -> tuple[Vector, Vector]:
        return (xs[columns], ys[rows, None], np.asarray(height_m)), ray_direction

    _rasterize_solids(shapes, poses, outline, min_depth_m, z_buffer_m, get_sun_rays)

    x, y = ((points[i] - points[2] * shear[i] - float(_SHADOW_CORNER_M[i])) / _SHADOW_CELL_M for i in (0, 1))
    column, row = np.floor(x), np.floor(y)
    x, y = x - column, y - row
    lit_fraction: FloatArray = np.zeros_like(x)
    for dx, dy in product((0, 1), repeat=2):
        shadow_map_m = np.ascontiguousarray(_SUN_HEIGHT_M - z_buffer_m[dy:, dx:])
        blocked_m = cv2.remap(shadow_map_m, column, row, cv2.INTER_NEAREST, borderValue=(-1,))
        lit_fraction += (blocked_m <= points[2]) * (x if dx else 1 - x) * (y if dy else 1 - y)
    return lit_fraction


def _rasterize_solids(
    shapes: IntArray,
    poses: FloatArray,
    outline: FloatArray,
    min_depth: FloatArray,
    z_buffer: FloatArray,
    get_rays: Callable[[slice, slice], tuple[Vector, Vector]],
) -> IntArray:
    """Lower (H, W) `z_buffer` in place to each ray's first hit, and return the indices of the solids hit.

    Each solid is tested only in the bounding box of its (M, K, 2) `outline`, and is skipped if that box is
    already nearer than its `min_depth`.
    """
    size = z_buffer.shape[::-1]
    lower, upper = np.fmin.reduce(outline, axis=1), np.fmax.reduce(outline, axis=1)
    bounds = np.nan_to_num([np.ceil(lower), np.floor(upper) + 1])
    box_min, box_max = np.clip(bounds, 0, size).astype(int)
    visible_indices = np.flatnonzero((box_max > box_min).all(axis=1))
    solid_indices = np.full(z_buffer.shape, GROUND_INDEX, dtype=np.int32)
    for index in visible_indices[np.argsort(min_depth[visible_indices])]:
        window = slice(box_min[index, 1], box_max[index, 1]), slice(box_min[index, 0], box_max[index, 0])
        window_depth: FloatArray = z_buffer[window]
        if window_depth.max() > min_depth[index]:
            depth = intersect_solid(int(shapes[index]), PosedSolid(*poses[:, index]), *get_rays(*window))
            is_nearer = depth < window_depth
            np.copyto(solid_indices[window], index, where=is_nearer, casting="unsafe")
            np.minimum(window_depth, depth, out=window_depth)
    return solid_indices


def _intersect_ground(origin: FloatArray, direction: FloatArray) -> FloatArray:
    """Return the ray parameter at the plane z = 0; +Inf for a miss or beyond `_HORIZON_M`."""
    with np.errstate(divide="ignore"):
        t = -origin[2] / direction[2]
    is_hit = (t > 0) & (t * np.hypot(direction[0], direction[1]) < _HORIZON_M)
    hit_t: FloatArray = np.where(is_hit, t, np.inf)
    return hit_t


def _compute_corners(poses: FloatArray) -> FloatArray:
    """Return the (M, 8, 3) corners of each solid's bounding box."""
    solid = PosedSolid(*poses[:, :, None])
    x = _CUBE_CORNERS[:, 0] * solid.half_x
    y = _CUBE_CORNERS[:, 1] * solid.half_y
    z = _CUBE_CORNERS[:, 2] * solid.half_z
    return np.stack(
        [solid.x + solid.cos * x - solid.sin * y, solid.y + solid.sin * x + solid.cos * y, solid.z + z], -1
    )
