"""He, Sun and Tang's guided filter, which moves a coarse sky mask's outline onto the image's edges."""

from typing import cast

import cv2
import numpy as np

from ..core.prior import downsample_image
from ..utils.arrays import FloatArray, ImageArray

_REGULARIZATION = 65  # squared grey levels; weaker contrast is no edge
_RADII_PER_HEIGHT = 24


def apply_guided_filter(values: FloatArray, image: ImageArray) -> FloatArray:
    """Upsample (h, w) `values` to the RGB `image`, guided by its blue channel, which separates sky best."""
    height, width = values.shape
    blue, size = cv2.extractChannel(image, 2), image.shape[1::-1]
    guide = downsample_image(blue, width, height).astype(np.float32)

    def blur(cells: FloatArray) -> FloatArray:
        return cast(FloatArray, cv2.blur(cells, (height // _RADII_PER_HEIGHT * 2 + 1,) * 2))

    value_mean, guide_mean = blur(values), blur(guide)
    covariance, variance = blur(values * guide) - value_mean * guide_mean, blur(guide**2) - guide_mean**2
    slope = covariance / (variance + _REGULARIZATION)
    offset = value_mean - slope * guide_mean
    filtered = cast(FloatArray, cv2.resize(blur(slope), size))
    filtered *= blue
    filtered += cast(FloatArray, cv2.resize(blur(offset), size))
    return filtered
