"""Denser truth for a recording: neighbouring scans, merged by odometry, without occluded or moving points."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ..completion.interpolate import fill_nearest, interpolate_depth
from ..geometry.poses import transform_points
from ..scanning.visibility import project_to_pixels, render_z_buffer
from ..utils.arrays import FloatArray
from .frames import Frame, unproject_depth

NEIGHBOR_SCAN_COUNT = 5  # scans on each side


@dataclass(frozen=True, kw_only=True)
class AccumulationTuning:
    max_time_offset_ns: int = 600_000_000  # limits odometry drift
    max_mesh_error: float = 0.02  # relative to the depth interpolated from the frame's own scan
    max_nearest_error: float = 0.1  # relative to the depth of that scan's nearest point
    max_gap_deg: float = 1.5  # to that point


_TUNING = AccumulationTuning()


def accumulate_scans(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield each frame with its accumulated truth as `depth_m`. Only one window of frames is in memory."""
    window: deque[Frame | None] = deque([None] * NEIGHBOR_SCAN_COUNT, maxlen=2 * NEIGHBOR_SCAN_COUNT + 1)
    for newest in chain(frames, [None] * NEIGHBOR_SCAN_COUNT):
        window.append(newest)
        if len(window) == window.maxlen and (frame := window[NEIGHBOR_SCAN_COUNT]):
            scans = [
                _transform_scan(frame, neighbor) for neighbor in window if neighbor and neighbor is not frame
            ]
            depth_m = _merge_points(frame, np.vstack([np.empty((0, 3)), *scans]))
            yield replace(frame, depth_m=depth_m, points=None)


def _transform_scan(frame: Frame, neighbor: Frame) -> FloatArray:
    """Return the (N, 3) scan of `neighbor` in `frame`'s optical frame.

    The result is empty if `neighbor` is too far away in time, has no pose, or has a depth image as truth.
    """
    if (
        neighbor.points is None
        or frame.world_from_camera is None
        or neighbor.world_from_camera is None
        or abs(frame.stamp_ns - neighbor.stamp_ns) > _TUNING.max_time_offset_ns
    ):
        return np.empty((0, 3))
    camera_from_neighbor = np.linalg.inv(frame.world_from_camera) @ neighbor.world_from_camera
    return transform_points(camera_from_neighbor, unproject_depth(neighbor.truth.depth, neighbor.camera))


def _merge_points(frame: Frame, points: FloatArray) -> FloatArray:
    """Return `frame`'s (H, W) depth, extended by the (N, 3) `points` that lie on its surfaces.

    This rejects a point on a moving object, which lies in front of them, and an occluded one behind them.
    """
    own_depth_m, camera = frame.truth.depth, frame.camera
    indices, rows, columns = project_to_pixels(points, camera)
    if not (len(indices) and own_depth_m.any()):
        return own_depth_m
    depth_m = points[indices, 2]
    mesh_depth_m = interpolate_depth(
        camera, np.argwhere(own_depth_m)[:, ::-1].astype(float), own_depth_m[own_depth_m > 0]
    )
    nearest_depth_m, gap_px = fill_nearest(own_depth_m)
    matches_mesh = np.abs(depth_m / mesh_depth_m[rows, columns] - 1) < _TUNING.max_mesh_error
    # Across a depth edge the mesh spans free space, far from the depth of either side.
    matches_nearest = np.abs(depth_m / nearest_depth_m[rows, columns] - 1) < _TUNING.max_nearest_error
    keep = (
        matches_mesh & matches_nearest & (gap_px[rows, columns] < camera.fx * np.radians(_TUNING.max_gap_deg))
    )
    added_depth_m = render_z_buffer(rows[keep], columns[keep], depth_m[keep], own_depth_m.shape)
    return np.where((own_depth_m == 0) & np.isfinite(added_depth_m), added_depth_m, own_depth_m)
