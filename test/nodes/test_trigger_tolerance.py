"""`trigger_tolerance_ms` on live topics, at 30 m/s with the cloud stamped 10 ms before the image."""

from dataclasses import replace

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from sensor_msgs.msg import PointCloud2

from adaptive_lidar_ros.messages.clouds import decode_points
from adaptive_lidar_ros.nodes.densifier import DensifierNode
from adaptive_lidar_ros.nodes.sim_driver import SimDriverNode
from adaptive_lidar_ros.nodes.support.prior_message import MESSAGE_BUILDER

from .harness import CAMERA, compute_stamp_ns, create_cloud

KITTI_CROP_CAMERA = replace(CAMERA, fx=721.5377, fy=721.5377)
parametrize_sensors = pytest.mark.parametrize(
    ("camera", "parameters", "expected_m"),
    [
        pytest.param(CAMERA, {}, 19.7, id="other sensor"),
        pytest.param(CAMERA, {"trigger_tolerance_ms": "12"}, 20, id="other sensor, launch argument"),
        pytest.param(KITTI_CROP_CAMERA, {}, 20, id="KITTI"),
        pytest.param(KITTI_CROP_CAMERA, {"trigger_tolerance_ms": 0}, 19.7, id="KITTI, tolerance 0"),
    ],
)


def publish_motion_and_create_cloud(harness, camera):
    """Return a wall at 20 m, stamped 10 ms before frame 1."""
    harness.publish_odometry(compute_stamp_ns(0), 0.0)
    harness.publish_odometry(compute_stamp_ns(1), 3.0)
    header = MESSAGE_BUILDER.header(compute_stamp_ns(1) - 10_000_000, "camera")
    return create_cloud(header, camera.unproject(camera.pixels(), 20.0))


@parametrize_sensors
def test_densifier_moves_cloud_unless_within_tolerance(harness, camera, parameters, expected_m):
    harness.create_publisher("lidar", PointCloud2)
    harness.start_nodes([DensifierNode], outputs=["depth/image"], **parameters)
    harness.create_subscription("depth/measured", PointCloud2)
    cloud = publish_motion_and_create_cloud(harness, camera)

    harness.process_frame(compute_stamp_ns(1), camera=camera, truth=None, lidar=cloud)

    points = decode_points(harness.wait_for_message("depth/measured"))
    assert points[:, 2].mean() == pytest.approx(expected_m, abs=1e-3)


@parametrize_sensors
def test_driver_moves_truth_unless_within_tolerance(harness, camera, parameters, expected_m):
    harness.start_nodes(truth=PointCloud2, **parameters)
    cloud = publish_motion_and_create_cloud(harness, camera)

    harness.publish_frame(compute_stamp_ns(1), camera=camera, truth=cloud)

    assert harness.wait_for_scan("returns").vectors[:, 2] == pytest.approx(expected_m, abs=1e-3)


@pytest.mark.parametrize("value", [-1, "kitti"])
def test_invalid_tolerance_is_rejected_with_the_valid_values(harness, value):
    harness.start_nodes([SimDriverNode], outputs=[])

    result = harness.set_parameters("sim_driver", trigger_tolerance_ms=value)

    assert result.reason == f"trigger_tolerance_ms must be auto or a number from 0 to 1000, not {value!r}"
