"""The plane that the robot stands on, as its mount gives it, with the uncertainty of that mount."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..utils.arrays import BoolArray, FloatArray
from ..utils.exceptions import InputError
from .ground_plane import OPTICAL_UP
from .poses import validate_rigid

_HEIGHT_STDDEV_M = 0.02  # a measured mount, on tyres or a suspension
_TILT_STDDEV_DEG = 1.0  # likewise; a car pitches this much when it brakes
_UNKNOWN_TILT_STDDEV_DEG = 20.0  # two stddev cover the mounts that the ground fit accepts
_MAX_KNOWN_TILT_STDDEV_DEG = 5.0  # past it, a plane fitted to the image gives a better tilt
_STDDEV_MARGIN = 3  # within which a point may lie on the floor


@dataclass(frozen=True, kw_only=True)
class Floor:
    """The points `p` of the camera's optical frame at which `up @ p + camera_height_m` is 0."""

    up: tuple[float, float, float]  # the plane's normal; scaled to unit length
    camera_height_m: float
    height_stddev_m: float = _HEIGHT_STDDEV_M
    tilt_stddev_deg: float = _TILT_STDDEV_DEG  # of `up`, in pitch and in roll

    def __post_init__(self) -> None:
        up = np.asarray(self.up)
        if up.shape != (3,) or up.dtype.kind not in "fiu" or not 0 < np.linalg.norm(up) < np.inf:
            raise InputError(f"up must be a direction of 3 finite numbers, such as 0 -1 0, not {self.up}")
        if abs(np.linalg.norm(up) - 1) > 1e-12:  # A unit vector stays bit-identical through serialization.
            up = up / np.linalg.norm(up)
        object.__setattr__(self, "up", tuple(up.astype(float).tolist()))
        for name in ("camera_height_m", "height_stddev_m", "tilt_stddev_deg"):
            value = getattr(self, name)
            if not isinstance(value, int | float | np.integer | np.floating) or not 0 < value < np.inf:
                raise InputError(f"{name} must be a finite number above 0, not {value!r}")
            object.__setattr__(self, name, float(value))

    @classmethod
    def from_pose(
        cls,
        base_from_optical: ArrayLike,
        *,
        height_stddev_m: float = _HEIGHT_STDDEV_M,
        tilt_stddev_deg: float = _TILT_STDDEV_DEG,
    ) -> Floor:
        """Create the floor from the optical frame's 4x4 pose in a frame such as `base_footprint`.

        That frame's origin must lie on the floor, and its z axis must point up.
        """
        *up, height_m = validate_rigid(base_from_optical, "base_from_optical")[2].tolist()
        if height_m <= 0:
            raise InputError(
                f"base_from_optical puts the camera at z = {height_m:.3g} m, expected above 0: "
                "give its pose in a frame on the floor with z up, such as base_footprint"
            )
        return cls(
            up=(up[0], up[1], up[2]),
            camera_height_m=height_m,
            height_stddev_m=height_stddev_m,
            tilt_stddev_deg=tilt_stddev_deg,
        )

    @classmethod
    def from_height(cls, camera_height_m: float, *, height_stddev_m: float = _HEIGHT_STDDEV_M) -> Floor:
        """Create the floor of an upright camera whose tilt is unknown. A planar laser is taken as level."""
        return cls(
            up=OPTICAL_UP,
            camera_height_m=camera_height_m,
            height_stddev_m=height_stddev_m,
            tilt_stddev_deg=_UNKNOWN_TILT_STDDEV_DEG,
        )

    @property
    def known_up(self) -> FloatArray | None:
        """`up` as an array, or None if it is too uncertain to use."""
        return np.array(self.up) if self.tilt_stddev_deg <= _MAX_KNOWN_TILT_STDDEV_DEG else None

    def with_tilt(self, up: FloatArray) -> Floor:
        """Return a floor at the same height with the (3,) normal `up`."""
        return replace(self, up=(up[0], up[1], up[2]), tilt_stddev_deg=_TILT_STDDEV_DEG)

    def compute_heights_m(self, points: FloatArray) -> FloatArray:
        """Return the (N,) heights of (N, 3) optical `points` above the plane."""
        heights_m: FloatArray = points @ self.up + self.camera_height_m
        return heights_m

    def compute_stddev_m(self, points: FloatArray) -> FloatArray:
        """Return the (N,) stddev of those heights, which the tilt increases with horizontal range."""
        squared_range_m2 = np.maximum(np.einsum("ni,ni->n", points, points) - (points @ self.up) ** 2, 0)
        tilt_variance_m2 = np.radians(self.tilt_stddev_deg) ** 2 * squared_range_m2
        stddev_m: FloatArray = np.sqrt(self.height_stddev_m**2 + tilt_variance_m2)
        return stddev_m

    def find_points_near(self, points: FloatArray, tolerance: float) -> BoolArray:
        """Return which of (N, 3) `points` may lie within `tolerance` camera heights of the plane."""
        limit_m = tolerance * self.camera_height_m + _STDDEV_MARGIN * self.compute_stddev_m(points)
        return np.asarray(np.abs(self.compute_heights_m(points)) < limit_m)


def validate_floor(floor: Floor | None) -> Floor | None:
    if floor is not None and not isinstance(floor, Floor):
        raise InputError(
            f"floor must be a Floor, not {type(floor).__name__}: use Floor.from_pose or Floor.from_height"
        )
    return floor
