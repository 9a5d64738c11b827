"""The floor from TF: the plane z = 0 of a frame such as `base_footprint`."""

import math

from ..utils.exceptions import TransformError
from ..utils.limits import MAX_CAMERA_HEIGHT_M
from .floor import Floor
from .transform_buffer import TransformBuffer

# REP 120 puts this frame on the floor, with z up. REP 105 allows `base_link` at any height.
DEFAULT_FLOOR_FRAME = "base_footprint"
_MAX_CAMERA_ELEVATION_DEG = 60.0  # a body frame, read as an optical one, has 90


def lookup_floor(
    transforms: TransformBuffer, floor_frame: str, camera_frame: str, time_ns: int
) -> Floor | None:
    """Return the floor at `time_ns`; None if `floor_frame` is empty, or is the default and is unavailable.

    Raise TransformError if another `floor_frame` is unavailable, or if the camera's pose is implausible.
    """
    if not floor_frame:
        return None
    try:
        floor_from_optical = transforms.lookup(floor_frame, camera_frame, time_ns)
    except TransformError:
        if floor_frame == DEFAULT_FLOOR_FRAME:
            return None
        raise
    axis_z, height_m = floor_from_optical[2, 2:].tolist()
    if not 0 < height_m <= MAX_CAMERA_HEIGHT_M:
        raise TransformError(
            f"TF puts {camera_frame!r} at z = {height_m:.2f} m in {floor_frame!r}, "
            f"expected above the floor by up to {MAX_CAMERA_HEIGHT_M:g} m"
        )
    if axis_z > math.sin(math.radians(_MAX_CAMERA_ELEVATION_DEG)):
        raise TransformError(
            f"TF points the z axis of {camera_frame!r} up in {floor_frame!r}, "
            "expected an optical frame: x right, y down, z forward"
        )
    return Floor.from_pose(floor_from_optical)
