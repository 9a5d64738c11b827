"""Arrays to messages, of rclpy for the nodes or of rosbags for a bag."""

from __future__ import annotations

import array
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pointcloud2
from numpy.lib.recfunctions import unstructured_to_structured
from scipy.spatial.transform import Rotation

from ..core.planar_scan import PlanarScan
from ..geometry.camera import Camera
from ..geometry.transform_buffer import Transform
from ..utils.arrays import Array, FloatArray, StructuredArray
from ..utils.exceptions import ConfigurationError
from ..utils.image_files import quantize_depth
from ..utils.units import NS_PER_S
from .headers import Message


class MessageBuilder:
    """Builds standard messages. The two libraries differ only in types and in sequences."""

    def __init__(self, get_type: Callable[[str], Any], create_sequence: Callable[[Array], Any]) -> None:
        self._get_type, self._create_sequence = get_type, create_sequence

    @classmethod
    def for_rclpy(cls) -> MessageBuilder:
        """Return a builder of the messages that a node publishes."""

        def get_type(name: str) -> Any:
            package, _, type_name = name.partition("/")
            return getattr(import_module(f"{package}.msg"), type_name)

        def create_sequence(values: Array) -> Any:
            # rclpy accepts an array.array unchecked, and validates any other sequence item by item.
            sequence = array.array(values.dtype.char)
            sequence.frombytes(values.view(np.uint8).data)
            return sequence

        return cls(get_type, create_sequence)

    @classmethod
    def for_rosbags(cls, typestore: Any) -> MessageBuilder:
        """Return a builder of the ROS 2 messages that this `rosbags` typestore serializes."""
        return cls(lambda name: typestore.types[name.replace("/", "/msg/")], lambda values: values)

    def build_message(self, type_name: str, /, **fields: Any) -> Message:
        """Build a message of `type_name`, such as `std_msgs/String`. rosbags needs every field."""
        return self._get_type(type_name)(**fields)

    def build_header(self, stamp_ns: int, frame_id: str) -> Message:
        """Build a std_msgs/Header."""
        sec, nanosec = divmod(stamp_ns, NS_PER_S)
        stamp = self.build_message("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
        return self.build_message("std_msgs/Header", stamp=stamp, frame_id=frame_id)

    def build_image(self, header: Message, pixels: Array, encoding: str) -> Message:
        """Build an Image of (H, W) or (H, W, C) pixels that are already in this encoding."""
        return self.build_message(
            "sensor_msgs/Image",
            header=header,
            height=pixels.shape[0],
            width=pixels.shape[1],
            encoding=encoding,
            is_bigendian=0,
            step=pixels[0].nbytes,
            data=self._encode_bytes(pixels),
        )

    def build_depth(self, header: Message, depth_m: FloatArray, encoding: str = "32FC1") -> Message:
        """Build a REP 118 depth Image. In 16UC1, depth that is unknown or over 65.535 m is 0."""
        if encoding not in {"32FC1", "16UC1"}:
            raise ConfigurationError(f"depth encoding must be 32FC1 or 16UC1, not {encoding!r}")
        pixels = quantize_depth(depth_m, 1000) if encoding == "16UC1" else np.asarray(depth_m, np.float32)
        return self.build_image(header, pixels, encoding)

    def build_camera_info(self, header: Message, camera: Camera) -> Message:
        """Build the CameraInfo of a rectified image: K and P agree, and D is zero."""
        roi = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
        return self.build_message(
            "sensor_msgs/CameraInfo",
            header=header,
            height=camera.height,
            width=camera.width,
            distortion_model="plumb_bob",
            d=self._create_sequence(np.zeros(5)),
            k=camera.matrix.astype(np.float64).ravel(),
            r=np.eye(3).ravel(),
            p=np.column_stack([camera.matrix, np.zeros(3)]).ravel(),
            binning_x=0,
            binning_y=0,
            roi=self.build_message("sensor_msgs/RegionOfInterest", **roi),
        )

    def build_cloud(self, header: Message, points: StructuredArray) -> Message:
        """Build a PointCloud2 of a structured (N,) array, laid out as its dtype; empty keeps fields."""
        fields = pointcloud2.fields_from_dtype(points.dtype)
        axes: list[FloatArray] = [points[name] for name in "xyz"]
        return self.build_message(
            "sensor_msgs/PointCloud2",
            header=header,
            height=1,
            width=len(points),
            fields=[self.build_message("sensor_msgs/PointField", **vars(field)) for field in fields],
            is_bigendian=False,
            point_step=points.itemsize,
            row_step=points.nbytes,
            data=self._encode_bytes(points),
            is_dense=all(bool(np.isfinite(axis).all()) for axis in axes),
        )

    def build_points(self, header: Message, points: FloatArray) -> Message:
        """Build a PointCloud2 with only the fields x, y and z, from (N, 3) `points`."""
        return self.build_cloud(
            header, unstructured_to_structured(points.astype("<f4"), names=["x", "y", "z"])
        )

    def build_scan(self, header: Message, scan: PlanarScan) -> Message:
        """Build a LaserScan whose beams share one time."""
        return self.build_message(
            "sensor_msgs/LaserScan",
            header=header,
            angle_min=float(scan.angle_min),
            angle_max=float(scan.angle_min + scan.angle_increment * (len(scan.ranges) - 1)),
            angle_increment=float(scan.angle_increment),
            time_increment=0.0,
            scan_time=0.0,
            range_min=float(scan.range_min),
            range_max=float(scan.range_max),
            ranges=self._create_sequence(np.ascontiguousarray(scan.ranges, np.float32)),
            intensities=self._create_sequence(np.empty(0, np.float32)),
        )

    def build_transform(self, header: Message, child: str, parent_from_child: Transform) -> Message:
        """Build a TransformStamped; the header names the parent."""
        transform = self.build_message(
            "geometry_msgs/Transform",
            translation=self._build_vector("Vector3", parent_from_child[:3, 3]),
            rotation=self._build_quaternion(parent_from_child),
        )
        return self.build_message(
            "geometry_msgs/TransformStamped", header=header, child_frame_id=child, transform=transform
        )

    def build_odometry(
        self, header: Message, child: str, world_from_child: Transform, twist: FloatArray
    ) -> Message:
        """Build an Odometry; `twist` is (6,) m/s then rad/s in the child frame."""
        pose = self.build_message(
            "geometry_msgs/Pose",
            position=self._build_vector("Point", world_from_child[:3, 3]),
            orientation=self._build_quaternion(world_from_child),
        )
        velocity = self.build_message(
            "geometry_msgs/Twist",
            linear=self._build_vector("Vector3", twist[:3]),
            angular=self._build_vector("Vector3", twist[3:]),
        )
        unknown_covariance = np.zeros(36)
        return self.build_message(
            "nav_msgs/Odometry",
            header=header,
            child_frame_id=child,
            pose=self.build_message(
                "geometry_msgs/PoseWithCovariance", pose=pose, covariance=unknown_covariance
            ),
            twist=self.build_message(
                "geometry_msgs/TwistWithCovariance", twist=velocity, covariance=unknown_covariance
            ),
        )

    def _encode_bytes(self, values: Array) -> Any:
        return self._create_sequence(np.ascontiguousarray(values).reshape(-1).view(np.uint8))

    def _build_vector(self, type_name: str, values: FloatArray) -> Message:
        return self.build_message(
            f"geometry_msgs/{type_name}", **dict(zip("xyzw", values.tolist(), strict=False))
        )

    def _build_quaternion(self, transform: Transform) -> Message:
        return self._build_vector("Quaternion", Rotation.from_matrix(transform[:3, :3]).as_quat())
