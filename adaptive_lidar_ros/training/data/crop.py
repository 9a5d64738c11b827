"""Geometric augmentation: an example as another camera would see it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...geometry.camera import Camera
from ...model.inputs import compute_lens, normalize_pixels
from ...utils.arrays import BoolArray, FloatArray, ImageArray
from .example import LABEL_UNKNOWN, Example


@dataclass(frozen=True, kw_only=True)
class _CropTuning:
    mirror_probability: float = 0.5
    full_frame_probability: float = 0.2  # inference sees whole frames
    max_extra_zoom: float = 0.6  # imitates longer lenses; small zooms are the most likely
    log_stretch_stddev: float = 0.07  # imitates other aspect ratios
    roll_stddev_rad: float = 0.025  # imitates a tilted mount
    min_axis_ratio: float = 0.92  # of the two axes' scales; a frame of another aspect is cropped past it


_TUNING = _CropTuning()


@dataclass(frozen=True, kw_only=True)
class Crop:
    """A window relative to a frame's size, so that one crop applies to frames of any size."""

    zoom: float = 1.0
    stretch: float = 1.0
    center: tuple[float, float] = (0.0, 0.0)  # from -1 to 1 over the range that keeps the window inside
    roll_rad: float = 0.0
    mirror: bool = False

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> "Crop":
        mirror = rng.random() < _TUNING.mirror_probability
        if rng.random() < _TUNING.full_frame_probability:
            return cls(mirror=mirror)
        return cls(
            center=(rng.uniform(-1, 1), rng.uniform(-1, 1)),
            zoom=1 + _TUNING.max_extra_zoom * rng.random() ** 2,
            stretch=np.exp(rng.normal(0, _TUNING.log_stretch_stddev)),
            roll_rad=rng.normal(0, _TUNING.roll_stddev_rad),
            mirror=mirror,
        )

    def compute_affine(self, camera: Camera, width: int, height: int) -> FloatArray:
        """Return the (2, 3) transform from the pixels of `camera` to those of the crop."""
        frame_size, crop_size = np.array([camera.width, camera.height]), np.array([width, height])
        ratios = crop_size / frame_size
        stretch = np.maximum(1, [self.stretch, 1 / self.stretch])
        scale = np.maximum(ratios, ratios.max() * _TUNING.min_axis_ratio) * self.zoom * stretch
        center = (frame_size - 1) / 2 + np.array(self.center) * (frame_size - crop_size / scale) / 2
        cos, sin = np.cos(self.roll_rad), np.sin(self.roll_rad)
        linear = np.diag(scale * (-1 if self.mirror else 1, 1)) @ [[cos, -sin], [sin, cos]]
        return np.column_stack([linear, (crop_size - 1) / 2 - linear @ center])


@dataclass(frozen=True, kw_only=True)
class CroppedExample:
    image: ImageArray  # (H, W, 3) RGB
    sky_labels: ImageArray  # (H / 2, W / 2)
    lens: FloatArray  # (2, 2)
    truth: FloatArray  # (N, 3) normalized x, y and log-depth; or (N, 5), with slopes per normalized unit
    log_scale: float = 0.0  # added to the depth of returns and targets, but not to the monocular target
    is_synthetic: bool = False


def crop_example(example: Example, crop: Crop, width: int, height: int) -> CroppedExample:
    source, size = example.camera, (width, height)
    affine = crop.compute_affine(source, width, height)
    fx, fy = np.linalg.norm(affine[:, :2], axis=1) * (source.fx, source.fy)
    cx, cy = affine @ (source.cx, source.cy, 1)
    camera = Camera(fx, fy, cx, cy, width, height)
    pixels = example.pixels @ affine[:, :2].T + affine[:, 2]
    columns = [normalize_pixels(pixels, camera), np.log(example.depth_m)]
    if example.slopes is not None:
        pixels_from_normalized = np.linalg.inv(affine[:, :2]) * (width / 2, height / 2)
        columns.append(example.slopes @ pixels_from_normalized.astype(np.float32))
    labels = cv2.warpAffine(
        example.sky_labels, affine, size, flags=cv2.INTER_NEAREST, borderValue=[LABEL_UNKNOWN]
    )
    return CroppedExample(
        image=np.asarray(cv2.warpAffine(example.image, affine, size, borderMode=cv2.BORDER_REPLICATE)),
        sky_labels=labels[::2, ::2].astype(np.uint8),
        lens=compute_lens(camera),
        truth=np.column_stack(columns).compress(camera.contains(pixels), axis=0),
    )


def splice_examples(left: CroppedExample, right: CroppedExample, left_fraction: float) -> CroppedExample:
    """Join two crops side by side, which gives a scene that the network cannot have memorized."""
    column_count = left.sky_labels.shape[1]
    column = round(column_count * left_fraction)
    boundary = column / column_count * 2 - 1
    is_left: BoolArray = left.truth[:, 0] < boundary
    is_right: BoolArray = right.truth[:, 0] > boundary
    truth_parts: list[FloatArray] = [left.truth[is_left], right.truth[is_right]]
    return replace(
        left,
        image=np.hstack([left.image[:, : 2 * column], right.image[:, 2 * column :]]),
        sky_labels=np.hstack([left.sky_labels[:, :column], right.sky_labels[:, column:]]),
        truth=np.vstack(truth_parts),
    )
