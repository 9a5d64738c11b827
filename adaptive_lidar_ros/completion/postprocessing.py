"""The last stage of every completer: full resolution, total stddev, sky, and the measured pixels."""

import math
from dataclasses import dataclass
from functools import partial
from typing import cast

import cv2
import numpy as np

from ..core.depth_maps import DepthMaps
from ..core.memory import Memory
from ..core.prior import resize_image
from ..core.result import Result
from ..core.returns import MIN_DEPTH_M
from ..core.settings import MAX_WORKING_PIXELS
from ..geometry.camera import Camera
from ..gp.posterior import DepthPosterior
from ..utils.arrays import FloatArray, ImageArray
from .edges import upsample_sharp_edges
from .guided_filter import apply_guided_filter
from .protocol import DepthEstimate
from .surfaces import SurfaceExtender
from .uncertainty import compute_total_stddev

_LOG_DEPTH_LIMITS = np.log([MIN_DEPTH_M, 1100], dtype=np.float32)


@dataclass(frozen=True, kw_only=True)
class PostprocessingTuning:
    min_sky_probability: float = 0.4  # below a half, as the guided filter lowers it in small gaps
    outlier_radius_rad: float = np.radians(0.5)  # around an outlier, stddev covers its disagreement


_TUNING = PostprocessingTuning()


def postprocess_depth(
    estimate: DepthEstimate,
    relative_stddev: FloatArray,
    posterior: DepthPosterior,
    memory: Memory,
    range_noise_m: float,
) -> Result:
    """Return the result of a completer's maps at any size, without a diagnosis."""
    camera, roll = memory.camera, memory.prior.roll
    compute_maps = partial(
        _compute_maps,
        np.clip(estimate.log_depth, *_LOG_DEPTH_LIMITS),
        compute_total_stddev(relative_stddev, estimate.log_depth, posterior),
        memory,
        memory.returns.points[(memory.returns.age == 0) & posterior.outlier_mask],
        range_noise_m,
    )
    extras = {
        name: roll.inverse.rotate_image(resize_image(each, camera)) for name, each in estimate.extras.items()
    }
    if "normals" in extras:
        extras["normals"] = roll.inverse.rotate_vectors(extras["normals"])
    scale = math.sqrt(MAX_WORKING_PIXELS / (camera.width * camera.height))
    if scale >= 1:
        return Result(
            working_maps=compute_maps(memory.image, camera), memory=memory, extras=extras, roll=roll
        )
    working_camera = camera.resized(math.ceil(scale * camera.width), math.ceil(scale * camera.height))
    return Result(
        working_maps=compute_maps(resize_image(memory.image, working_camera), working_camera),
        compute_full_maps=partial(compute_maps, memory.image, camera),
        memory=memory,
        extras=extras,
        roll=roll,
    )


def _compute_maps(
    log_depth: FloatArray,
    relative_stddev: FloatArray,
    memory: Memory,
    outliers: FloatArray,
    range_noise_m: float,
    image: ImageArray,
    camera: Camera,
) -> DepthMaps:
    """Return the maps at the resolution of `image` and its `camera`."""
    depth_m = upsample_sharp_edges(log_depth, camera)
    cv2.exp(depth_m, dst=depth_m)
    np.copyto(
        depth_m, np.inf, where=apply_guided_filter(memory.prior.sky, image) > _TUNING.min_sky_probability
    )
    stddev_m = cast(FloatArray, cv2.resize(relative_stddev, (camera.width, camera.height)))
    stddev_m *= depth_m

    grid = camera.resized(*relative_stddev.shape[::-1])
    extender = SurfaceExtender(depth_m=depth_m, stddev_m=stddev_m, image=image, camera=camera, grid=grid)
    extender.extend_surfaces(memory.returns.points, memory.camera.unproject(memory.missed_pixels))
    _cover_outliers(depth_m, stddev_m, camera, outliers)

    points, measured = (
        memory.returns.points.compress(memory.returns.age == 0, axis=0),
        np.zeros(depth_m.shape, bool),
    )
    pixels = camera.index(camera.project(points))
    depth_m[pixels], stddev_m[pixels], measured[pixels] = np.inf, range_noise_m, True
    # At the working resolution, two returns can share a pixel.
    np.minimum.at(depth_m.ravel(), pixels[0] * camera.width + pixels[1], points[:, 2].astype(np.float32))
    return DepthMaps(depth=depth_m, stddev=stddev_m, measured=measured, image=image, camera=camera)


def _cover_outliers(depth_m: FloatArray, stddev_m: FloatArray, camera: Camera, outliers: FloatArray) -> None:
    """Increase `stddev_m` in place around each of (K, 3) `outliers`, until two stddev cover it."""
    radius = max(1, round(camera.fx * _TUNING.outlier_radius_rad))
    for row, column, outlier_m in zip(*camera.index(camera.project(outliers)), outliers[:, 2], strict=True):
        window = np.s_[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1]
        window_stddev_m: FloatArray = stddev_m[window]
        offset_m: FloatArray = depth_m[window] - outlier_m
        min_stddev_m = np.abs(offset_m) / 2
        stddev_m[window] = np.maximum(window_stddev_m, min_stddev_m)
