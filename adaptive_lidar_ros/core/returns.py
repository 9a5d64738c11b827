"""LiDAR returns in the camera's optical frame at the time of the exposure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..geometry.camera import Camera
from ..utils.arrays import BoolArray, FloatArray, IntArray

MIN_DEPTH_M = 0.05
_AGE_PRIORITY_M = 1e6  # exceeds any depth, so that age decides first


@dataclass(frozen=True, kw_only=True, eq=False)
class Returns:
    points: FloatArray  # (N, 3) metres
    age: IntArray  # (N,) frames since each was measured; 0 for the current frame's
    drift_variance: FloatArray  # (N,) variance of log-depth that each has accumulated since

    @classmethod
    def from_points(cls, points: FloatArray) -> Returns:
        """Create returns of the current frame."""
        return cls(points=points, age=np.zeros(len(points), np.int32), drift_variance=np.zeros(len(points)))

    @classmethod
    def create_empty(cls) -> Returns:
        return cls.from_points(np.empty((0, 3)))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: IntArray | BoolArray | slice) -> Returns:
        return Returns(**{name: values[rows] for name, values in vars(self).items()})

    def __add__(self, other: Returns) -> Returns:
        return Returns(
            **{name: np.concatenate([values, vars(other)[name]]) for name, values in vars(self).items()}
        )

    @property
    def depth_m(self) -> FloatArray:
        return self.points[:, 2]

    def deduplicate_pixels(self, camera: Camera) -> Returns:
        """Return those inside the image, in order. Of two on one pixel, keep the newer, then the nearer."""
        pixels = camera.project(self.points)
        inside = np.flatnonzero(camera.contains(pixels))
        rows, columns = camera.index(pixels.take(inside, axis=0))
        keys = rows * camera.width + columns
        order = np.argsort(keys)
        indices, starts = inside[order], np.flatnonzero(np.diff(keys[order], prepend=-1))
        # Complex numbers compare by their real part first, so each minimum carries its index.
        priorities = (self.age * _AGE_PRIORITY_M + self.depth_m).take(indices) + 1j * indices
        return self[np.sort(np.minimum.reduceat(priorities, starts).imag.astype(np.intp))]
