"""The PointCloud2 field layouts of PCL and Autoware."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from ..geometry.poses import transform_points
from ..utils.arrays import FloatArray, StructuredArray
from ..utils.exceptions import ConfigurationError

if TYPE_CHECKING:
    from ..core.cloud import Cloud

Layout = Literal["XYZRGB", "XYZIRC", "XYZIRCAEDT"]
LAYOUTS: tuple[str, ...] = get_args(Layout)

_XYZ = [(axis, "<f4") for axis in "xyz"]
# Autoware checks the field count, so its layouts omit stddev, and `channel` holds `measured`.
_IRC = [("intensity", "u1"), ("return_type", "u1"), ("channel", "<u2")]
_AEDT = [("azimuth", "<f4"), ("elevation", "<f4"), ("distance", "<f4"), ("time_stamp", "<u4")]
DTYPES = {
    "XYZRGB": np.dtype([*_XYZ, ("rgb", "<f4"), ("stddev", "<f4"), ("measured", "u1")], align=True),
    "XYZIRC": np.dtype(_XYZ + _IRC),
    "XYZIRCAEDT": np.dtype(_XYZ + _IRC + _AEDT),
}
_SINGLE_STRONGEST = 1
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def pack_cloud(
    cloud: Cloud, layout: str = "XYZRGB", target_from_optical: FloatArray | None = None
) -> StructuredArray:
    """Return a structured (M,) array for `build_cloud`, with all fields in the target frame."""
    if layout not in DTYPES:
        raise ConfigurationError(f"the layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    points = cloud.points
    if target_from_optical is not None:
        points = transform_points(target_from_optical.astype(np.float32), points)
    rows = np.zeros(len(points), DTYPES[layout])
    rows["x"], rows["y"], rows["z"] = x, y, z = points.T
    if layout == "XYZRGB":
        # PCL's convention, which RViz follows: the bytes blue, green, red, 0, labelled as a float.
        rows.view(np.uint8).reshape(-1, rows.itemsize)[:, 12:15] = cloud.colors[:, ::-1]
        rows["stddev"], rows["measured"] = cloud.stddev, cloud.measured
        return rows
    rows["intensity"] = np.rint(cloud.colors @ _LUMA)
    rows["return_type"], rows["channel"] = _SINGLE_STRONGEST, cloud.measured
    if layout == "XYZIRCAEDT":
        horizontal_range = np.sqrt(x * x + y * y)
        rows["azimuth"], rows["elevation"] = np.arctan2(y, x), np.arctan2(z, horizontal_range)
        rows["distance"] = np.sqrt(horizontal_range * horizontal_range + z * z)
    return rows
