"""A frame in the form that training reads: an image, scattered truth points, and sky labels."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.prior import resize_image
from ...geometry.camera import Camera
from ...utils.arrays import FloatArray, ImageArray

LABEL_SOLID, LABEL_UNKNOWN, LABEL_SKY = 0, 128, 255
_MAX_POINT_COUNT = 40_000
_MAX_PIXEL_COUNT = 600_000  # the networks resolve no finer detail


@dataclass(frozen=True, kw_only=True)
class Example:
    image: ImageArray  # (H, W, 3) RGB
    camera: Camera
    pixels: FloatArray  # (N, 2) positions of the truth
    depth_m: FloatArray  # (N,)
    sky_labels: ImageArray  # (H, W) LABEL_SOLID, LABEL_UNKNOWN or LABEL_SKY
    slopes: FloatArray | None = None  # (N, 2) gradient of log inverse depth per pixel, where it is exact

    @classmethod
    def from_depth(
        cls,
        image: ImageArray,
        camera: Camera,
        depth_m: FloatArray,
        max_depth_m: float,
        sky_labels: ImageArray | None = None,
    ) -> "Example":
        """Create an example from (H, W) `depth_m`, which is 0 without truth, and downscale a large image.

        `sky_labels` has the downscaled size. A pixel with truth is solid; missing truth implies no label.
        """
        scale = min(1.0, (_MAX_PIXEL_COUNT / depth_m.size) ** 0.5)
        resized = camera.resized(round(camera.width * scale), round(camera.height * scale))
        truth_indices = np.flatnonzero(depth_m > 0)
        rows, columns = np.divmod(truth_indices, camera.width)
        ratios = (resized.width / camera.width, resized.height / camera.height)
        pixels = ((np.stack([columns, rows], axis=1) + 0.5) * ratios - 0.5).astype(np.float32)

        initial_labels = LABEL_UNKNOWN if sky_labels is None else sky_labels
        labels = np.full((resized.height, resized.width), initial_labels, np.uint8)
        labels[resized.index(pixels)] = LABEL_SOLID
        point_count = min(len(pixels), _MAX_POINT_COUNT)
        subset = np.random.default_rng(0).choice(len(pixels), point_count, replace=False)
        return cls(
            image=resize_image(image, resized),
            camera=resized,
            pixels=pixels[subset],
            depth_m=np.minimum(depth_m.take(truth_indices[subset]), max_depth_m),
            sky_labels=labels,
        )

    def add_normals(self, normals: FloatArray) -> "Example":
        """Return a copy with (H, W, 3) `normals` as slopes, which stay valid under any crop and lens."""
        point_normals = normals[self.camera.index(self.pixels)].astype(np.float32)
        along_ray = (point_normals * self.camera.unproject(self.pixels)).sum(1, keepdims=True)
        slopes = point_normals[:, :2] / (self.camera.fx, self.camera.fy) / np.minimum(along_ray, -1e-3)
        return replace(self, slopes=slopes.astype(np.float32))
