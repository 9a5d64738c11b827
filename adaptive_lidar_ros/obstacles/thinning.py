"""Range limits and a voxel filter for clouds."""

import numpy as np

from ..core.cloud import Cloud
from ..utils.exceptions import InputError

_VOXEL_COUNT = 1 << 20  # along each axis


def thinned(
    cloud: Cloud, voxel_m: float = 0.0, min_range_m: float = 0.0, max_range_m: float = np.inf
) -> Cloud:
    """Return the points in range, one a voxel and a measured one if possible. `voxel_m` 0 keeps all."""
    if not (0 <= voxel_m < np.inf and 0 <= min_range_m < max_range_m):
        raise InputError(
            f"voxel_m ({voxel_m}) must be 0 or more, and min_range_m ({min_range_m}) from 0 to below "
            f"max_range_m ({max_range_m})"
        )
    if min_range_m or max_range_m < np.inf:
        x, y, z = cloud.points.T
        range_m = np.sqrt(x * x + y * y + z * z)
        in_range = (range_m >= min_range_m) & (range_m <= max_range_m)
        cloud = cloud if in_range.all() else cloud.take(np.flatnonzero(in_range))
    if not voxel_m:
        return cloud
    order = np.argsort(~cloud.measured, kind="stable")
    # Indices wrap, so that one number names a voxel; two that share it lie a million voxels apart.
    x, y, z = np.floor(cloud.points[order] / voxel_m).astype(np.int64).T % _VOXEL_COUNT
    return cloud.take(order[np.unique((x * _VOXEL_COUNT + y) * _VOXEL_COUNT + z, return_index=True)[1]])
