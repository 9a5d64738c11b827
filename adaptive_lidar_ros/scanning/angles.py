"""Directions in an optical frame, and their angles."""

import numpy as np
from numpy.typing import ArrayLike

from ..utils.arrays import FloatArray
from ..utils.exceptions import InputError


def normalize_vectors(vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the unit directions and the lengths of (N, 3) `vectors`."""
    lengths = np.sqrt(np.einsum("ni,ni->n", vectors, vectors))
    return vectors / lengths[:, None], lengths


def normalize_directions(directions: ArrayLike) -> FloatArray:
    """Return (N, 3) `directions` scaled to length 1. Raise InputError for a zero or non-finite one."""
    vectors = np.asarray(directions, dtype=np.float64)
    if vectors.ndim != 2 or vectors.shape[1] != 3:
        raise InputError(f"directions must have shape (N, 3), not {vectors.shape}")
    lengths = np.linalg.norm(vectors, axis=1)
    invalid_indices = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))
    if len(invalid_indices):
        index = invalid_indices[0]
        raise InputError(f"directions must be finite and not zero, but ray {index} is {vectors[index]}")
    unit_vectors: FloatArray = vectors / lengths[:, None]
    return unit_vectors


def compute_azimuth_elevation_deg(directions: ArrayLike) -> FloatArray:
    """Return the (..., 2) angles to the right and upwards of (..., 3) `directions` in an optical frame."""
    x, y, z = np.moveaxis(np.asarray(directions, dtype=np.float64), -1, 0)
    horizontal = np.sqrt(x * x + z * z)
    azimuth_rad, elevation_rad = np.arctan2(x, z), np.arctan2(-y, horizontal)
    angles_rad = np.stack([azimuth_rad, elevation_rad], -1)
    angles_deg: FloatArray = np.degrees(angles_rad)
    return angles_deg


def compute_directions(azimuth_rad: FloatArray, elevation_rad: FloatArray) -> FloatArray:
    """Return (..., 3) unit directions in an optical frame, from angles to the right and upwards."""
    horizontal = np.cos(elevation_rad)
    x, z = horizontal * np.sin(azimuth_rad), horizontal * np.cos(azimuth_rad)
    return np.stack(np.broadcast_arrays(x, -np.sin(elevation_rad), z), axis=-1)


def compute_angle_deg(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the angles between (..., 3) unit vectors, from the chord, which is accurate at small angles."""
    chord = np.linalg.norm(first - second, axis=-1)
    half_sine = np.minimum(chord / 2, 1)
    angle_deg: FloatArray = np.degrees(2 * np.arcsin(half_sine))
    return angle_deg
