"""Sources of depth error that the networks cannot see, added to their stddev."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..gp.posterior import DepthPosterior
from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class UncertaintyTuning:
    few_return_count: int = 8  # fewer cannot check each other, and training has no fewer
    few_return_factor: float = 1.5
    calibration_error_rad: float = np.radians(0.1)  # typical pitch between camera and LiDAR
    max_calibration_stddev: float = 0.03  # relative; at an edge the networks have learnt it already


_TUNING = UncertaintyTuning()


def compute_total_stddev(stddev: FloatArray, log_depth: FloatArray, posterior: DepthPosterior) -> FloatArray:
    """Return the relative stddev of `log_depth`, at the resolution of the completer's `stddev`.

    It is larger if the returns are few, or fit the image badly.
    """
    resized = cast(FloatArray, cv2.resize(log_depth, stddev.shape[::-1]))
    calibration = _compute_calibration_stddev(resized, posterior.prior.image_camera)
    is_few = np.count_nonzero(~posterior.outlier_mask) < _TUNING.few_return_count
    factor = np.float32(posterior.residual_scale * (_TUNING.few_return_factor if is_few else 1))
    return cast(FloatArray, cv2.magnitude(stddev * factor, calibration))


def _compute_calibration_stddev(log_depth: FloatArray, camera: Camera) -> FloatArray:
    """Return the error that a pitch between the sensors causes on slopes. Training's returns have none."""
    slope = cv2.Sobel(log_depth, cv2.CV_32F, 0, 1, scale=1 / 8)
    offset_cells = np.float32(camera.fy * len(log_depth) / camera.height * _TUNING.calibration_error_rad)
    error = cast(FloatArray, np.abs(slope)) * offset_cells
    stddev: FloatArray = np.minimum(error, np.float32(_TUNING.max_calibration_stddev))
    return stddev
