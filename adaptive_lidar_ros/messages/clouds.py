"""PointCloud2 messages to arrays."""

from __future__ import annotations

import numpy as np
import pointcloud2

from ..geometry.poses import transform_points
from ..geometry.transform_buffer import WORLD_FRAME
from ..utils.arrays import FloatArray, StructuredArray
from ..utils.exceptions import InputError
from ..utils.limits import MAX_POINTS
from .headers import Message, get_frame_id
from .scans import convert_scan_to_points

MAX_MOUNT_DISTANCE_M = 10.0  # between the camera and a sensor on the same vehicle
VIEWPOINT_FIELDS = ("vp_x", "vp_y", "vp_z")  # as in PCL's PointWithViewpoint


def decode_cloud(message: Message, required: tuple[str, ...] = ("x", "y", "z")) -> StructuredArray:
    """Decode a cloud to a structured (N,) array with all its fields, which must include `required`."""
    point_count = message.width * message.height
    if point_count > MAX_POINTS:
        raise InputError(f"the cloud has {point_count:,} points; the limit is {MAX_POINTS:,}")
    field_names = [field.name for field in message.fields]
    if missing := [name for name in required if name not in field_names]:
        if point_count == 0:
            return np.empty(0, [(name, np.float32) for name in required])
        raise InputError(f"the cloud lacks the fields {missing}; it has {field_names}")
    if any(field.count > message.point_step for field in message.fields if point_count):
        raise InputError("the cloud's fields do not fit in its point_step")
    # Some drivers leave row_step 0 or a field's count 0, and PCL names every gap "_".
    fields = [
        pointcloud2.PointField(field.name, field.offset, field.datatype, max(field.count, 1))
        for field in message.fields
        if field.name != "_" and (point_count or field.count <= 1)
    ]
    byte_count = len(message.data)
    if point_count and byte_count < max(message.row_step * message.height, point_count * message.point_step):
        raise InputError(f"{byte_count} bytes of data are too few for the cloud's {point_count} points")
    normalized: Message = pointcloud2.PointCloud2(
        header=message.header,
        height=message.height,
        width=message.width,
        fields=fields,
        is_bigendian=bool(message.is_bigendian),
        point_step=message.point_step,
        row_step=byte_count // message.height if point_count else 0,
        data=message.data,
        is_dense=False,
    )
    try:
        if point_count == 0:
            return np.empty(0, pointcloud2.dtype_from_fields(fields))
        return pointcloud2.read_points(normalized)
    except KeyError as error:
        raise InputError(f"the cloud has a field of unknown datatype {error}") from error
    except ValueError as error:
        raise InputError(f"the cloud is malformed: {error}") from error


def extract_positions(cloud: StructuredArray) -> FloatArray:
    """Return the (N, 3) x, y, z of a structured cloud, including NaN rows."""
    axes = [cloud[name] for name in "xyz"]
    return np.column_stack(axes).astype(np.float64)


def replace_zero_points(points: FloatArray) -> FloatArray:
    """Return (N, 3) points with NaN for each (0, 0, 0), which is how many LiDARs write a miss."""
    x, y, z = points.T
    return np.where(((x == 0) & (y == 0) & (z == 0))[:, None], np.nan, points)


def decode_points(message: Message, keep_misses: bool = False) -> FloatArray:
    """Return the (M, 3) points of a PointCloud2 or LaserScan. Misses are NaN if kept."""
    points = (
        convert_scan_to_points(message)
        if hasattr(message, "ranges")
        else extract_positions(decode_cloud(message))
    )
    points = replace_zero_points(points)
    finite = np.logical_and.reduce([np.isfinite(axis) for axis in points.T])
    return np.where(finite[:, None], points, np.nan) if keep_misses else points.compress(finite, axis=0)


def get_sensor_origin(message: Message, camera_from_cloud: FloatArray) -> FloatArray | None:
    """Return the (3,) position, in the camera's frame, of the sensor that measured `message`.

    It is the first point's viewpoint, if the cloud has those fields, and else the origin of its frame.
    None for a world frame or beyond `MAX_MOUNT_DISTANCE_M`: that origin is not a sensor's.
    """
    if {field.name for field in getattr(message, "fields", ())}.issuperset(VIEWPOINT_FIELDS):
        cloud = decode_cloud(message)
        coordinates: list[float] = [cloud[name][0] if len(cloud) else np.nan for name in VIEWPOINT_FIELDS]
        viewpoint = np.array(coordinates)
    elif WORLD_FRAME.search(get_frame_id(message)):
        return None
    else:
        viewpoint = np.zeros(3)
    origin = transform_points(camera_from_cloud, viewpoint)
    return origin if np.linalg.norm(origin) <= MAX_MOUNT_DISTANCE_M else None
