"""The `trigger_tolerance_ms` setting: up to which stamp offset a cloud and an image count as simultaneous."""

from __future__ import annotations

import re

from ..geometry.camera import Camera
from ..utils.units import NS_PER_MS

MAX_TRIGGER_TOLERANCE_MS = 1000
KITTI_TRIGGER_TOLERANCE_MS = 12  # KITTI's LiDAR triggers its camera, yet their stamps differ by 10.5 ms.

# Of P_rect, on each of the five recording days.
_KITTI_FOCAL_LENGTHS_PX = (721.5377, 707.0493, 718.3351, 707.0912, 718.856)
_FOCAL_LENGTH_TOLERANCE_PX = 0.001
# As kitti2bag, kitti2mcap and `adaptive-lidar convert` name them.
_KITTI_CAMERA_FRAME, _KITTI_LIDAR_FRAME = re.compile("camera_(color|gray)_(left|right)"), "velo_link"


def resolve_trigger_tolerance_ns(
    tolerance_ms: float | None, camera: Camera, camera_frame: str, lidar_frame: str
) -> int:
    """Return `tolerance_ms` in nanoseconds. None selects 0, or 12 ms for KITTI's calibration or frame ids.

    Topic names do not count: the nodes' default topics are KITTI's, and users remap other sensors to them.
    """
    if tolerance_ms is None:
        is_kitti = _has_kitti_focal_length(camera) or _has_kitti_frame_ids(camera_frame, lidar_frame)
        return KITTI_TRIGGER_TOLERANCE_MS * NS_PER_MS if is_kitti else 0
    return round(tolerance_ms * NS_PER_MS)


def _has_kitti_focal_length(camera: Camera) -> bool:
    return any(
        max(abs(camera.fx - focal_length_px), abs(camera.fy - focal_length_px)) <= _FOCAL_LENGTH_TOLERANCE_PX
        for focal_length_px in _KITTI_FOCAL_LENGTHS_PX
    )


def _has_kitti_frame_ids(camera_frame: str, lidar_frame: str) -> bool:
    return lidar_frame == _KITTI_LIDAR_FRAME and _KITTI_CAMERA_FRAME.fullmatch(camera_frame) is not None
