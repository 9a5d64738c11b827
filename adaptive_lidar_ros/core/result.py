"""Dense depth for one frame, and the point cloud made from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..geometry.camera import Camera
from ..geometry.ground import Ground, find_ground
from ..geometry.roll import NO_ROLL, Roll
from ..utils.arrays import BoolArray, FloatArray, ImageArray
from .cloud import Cloud
from .depth_maps import DepthMaps
from .memory import Memory
from .settings import MAX_RELATIVE_STDDEV, MIN_OBSTACLE_HEIGHT_M, OBSTACLE_STRIDE
from .surface import SurfaceSamples

_MIN_LOW_MISS_COUNT = 3  # rays; fewer may have met a puddle
_MIN_STRIDE_RATIO = 0.75  # bounds the sample count; at 1, a large image loses a point of road users found


@dataclass(frozen=True, kw_only=True)
class Result:
    """Past `MAX_WORKING_PIXELS`, the first access to `depth`, `stddev` or `measured` computes all three."""

    working_maps: DepthMaps  # of at most MAX_WORKING_PIXELS; the ground and the obstacles need no more
    compute_full_maps: Callable[[], DepthMaps] | None = None  # None if `working_maps` has the image's size
    memory: Memory
    diagnosis: str = ""  # why this frame is less reliable than usual; empty if it is not
    extras: dict[str, FloatArray] = field(default_factory=dict)  # `deeplidar`: normals, confidence, attention
    roll: Roll = NO_ROLL  # from this result's optical frame to the upright one of `memory` and the maps

    @cached_property
    def full_maps(self) -> DepthMaps:
        return self.compute_full_maps() if self.compute_full_maps else self.working_maps

    @cached_property
    def depth(self) -> FloatArray:
        """(H, W) float32 metres along the optical axis; +Inf on sky."""
        return self.roll.inverse.rotate_image(self.full_maps.depth)

    @cached_property
    def stddev(self) -> FloatArray:
        """(H, W) float32 metres; +Inf on sky."""
        return self.roll.inverse.rotate_image(self.full_maps.stddev)

    @cached_property
    def measured(self) -> BoolArray:
        """(H, W) True where a return of this frame lies."""
        return self.roll.inverse.rotate_image(self.full_maps.measured)

    @cached_property
    def image(self) -> ImageArray:
        return self.roll.inverse.rotate_image(self.memory.image)

    @property
    def camera(self) -> Camera:
        return self.roll.inverse.rotate_camera(self.memory.camera)

    @property
    def return_pixels(self) -> FloatArray:
        """(N, 2) where this frame's returns lie."""
        returns = self.memory.returns
        return self.camera.project(self.roll.inverse.rotate_vectors(returns.points[returns.age == 0]))

    @property
    def missed_pixels(self) -> FloatArray:
        """(M, 2) where this frame's rays, of all rounds, found nothing."""
        return self._convert_upright_pixels(self.memory.missed_pixels)

    @property
    def commanded_pixels(self) -> FloatArray:
        """(C, 2) where a streaming scanner was expected to fire in this frame."""
        return self._convert_upright_pixels(self.memory.commanded_pixels)

    def _convert_upright_pixels(self, pixels: FloatArray) -> FloatArray:
        if not self.roll:
            return pixels
        rays = self.memory.camera.unproject(pixels)
        return self.camera.project(self.roll.inverse.rotate_vectors(rays))

    @property
    def is_reliable(self) -> bool:
        """Whether this frame can show that a space is free: it has returns, and they fit its image."""
        return not self.diagnosis

    @cached_property
    def ground(self) -> Ground | None:
        """In the upright frame."""
        return self.fit_ground()

    def fit_ground(self, up: FloatArray | None = None) -> Ground | None:
        """Return the ground in the upright frame, given its optional (3,) normal there.

        If rays below the lowest return missed, those rows may show the vehicle's body and not the ground.
        """
        memory, maps = self.memory, self.working_maps
        ray_ys = memory.returns.points[:, 1] / memory.returns.depth_m
        max_ray_y = float(ray_ys.max()) if len(ray_ys) else np.inf
        miss_count = np.count_nonzero(memory.camera.unproject(memory.missed_pixels)[:, 1] > max_ray_y)
        limit = max_ray_y if miss_count >= _MIN_LOW_MISS_COUNT else np.inf
        return find_ground(maps.depth, maps.camera, up, memory.floor, limit)

    def convert_stride(self, stride: int) -> int:
        """Return the stride in `working_maps` for one in pixels of the image."""
        scale = self.working_maps.camera.width / self.memory.camera.width
        return round(stride * max(scale, _MIN_STRIDE_RATIO))

    def cloud(
        self,
        stride: int = 1,
        max_relative_stddev: float = MAX_RELATIVE_STDDEV,
        min_height_m: float = MIN_OBSTACLE_HEIGHT_M,
    ) -> Cloud:
        """Return every measured pixel, and each `stride`-th one that is certain or an obstacle."""
        surface = SurfaceSamples(
            self.working_maps,
            self.ground,
            self.convert_stride(OBSTACLE_STRIDE),
            max_relative_stddev,
            min_height_m,
        )
        return surface.select_cloud(self.full_maps, stride).rotate(self.roll.inverse)

    def cloud_of(self, mask: BoolArray) -> Cloud:
        """Return the pixels of an (H, W) `mask`, however uncertain."""
        return self.full_maps.create_cloud(self.roll.rotate_image(mask)).rotate(self.roll.inverse)
