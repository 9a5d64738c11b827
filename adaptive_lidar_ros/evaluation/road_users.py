"""Recall of labeled road users in an obstacle cloud."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..geometry.camera import Camera
from ..utils.arrays import FloatArray
from .obstacles import MAX_RANGE_M, build_tree, match_points


@dataclass(frozen=True, kw_only=True)
class _RoadUserProtocol:
    """The scoring protocol. Changing a value makes results incomparable with earlier ones."""

    width_fraction: float = 0.6  # the central part of a box; its sides are mostly background
    bottom_fraction: float = 0.25  # the excluded lowest part of a box, which includes ground
    depth_quantile: float = 1 / 3  # below the median, as background outnumbers occluders
    vehicle_tolerance_m: float = 1.5  # a vehicle's body lies within this of that depth
    other_tolerance_m: float = 0.6  # the same for a person or a cycle
    min_point_count: int = 12  # a body with fewer truth points is not scored,
    min_body_fraction: float = 1 / 3  # nor one with less of the truth in the cropped box
    min_match_fraction: float = 0.5  # of the body's points, for a road user to be found


_PROTOCOL = _RoadUserProtocol()


@dataclass(frozen=True, kw_only=True)
class RoadUser:
    is_vehicle: bool  # otherwise a person or a cycle
    depth_m: float
    body: FloatArray  # (N, 3) truth points in the optical frame


def extract_road_users(boxes: Iterable[Sequence[Any]], truth_m: FloatArray, camera: Camera) -> list[RoadUser]:
    """Return the road users within `MAX_RANGE_M`, from [kind, left, top, right, bottom] boxes in pixels."""
    rows, columns = np.nonzero(truth_m > 0)
    points = camera.unproject(np.column_stack([columns, rows]), truth_m[rows, columns])
    road_users = []
    for kind, left, top, right, bottom in boxes:
        column_mask = np.abs(columns - (left + right) / 2) <= _PROTOCOL.width_fraction / 2 * (right - left)
        row_mask = (rows >= top) & (rows <= bottom - _PROTOCOL.bottom_fraction * (bottom - top))
        box_points = points[column_mask & row_mask]
        if len(box_points) < _PROTOCOL.min_point_count:
            continue
        is_vehicle = kind == "vehicle"
        depth_m = float(np.quantile(box_points[:, 2], _PROTOCOL.depth_quantile))
        tolerance_m = _PROTOCOL.vehicle_tolerance_m if is_vehicle else _PROTOCOL.other_tolerance_m
        body = box_points[np.abs(box_points[:, 2] - depth_m) <= tolerance_m]
        min_count = max(_PROTOCOL.min_point_count, _PROTOCOL.min_body_fraction * len(box_points))
        if depth_m < MAX_RANGE_M and len(body) >= min_count:
            road_users.append(RoadUser(is_vehicle=is_vehicle, depth_m=depth_m, body=body))
    return road_users


def match_road_users(road_users: Iterable[RoadUser], obstacle_points: FloatArray) -> list[bool]:
    """Return whether each road user is found in (M, 3) `obstacle_points`."""
    tree = build_tree(obstacle_points)
    return [bool(match_points(user.body, tree).mean() >= _PROTOCOL.min_match_fraction) for user in road_users]
