"""Two consecutive images, in grey and at the scale at which they are compared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, cast

import cv2
import numpy as np

from ..core.prior import resize_image
from ..geometry.camera import Camera
from ..geometry.poses import transform_points
from ..utils.arrays import BoolArray, FloatArray, ImageArray


@dataclass(frozen=True, kw_only=True)
class MatchingTuning:
    max_focal_length: float = 400.0  # pixels; larger images are compared at this scale
    patch_radius: int = 2  # samples on each side of a patch's centre
    patch_step: float = 1.5  # pixels between them
    max_exposure_ratio: float = 1.4  # between two frames; a larger change is a scene cut
    min_contrast: float = 6.0  # stddev of a patch's grey levels, below which it matches anywhere
    grey_noise: float = 5.0  # levels by which a static patch may change,
    contrast_fraction: float = 0.45  # plus this fraction of its stddev, for resampling and parallax


_TUNING = MatchingTuning()


class PatchMatch(NamedTuple):
    """How well one motion explains the change of the image around N points."""

    motion: FloatArray  # (4, 4) current from previous
    in_view: BoolArray  # (N,) the M points that stay in the image
    points: FloatArray  # (M, 3) those, in the current frame
    change: FloatArray  # (M,) corrected for exposure; below 1 if a patch moved as its point did
    is_textured: BoolArray  # (M,) whether another motion would have changed the patch

    @property
    def mean_change(self) -> float:
        """Over the textured patches, each limited to 1; 1 if there is none."""
        return float(self.change[self.is_textured].clip(max=1).mean()) if self.is_textured.any() else 1.0


@dataclass(frozen=True, kw_only=True)
class ImagePair:
    previous: ImageArray
    current: ImageArray
    camera: Camera  # of both grey images

    @classmethod
    def from_rgb(cls, previous: ImageArray, current: ImageArray, camera: Camera) -> ImagePair:
        scale = min(1.0, _TUNING.max_focal_length / camera.fx)
        scaled = camera.resized(max(round(camera.width * scale), 1), max(round(camera.height * scale), 1))
        first, second = (
            cast(ImageArray, resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), scaled))
            for image in (previous, current)
        )
        return cls(previous=first, current=second, camera=scaled)

    def match_patches(self, points: FloatArray, motion: FloatArray) -> PatchMatch:
        """Compare the patch at each of (N, 3) `points` with the current one where (4, 4) `motion` puts it."""
        moved = transform_points(motion, points)
        in_view = self.camera.contains(self.camera.project(moved))
        points, moved = points[in_view], moved[in_view]
        if not len(points):
            return PatchMatch(motion, in_view, moved, np.empty(0), np.empty(0, bool))
        before = self._sample_patches(self.previous, points, 1.0)
        after = self._sample_patches(self.current, moved, points[:, 2] / moved[:, 2])
        limit, contrast = _TUNING.max_exposure_ratio, before.std(axis=0)
        exposure = float(
            np.clip(np.median((after.mean(axis=0) + 1) / (before.mean(axis=0) + 1)), 1 / limit, limit)
        )
        tolerance = _TUNING.grey_noise + _TUNING.contrast_fraction * contrast
        change = np.abs(exposure * before - after).mean(axis=0) / tolerance
        return PatchMatch(motion, in_view, moved, change, contrast > _TUNING.min_contrast)

    def compute_corner_strength(self, points: FloatArray) -> FloatArray:
        """Return the previous image's Harris-like response at (N, 3) `points`. It is 0 on a straight edge."""
        side = 2 * _TUNING.patch_radius + 1
        patches = self._sample_patches(self.previous, points, 1.0).reshape(side, side, -1)
        dx, dy = np.diff(patches, axis=1)[1:], np.diff(patches, axis=0)[:, 1:]
        xx, yy, xy = (product.sum(axis=(0, 1)) for product in (dx * dx, dy * dy, dx * dy))
        return np.asarray((xx * yy - xy * xy) / (xx + yy + 1))

    def _sample_patches(self, grey: ImageArray, points: FloatArray, zoom: FloatArray | float) -> FloatArray:
        """Return (K, N) grey levels: a square patch around each of (N, 3) `points`."""
        steps = _TUNING.patch_step * np.arange(-_TUNING.patch_radius, _TUNING.patch_radius + 1)
        offsets = np.reshape(np.meshgrid(steps, steps), (2, -1, 1)).astype(np.float32)
        x, y = self.camera.project(points).T.astype(np.float32)[:, None] + offsets * np.float32(zoom)
        return cv2.remap(grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
