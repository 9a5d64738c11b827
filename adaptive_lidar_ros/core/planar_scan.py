"""The fields of a LaserScan, without ROS."""

from dataclasses import dataclass

from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class PlanarScan:
    """A LaserScan's fields, in radians and metres."""

    angle_min: float
    angle_increment: float
    range_min: float
    range_max: float
    ranges: FloatArray  # (N,) float32. REP 117: +Inf is free up to `range_max`, and NaN is unknown.
