"""`deeplidar`: the network of Qiu et al. (CVPR 2019), which completes depth by way of surface normals."""

import numpy as np

from ..core.prior import resize_image
from ..geometry.camera import Camera
from ..model.inputs import TILE_SIZE, compute_lens, compute_tiling, normalize_pixels
from ..model.model import Model
from ..utils.arrays import FloatArray, ImageArray
from ..utils.exceptions import InputError
from .protocol import CompletionContext, DepthEstimate


def complete_deeplidar(context: CompletionContext) -> DepthEstimate:
    camera, points = context.camera, context.points
    return DepthEstimate(
        *run_deeplidar(context.model, context.image, camera, camera.project(points), points[:, 2])
    )


def run_deeplidar(
    model: Model, image: ImageArray, camera: Camera, pixels: FloatArray, depth_m: FloatArray
) -> tuple[FloatArray, dict[str, FloatArray]]:
    """Return log-depth at the networks' resolution, from (N, 2) `pixels` and their (N,) `depth_m`.

    Returns that the camera cannot see may be among them. The other maps, at the same resolution, are unit
    `normals` in the optical frame, the `confidence` in a return at each pixel, and the `attention` that the
    colour pathway gets; the normal pathway gets the rest.
    """
    if not len(depth_m):
        raise InputError("deeplidar needs at least one return inside the image")
    rows, columns = compute_tiling(
        camera.width / camera.fx / (camera.height / camera.fy), model.manifest.tiles
    )
    resized = resize_image(image, camera.resized(columns * TILE_SIZE, rows * TILE_SIZE))
    returns = np.column_stack([normalize_pixels(pixels, camera), np.log(depth_m), np.ones(len(depth_m))])
    log_depth, normals, confidence, attention = model.get_network("deeplidar")(
        image=resized.transpose(2, 0, 1), returns=returns, lens=compute_lens(camera)
    )
    maps = {"normals": normals.transpose(1, 2, 0), "confidence": confidence[0], "attention": attention[0]}
    return log_depth[0], maps
