"""The monocular prior: the encoder's output maps, on a grid coarser than the image."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..geometry.poses import transform_points
from ..geometry.roll import NO_ROLL, Roll
from ..utils.arrays import Array, BoolArray, FloatArray, IntArray

# Channels of the maps. Depth, noise and amplitudes are logarithms; sky and unseen are logits.
# Unseen, the area above the truth, is only an auxiliary target of training.
MEAN, NOISE, SKY, UNSEEN = 0, 1, 2, 3
WIDE, LOCAL = slice(4, 15), slice(15, 26)  # each kernel's amplitude, then its 10-dimensional embedding
GUIDE = slice(26, 34)  # image features for the network that refines the posterior
CHANNELS = 34
_MAX_BILINEAR_RATIO = 3  # of image widths; a larger reduction in one step aliases


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior:
    maps: FloatArray  # (CHANNELS, h, w) float32
    image_camera: Camera  # of the upright image
    model: str  # the identity of the weights that produced `maps`
    roll: Roll = NO_ROLL  # from the input image to the upright one

    @cached_property
    def grid_camera(self) -> Camera:
        """The camera whose pixels are the cells of `maps`."""
        return self.image_camera.resized(self.maps.shape[2], self.maps.shape[1])

    @cached_property
    def depth_m(self) -> FloatArray:
        depth_m: FloatArray = np.exp(self.maps[MEAN])
        return depth_m

    @cached_property
    def sky(self) -> FloatArray:
        """(h, w) probability."""
        probability: FloatArray = 0.5 + 0.5 * np.tanh(self.maps[SKY] / 2)
        return probability

    def compute_overlap(self, motion: FloatArray) -> float:
        """Return the fraction of the scene that stays in the image after the camera's (4, 4) `motion`."""
        grid, samples = self.grid_camera, np.s_[::8, ::8]
        points = grid.unproject(grid.pixels()[samples], self.depth_m[samples])
        return float(grid.contains(grid.project(transform_points(motion, points))).mean())

    def compute_pooled_maps(self, block_size: int) -> FloatArray:
        """Return the mean of `maps` over square blocks of cells, for a `block_size` of 1, 2, 4 or 8."""
        return self.maps if block_size == 1 else self._half_resolution.compute_pooled_maps(block_size // 2)

    @cached_property
    def _half_resolution(self) -> Prior:
        channels, height, width = self.maps.shape
        size = width // 2, channels * height // 2
        pooled = cast(
            FloatArray, cv2.resize(self.maps.reshape(-1, width), size, interpolation=cv2.INTER_AREA)
        )
        return replace(self, maps=pooled.reshape(channels, height // 2, width // 2))

    def sample_bilinear(self, cells: FloatArray) -> FloatArray:
        """Return the (N, CHANNELS) values of `maps` at (N, 2) grid positions."""
        _, height, width = self.maps.shape
        x, y = np.clip(cells, 0, (width - 1.001, height - 1.001)).T
        left, top = x.astype(np.intp), y.astype(np.intp)
        corners = self.maps[:, top + np.array([[0], [0], [1], [1]]), left + np.array([[0], [1], [0], [1]])]
        weights = np.array([1 + top - y, y - top])[:, None] * np.array([1 + left - x, x - left])
        values: FloatArray = np.einsum("ckn,kn->nc", corners, weights.reshape(4, -1))
        return values


def downsample_image(image: Array, width: int, height: int) -> Array:
    """Resize from four samples a cell, which is much faster than area averaging on a large image."""
    return cv2.resize(cv2.resize(image, (2 * width, 2 * height)), (width, height))


def resize_image(image: Array, camera: Camera) -> Array:
    """Resize an image or map to the resolution of `camera`."""
    if image.shape[1] > _MAX_BILINEAR_RATIO * camera.width:
        # Halving averages whole pixels, at a tenth of the time of INTER_AREA with a fractional ratio.
        image = resize_image(image, camera.resized(2 * camera.width, 2 * camera.height))
    return cv2.resize(image, (camera.width, camera.height))


def upsample_mask(mask: BoolArray, width: int, height: int) -> tuple[IntArray, IntArray]:
    """Return the flat indices of an (h, w) mask's pixels at another size, and of each one's cell."""
    cells = np.flatnonzero(mask)
    columns, counts = _expand_cells(cells % mask.shape[1], mask.shape[1], width)
    cells = cells.repeat(counts)
    rows, counts = _expand_cells(cells // mask.shape[1], mask.shape[0], height)
    return rows * width + columns.repeat(counts), cells.repeat(counts)


def _expand_cells(cells: IntArray, cell_count: int, pixel_count: int) -> tuple[IntArray, IntArray]:
    """Return the concatenated pixels of (N,) `cells` along one axis, and the (N,) count of each one's."""
    pixel_cells = (2 * np.arange(pixel_count) + 1) * cell_count // (2 * pixel_count)
    first_pixels = np.searchsorted(pixel_cells, np.arange(cell_count + 1))
    counts = np.diff(first_pixels)[cells]
    offsets = first_pixels[cells + 1] - np.cumsum(counts)
    return offsets.repeat(counts) + np.arange(counts.sum()), counts
