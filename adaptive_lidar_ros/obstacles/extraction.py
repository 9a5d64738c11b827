"""The obstacles of one frame: what stands above the ground, and the edges of drops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..core.cloud import Cloud
from ..core.depth_maps import DepthMaps
from ..core.planar_scan import PlanarScan
from ..core.result import Result
from ..core.settings import MAX_RELATIVE_STDDEV, MIN_OBSTACLE_HEIGHT_M, MIN_RANGE_NOISE_M, OBSTACLE_STRIDE
from ..core.surface import SurfaceSamples
from ..core.validation import validate_vector
from ..geometry.ground import Ground, compute_heights_m
from ..geometry.ground_plane import OPTICAL_UP
from ..geometry.poses import validate_rigid
from ..geometry.roll import NO_ROLL, Roll
from ..utils.arrays import BoolArray, FloatArray
from ..utils.exceptions import InputError
from .drops import find_drop_edges
from .scan import BODY_FROM_OPTICAL, MIN_INCREMENT_DEG, BearingBins, compute_scan

_MAX_LEVEL_SLOPE = 0.02  # of a ray against the fitted ground plane
_MIN_ORIGIN_HEIGHT_FRACTION = 0.25  # of the LiDAR's height; a lower hit lies on rising ground


@dataclass(frozen=True, kw_only=True)
class Obstacles:
    cloud: Cloud  # in the optical frame
    heights_m: FloatArray  # (M,) of those points above the ground; 0 if no ground is in view
    ground: Ground | None  # in the upright frame, like `surface`
    surface: SurfaceSamples
    is_reliable: bool  # if False, an empty `cloud` means unknown, not free
    roll: Roll = NO_ROLL  # from the optical frame to the upright one

    def scan(
        self,
        scan_from_optical: ArrayLike | None = None,
        increment_deg: float = 0.5,
        range_max_m: float = 30.0,
        max_height_m: float = 2.0,
    ) -> PlanarScan:
        """Return the nearest obstacle below `max_height_m` at each bearing, in a frame whose z points up.

        Bins are never finer than the stride, which would leave some empty.
        """
        pose: FloatArray = BODY_FROM_OPTICAL
        if scan_from_optical is not None:
            pose = validate_rigid(scan_from_optical, "scan_from_optical") @ self.roll.inverse.matrix
        if pose[2, :3] @ (OPTICAL_UP if self.ground is None else self.ground.level_from_optical[2]) < 0.5:
            raise InputError("a scan needs a frame whose z axis points up, such as base_link")
        if not (MIN_INCREMENT_DEG <= increment_deg <= 45 and 0 < range_max_m < np.inf and max_height_m > 0):
            raise InputError(
                f"increment_deg ({increment_deg}) must be from {MIN_INCREMENT_DEG} to 45, and range_max_m "
                f"({range_max_m}) and max_height_m ({max_height_m}) above 0"
            )
        surface = self.surface
        min_increment_rad = 1.05 * surface.stride / surface.camera.fx
        bins = BearingBins(pose, max(float(np.radians(increment_deg)), min_increment_rad))
        low = self.cloud.take(np.flatnonzero(self.heights_m < max_height_m)).rotate(self.roll)
        return compute_scan(low, surface, bins, range_max_m, max_height_m, self.is_reliable)


def find_obstacles(
    result: Result,
    stride: int = OBSTACLE_STRIDE,
    max_relative_stddev: float = MAX_RELATIVE_STDDEV,
    min_height_m: float = MIN_OBSTACLE_HEIGHT_M,
    up: ArrayLike | None = None,
) -> Obstacles:
    """Return what stands `min_height_m` above the ground. With no ground in view, everything does.

    `up` is (3,) in the optical frame. Without it or a `Floor`, the camera may tilt by 40 degrees at most.
    """
    if not 0 < min_height_m < np.inf:
        raise InputError(f"min_height_m must be above 0, not {min_height_m}")
    maps, memory, roll = result.working_maps, result.memory, result.roll
    stride = result.convert_stride(stride)
    ground = result.ground if up is None else result.fit_ground(roll.rotate_vectors(_validate_up(up)))
    surface = SurfaceSamples(maps, ground, stride, max_relative_stddev, min_height_m)
    inferred = surface.obstacle_mask & ~maps.measured[::stride, ::stride]
    returns = maps.create_cloud(maps.measured) + _create_hidden_cloud(memory.hidden_points, maps)
    return_heights_m = compute_heights_m(ground, returns.points)
    is_level_hit = _find_level_hits(ground, returns.points, return_heights_m, memory.lidar_origin)
    standing = np.flatnonzero((return_heights_m >= min_height_m) | is_level_hit | (ground is None))
    edges = find_drop_edges(surface)
    edge_heights_m = np.full(len(edges.points), min_height_m)
    return Obstacles(
        cloud=(surface.create_cloud(inferred) + returns.take(standing) + edges).rotate(roll.inverse),
        heights_m=np.concatenate([surface.heights_m[inferred], return_heights_m[standing], edge_heights_m]),
        ground=ground,
        surface=surface,
        is_reliable=result.is_reliable,
        roll=roll,
    )


def _create_hidden_cloud(points: FloatArray, maps: DepthMaps) -> Cloud:
    """Return (N, 3) returns that the camera may not see, each coloured as the pixel closest to it."""
    return Cloud(
        points=points.astype(np.float32),
        colors=maps.image[maps.camera.index(maps.camera.project(points))],
        stddev=np.full(len(points), MIN_RANGE_NOISE_M, np.float32),
        measured=np.ones(len(points), bool),
    )


def _find_level_hits(
    ground: Ground | None, points: FloatArray, heights_m: FloatArray, origin: FloatArray
) -> BoolArray:
    """Return which `points` a level ray from `origin` hit: obstacles, however low a planar laser is."""
    if ground is None:
        return np.zeros(len(points), bool)
    up, rays = ground.level_from_optical[2], points - origin
    is_level = np.abs(rays @ up) < _MAX_LEVEL_SLOPE * np.linalg.norm(rays, axis=1)
    origin_height_m = max(float(origin @ up) + ground.camera_height_m, 0)
    return np.asarray(is_level & (heights_m > _MIN_ORIGIN_HEIGHT_FRACTION * origin_height_m))


def _validate_up(up: ArrayLike) -> FloatArray:
    vector = validate_vector(up, 3, "up")
    if not vector.any():
        raise InputError("up must be a direction, not 0 0 0")
    return np.asarray(vector / np.linalg.norm(vector))
