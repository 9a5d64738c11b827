"""LaserScan messages to points."""

from __future__ import annotations

import numpy as np

from ..core.planar_scan import PlanarScan
from ..utils.arrays import FloatArray
from ..utils.exceptions import InputError
from ..utils.limits import MAX_POINTS
from .headers import Message


def convert_scan_to_points(scan: PlanarScan | Message) -> FloatArray:
    """Return (N, 3) points in the scan's frame, one per beam, with NaN outside the range limits."""
    if len(scan.ranges) > MAX_POINTS:
        raise InputError(f"the scan has {len(scan.ranges):,} ranges; the limit is {MAX_POINTS:,}")
    if not np.isfinite([scan.angle_min, scan.angle_increment]).all() or (
        len(scan.ranges) > 1 and not scan.angle_increment
    ):
        raise InputError("the scan needs a finite angle_min, and an angle_increment other than 0")
    ranges = np.asarray(scan.ranges, np.float64)
    angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
    # Drivers that predate REP 117 mark a miss with 0 or with range_max itself; some leave range_max 0.
    valid = (ranges > 0) & (ranges >= scan.range_min) & (ranges < (scan.range_max or np.inf))
    directions = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(len(ranges))])
    valid_ranges = np.where(valid, ranges, np.nan)
    points: FloatArray = directions * valid_ranges[:, None]
    return points
