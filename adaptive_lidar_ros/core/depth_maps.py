"""A frame's per-pixel maps at one resolution, in the upright frame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..utils.arrays import BoolArray, FloatArray, ImageArray
from .cloud import Cloud


@dataclass(frozen=True, kw_only=True)
class DepthMaps:
    depth: FloatArray  # (H, W) float32 metres along the optical axis; +Inf on sky
    stddev: FloatArray  # (H, W) float32 metres; +Inf on sky
    measured: BoolArray  # (H, W) True where a return of this frame lies
    image: ImageArray  # (H, W, 3) RGB
    camera: Camera

    @cached_property
    def neighbor_extremes_m(self) -> tuple[FloatArray, FloatArray]:
        """The (H, W) minimum and maximum of `depth` over each pixel's 3x3 window."""
        window = np.ones((3, 3), np.uint8)
        return np.asarray(cv2.erode(self.depth, window)), np.asarray(cv2.dilate(self.depth, window))

    def create_cloud(self, mask: BoolArray) -> Cloud:
        """Return the pixels of an (H, W) `mask`."""
        indices = np.flatnonzero(mask)
        rows = indices // self.camera.width  # several times faster than np.divmod
        pixels = np.array([indices - rows * self.camera.width, rows], np.float32).T
        return Cloud(
            points=self.camera.unproject(pixels, self.depth.take(indices)),
            colors=self.image.reshape(-1, 3).take(indices, axis=0),
            stddev=self.stddev.take(indices),
            measured=self.measured.take(indices),
        )
