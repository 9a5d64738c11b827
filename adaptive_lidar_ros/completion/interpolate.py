"""`interpolate`: linear in inverse depth on a Delaunay mesh, and the nearest return outside it."""

import cv2
import numpy as np
from scipy.spatial import QhullError

from ..geometry.camera import Camera
from ..utils.arrays import Array, FloatArray
from .protocol import CompletionContext, DepthEstimate


def complete_interpolate(context: CompletionContext) -> DepthEstimate:
    camera, points = context.camera, context.points
    return DepthEstimate(np.log(interpolate_depth(camera, camera.project(points), points[:, 2])))


def interpolate_depth(camera: Camera, pixels: FloatArray, depth_m: FloatArray) -> FloatArray:
    """Return (H, W) depth from (N, 2) `pixels` and their (N,) `depth_m`. N is at least 1."""
    from scipy.interpolate import LinearNDInterpolator  # 15 MB, so imported only where it is used

    sparse = np.zeros((camera.height, camera.width), np.float32)
    sparse[camera.index(pixels)] = depth_m
    nearest, _ = fill_nearest(sparse)
    try:
        inverse = LinearNDInterpolator(pixels, 1 / depth_m)(camera.pixels())
    except QhullError:  # fewer than three returns, or all on one line: there is no mesh
        return nearest
    return np.where(np.isnan(inverse), nearest, 1 / inverse).astype(np.float32)


def fill_nearest(sparse: Array) -> tuple[Array, FloatArray]:
    """Return the nearest nonzero value of (H, W) `sparse` at each pixel, and its distance in pixels."""
    holes = (sparse == 0).astype(np.uint8)
    distance, labels = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return sparse[holes == 0][labels.astype(np.int32, copy=False) - 1], np.asarray(distance)
