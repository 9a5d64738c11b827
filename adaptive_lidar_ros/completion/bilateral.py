"""`bilateral`: the fast bilateral solver of Barron and Poole (ECCV 2016), guided by the image."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ..core.prior import resize_image
from ..geometry.camera import Camera
from ..utils.arrays import FloatArray, ImageArray, IntArray
from .interpolate import fill_nearest
from .protocol import CompletionContext, DepthEstimate


@dataclass(frozen=True, kw_only=True)
class BilateralTuning:
    min_cell_count: int = 500  # spatial cells of the bilateral grid, whatever the image's size
    max_cell_count: int = 4000  # likewise; in between, there are four for each return
    luma_step: int = 32  # levels
    chroma_step: int = 24  # levels
    smoothness: float = 2e-3  # weight against the data term
    fallback_confidence: float = 1e-10  # so that a colour which no return reaches takes the nearest return


_TUNING = BilateralTuning()


def complete_bilateral(context: CompletionContext) -> DepthEstimate:
    grid, points = context.camera.resized(*context.gp_log_depth.shape[::-1]), context.points
    depth_m = solve_bilateral(resize_image(context.image, grid), grid, grid.project(points), points[:, 2])
    return DepthEstimate(np.log(depth_m))


def solve_bilateral(image: ImageArray, camera: Camera, pixels: FloatArray, depth_m: FloatArray) -> FloatArray:
    """Return (H, W) depth from an RGB `image`, (N, 2) `pixels` and their (N,) `depth_m`. N is at least 1."""
    target = np.zeros(image.shape[:2], np.float32)
    target[camera.index(pixels)] = 1 / depth_m
    nearest, _ = fill_nearest(target)
    confidence = np.where(target > 0, 1.0, _TUNING.fallback_confidence).ravel()

    cell_count = min(max(4 * len(pixels), _TUNING.min_cell_count), _TUNING.max_cell_count)
    vertex, blur = _build_bilateral_grid(image, cell_count)
    mass = np.bincount(vertex).astype(np.float64)
    scale = np.ones_like(mass)
    for _ in range(10):  # bistochastisation
        scale = np.sqrt(scale * mass / (blur @ scale))
    affinity = sparse.diags(scale) @ blur @ sparse.diags(scale)
    laplacian = sparse.diags(affinity @ np.ones_like(mass)) - affinity
    system = _TUNING.smoothness * laplacian + sparse.diags(np.bincount(vertex, confidence))
    factors = splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    inverse = factors.solve(np.bincount(vertex, confidence * nearest.ravel())).astype(np.float32)
    depth: FloatArray = 1 / cv2.medianBlur(inverse[vertex].reshape(target.shape), 5)
    return depth


def _build_bilateral_grid(image: ImageArray, cell_count: int) -> tuple[IntArray, sparse.csr_matrix]:
    """Return the vertex that each pixel splats to, and the vertices' [1 2 1] blur in x, y, Y, U and V."""
    height, width = image.shape[:2]
    step = np.sqrt(height * width / cell_count)
    y, x = np.ogrid[:height, :width]
    luma, u, v = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YUV))
    coordinates = (
        x // step,
        y // step,
        luma // _TUNING.luma_step,
        u // _TUNING.chroma_step,
        v // _TUNING.chroma_step,
    )
    strides = 4096 ** np.arange(5, dtype=np.int64)
    keys = sum(c.astype(np.int64) * stride for c, stride in zip(coordinates, strides, strict=True))
    vertices, vertex = np.unique(np.ravel(keys), return_inverse=True)
    neighbors = vertices + strides[:, None]
    indices = np.minimum(np.searchsorted(vertices, neighbors), len(vertices) - 1)
    exists = vertices[indices] == neighbors
    links = (np.ones(exists.sum()), (np.nonzero(exists)[1], indices[exists]))
    upper = sparse.csr_matrix(links, shape=(len(vertices), len(vertices)))
    return vertex, upper + upper.T + 10 * sparse.identity(len(vertices))
