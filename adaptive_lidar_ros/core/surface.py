"""Dense depth sampled at a stride, with each sample classified as certain, obstacle, or neither."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..geometry.ground import Ground, compute_heights_m
from ..utils.arrays import BoolArray, FloatArray
from ..utils.exceptions import InputError
from .cloud import Cloud
from .depth_maps import DepthMaps
from .settings import MAX_OBSTACLE_HEIGHT_M


@dataclass(frozen=True, kw_only=True)
class SurfaceTuning:
    grazing_rad: float = np.radians(1.0)  # a surface seen at a flatter angle is an edge's flying pixels
    max_flying_step: float = 0.05  # relative; a larger step to both neighbours is flying at any focal length
    height_margin: float = 0.5  # stddevs by which an inferred obstacle must clear the minimum height
    max_local_stddev: float = 0.2  # relative; the rest is the scene's scale, which moves the ground as well
    max_uncertain_slope: float = (
        5.5  # relative depth per radian (80 degrees of incidence) of an uncertain obstacle
    )


_TUNING = SurfaceTuning()
_SKY_DEPTH_M = 1e6


class SurfaceSamples:
    """Every array has a value for each `stride`-th row and column of `maps`."""

    def __init__(
        self,
        maps: DepthMaps,
        ground: Ground | None,
        stride: int,
        max_relative_stddev: float,
        min_height_m: float,
    ) -> None:
        self.solid_mask, self.certain_mask = _classify_pixels(maps, stride, max_relative_stddev)
        self.camera, self._image, self.ground, self.stride = maps.camera, maps.image, ground, stride
        self._max_relative_stddev, self.min_height_m = max_relative_stddev, min_height_m
        samples = np.s_[::stride, ::stride]
        self.sky_mask = np.isinf(maps.depth[samples])
        self.depth_m = np.minimum(maps.depth[samples], _SKY_DEPTH_M)
        self.stddev_m = np.minimum(maps.stddev[samples], _SKY_DEPTH_M)
        self.relative_stddev = self.stddev_m / self.depth_m

    @cached_property
    def points(self) -> FloatArray:
        y, x = (self.stride * np.arange(count, dtype=np.float32) for count in self.depth_m.shape)
        return self.camera.unproject(np.stack(np.meshgrid(x, y), axis=-1), self.depth_m)

    @cached_property
    def heights_m(self) -> FloatArray:
        """Height above the ground; 0 if no ground is in view."""
        return compute_heights_m(self.ground, self.points.reshape(-1, 3)).reshape(self.sky_mask.shape)

    @cached_property
    def height_stddev_m(self) -> FloatArray:
        """An error in depth moves a sample along its ray, so the lowest samples' heights vary most."""
        camera_height_m = 0.0 if self.ground is None else self.ground.camera_height_m
        return np.minimum(self.relative_stddev, _TUNING.max_local_stddev) * np.abs(
            camera_height_m - self.heights_m
        )

    @cached_property
    def obstacle_mask(self) -> BoolArray:
        """Samples above the ground that are certain, or are the front of something at driving height."""
        lowest_m = self.heights_m - _TUNING.height_margin * self.height_stddev_m
        standing = self.solid_mask & ((lowest_m >= self.min_height_m) | (self.ground is None))
        # Between an obstacle and its background, uncertain depth forms a ramp along the line of sight.
        depth_m = np.where(standing, self.depth_m, np.float32(_SKY_DEPTH_M))
        in_front = depth_m < (1 + self._max_relative_step) * cv2.erode(depth_m, np.ones((3, 3), np.uint8))
        is_obstacle: BoolArray = standing & (
            self.certain_mask | (in_front & (self.heights_m < MAX_OBSTACLE_HEIGHT_M))
        )
        return is_obstacle

    @property
    def _max_relative_step(self) -> float:
        """The largest change in depth between two samples of one uncertain obstacle."""
        return _TUNING.max_uncertain_slope * self.stride / self.camera.fx

    def select_cloud(self, maps: DepthMaps, stride: int) -> Cloud:
        """Return the measured pixels of `maps`, and each `stride`-th one that is certain or an obstacle."""
        is_solid, is_certain = _classify_pixels(maps, stride, self._max_relative_stddev)
        mask = maps.measured.copy()
        mask[::stride, ::stride] |= is_solid & (is_certain | self._match_obstacles(maps, stride))
        return maps.create_cloud(mask)

    def _match_obstacles(self, maps: DepthMaps, stride: int) -> BoolArray:
        """Return whether each `stride`-th pixel of `maps`, of any size, lies on its block's obstacle."""
        rows, columns = (
            np.arange(0, size, stride) * own_size // (size * self.stride)
            for size, own_size in zip(maps.depth.shape, self._image.shape[:2], strict=True)
        )
        block_m = np.where(self.obstacle_mask, self.depth_m, np.float32(0)).take(columns, axis=1)
        step_m, depth_m = self._max_relative_step * block_m, maps.depth[::stride, ::stride]
        return np.asarray((depth_m > (block_m - step_m)[rows]) & (depth_m < (block_m + step_m)[rows]))

    def create_cloud(self, mask: BoolArray) -> Cloud:
        """Return the samples of `mask`."""
        indices = np.flatnonzero(mask)
        rows, columns = np.divmod(indices, mask.shape[1])
        return Cloud(
            points=self.points.reshape(-1, 3).take(indices, axis=0),
            colors=self._image.reshape(-1, 3).take(
                self.stride * (rows * self.camera.width + columns), axis=0
            ),
            stddev=self.stddev_m.take(indices),
            measured=np.zeros(len(indices), bool),
        )


def _classify_pixels(maps: DepthMaps, stride: int, max_relative_stddev: float) -> tuple[BoolArray, BoolArray]:
    """Return whether each `stride`-th pixel lies on a surface, and whether it is certain.

    Sky lies on none. Nor does a flying pixel, which is far from both a nearer and a farther neighbour.
    """
    if stride < 1 or not max_relative_stddev > 0:
        raise InputError(f"stride ({stride}) and max_relative_stddev ({max_relative_stddev}) must be above 0")
    samples, (nearest_m, farthest_m) = np.s_[::stride, ::stride], maps.neighbor_extremes_m
    depth_m = np.ascontiguousarray(maps.depth[samples])
    step = min(1 / (maps.camera.fx * float(_TUNING.grazing_rad)), _TUNING.max_flying_step)
    is_solid = nearest_m[samples] >= depth_m * np.float32(1 - step)
    is_solid |= farthest_m[samples] <= depth_m * np.float32(1 + step)
    return is_solid & (depth_m < np.inf), maps.stddev[samples] < depth_m * np.float32(max_relative_stddev)
