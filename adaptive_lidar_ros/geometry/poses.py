"""Rigid motion of points."""

import numpy as np
from numpy.typing import ArrayLike

from ..utils.arrays import FloatArray
from ..utils.exceptions import InputError


def validate_rigid(matrix: ArrayLike, name: str) -> FloatArray:
    """Return `matrix` as a (4, 4) rigid transform, or raise an InputError that includes `name`."""
    pose = np.asarray(matrix, dtype=np.float64)
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        raise InputError(f"{name} must be a finite 4x4 rigid transform; it has shape {pose.shape}")
    if not np.allclose(pose[3], (0, 0, 0, 1), atol=1e-6):
        raise InputError(f"{name} must be a rigid transform with last row 0 0 0 1, not {pose[3]}")
    rotation = pose[:3, :3]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) or np.linalg.det(rotation) < 0:
        raise InputError(f"{name} must be a rigid transform, but its 3x3 block scales, shears or mirrors")
    return pose


def transform_points(target_from_source: FloatArray, points: FloatArray) -> FloatArray:
    """Transform (..., 3) `points` from the source frame to the target frame."""
    transformed: FloatArray = points @ target_from_source[:3, :3].T + target_from_source[:3, 3]
    return transformed


def deskew_points(points: FloatArray, twist: FloatArray, times_s: FloatArray) -> FloatArray:
    """Transform (N, 3) `points` from the camera's frame at their (N,) `times_s` to its frame at time 0.

    `twist` is (6,), m/s then rad/s, and constant in the camera's frame. Negative times undo positive ones.
    """
    rotation_vector, translation = twist[3:] * times_s[:, None], twist[:3] * times_s[:, None]
    angle = np.linalg.norm(rotation_vector, axis=1, keepdims=True).clip(min=1e-4)
    a, b, c = np.sin(angle) / angle, (1 - np.cos(angle)) / angle**2, (angle - np.sin(angle)) / angle**3
    second_order = np.cross(rotation_vector, b * points + c * translation)
    correction = np.cross(rotation_vector, a * points + b * translation + second_order)
    transformed: FloatArray = points + translation + correction
    return transformed
