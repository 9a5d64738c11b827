"""Upsampling of log-depth that keeps depth discontinuities sharp."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from ..core.prior import upsample_mask
from ..geometry.camera import Camera
from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class EdgeTuning:
    min_step: float = 0.15  # log-depth across three cells, from which each pixel takes one side
    min_step_fraction: float = 0.5  # of the change across seven cells; a slope, such as a far road, has less


_TUNING = EdgeTuning()


def upsample_sharp_edges(log_depth: FloatArray, camera: Camera) -> FloatArray:
    """Return `log_depth` at the size of `camera`, with each edge pixel on the near or the far surface."""
    width, height, window = camera.width, camera.height, np.ones((3, 3), np.uint8)
    near, far = np.asarray(cv2.erode(log_depth, window)), np.asarray(cv2.dilate(log_depth, window))
    wide_change = cv2.morphologyEx(log_depth, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    threshold = np.maximum(_TUNING.min_step, _TUNING.min_step_fraction * wide_change)
    pixels, cells = upsample_mask(far - near > threshold, width, height)
    result, near, far = (
        cast(FloatArray, cv2.resize(log_depth, (width, height))),
        near.take(cells),
        far.take(cells),
    )
    is_near = 2 * np.exp(result.take(pixels)) < np.exp(near) + np.exp(far)
    result.put(pixels, np.where(is_near, near, far))
    return result
