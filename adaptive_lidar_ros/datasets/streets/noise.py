"""Periodic noise for textures, clouds and foliage."""

from functools import cache
from typing import cast

import cv2
import numpy as np

from ...utils.arrays import FloatArray

NOISE_PERIOD = 512  # texels
_NOISE_PERIOD_3D = 64
_MAP_WIDTH = 1024


def sample_noise_2d(u: FloatArray, v: FloatArray) -> FloatArray:
    """Return (N,) smooth unit-variance noise at (N,) texel coordinates, with period `NOISE_PERIOD`."""
    # cv2.remap takes two-dimensional maps, with sizes and coordinates that fit 16 bits.
    maps = np.zeros((2, len(u) // _MAP_WIDTH + 1, _MAP_WIDTH), dtype=np.float32)
    for texels, target in zip((u, v), maps, strict=True):
        target.ravel()[: len(u)] = texels - np.floor(texels / NOISE_PERIOD) * NOISE_PERIOD
    sampled = cv2.remap(
        _generate_noise(NOISE_PERIOD, 2, 0.9), maps[0], maps[1], cv2.INTER_LINEAR, None, cv2.BORDER_WRAP
    )
    return cast(FloatArray, sampled).ravel()[: len(u)]


def sample_noise_3d(x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
    """Return unit-variance noise at texel coordinates, constant within each texel."""
    i, j, k = (np.floor(texels).astype(np.int32) & (_NOISE_PERIOD_3D - 1) for texels in (x, y, z))
    noise: FloatArray = _generate_noise(_NOISE_PERIOD_3D, 3, 1.35).take(
        (i * _NOISE_PERIOD_3D + j) * _NOISE_PERIOD_3D + k
    )
    return noise


@cache
def _generate_noise(size: int, dimensions: int, falloff: float) -> FloatArray:
    """Return white noise, filtered so that its amplitude falls as frequency ** -`falloff`."""
    white_noise = np.random.default_rng(dimensions).standard_normal((size,) * dimensions)
    frequency = np.linalg.norm(np.meshgrid(*[np.fft.fftfreq(size) * size] * dimensions), axis=0)
    noise = np.fft.ifftn(
        np.fft.fftn(white_noise) * (frequency > 0) / np.maximum(frequency, 4) ** falloff
    ).real
    return np.asarray(noise / noise.std(), dtype=np.float32)
