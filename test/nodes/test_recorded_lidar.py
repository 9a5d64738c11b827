"""The recorded LiDAR's field of view and origin through the nodes."""

from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from sensor_msgs.msg import PointCloud2

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.geometry.transform_buffer import create_transform
from adaptive_lidar_ros.nodes.densifier import DensifierNode
from adaptive_lidar_ros.nodes.planner import PlannerNode
from adaptive_lidar_ros.nodes.sim_driver import SimDriverNode
from adaptive_lidar_ros.nodes.support.prior_message import MESSAGE_BUILDER
from adaptive_lidar_ros.nodes.support.sensors import SensorPublishers
from adaptive_lidar_ros.utils.exceptions import InputError

from .harness import CAMERA, compute_stamp_ns, create_cloud, create_image, create_wall_depth

WALL_POINTS = CAMERA.unproject(CAMERA.pixels()[4::12, 4::8], 10.0).reshape(-1, 3)


@pytest.mark.parametrize(
    "stamps", [(compute_stamp_ns(0), compute_stamp_ns(1)), (0, 0)], ids=["stamped", "unstamped"]
)
def test_planner_aims_within_each_frames_truth(harness, stamps):
    harness.start_nodes(scanner="recorded")
    for count, (stamp, rows) in enumerate(zip(stamps, (slice(10, 40), slice(56, 86)), strict=True), 1):
        depth_m = create_wall_depth(0)
        depth_m[rows] = 10
        harness.process_frame(
            stamp, truth=MESSAGE_BUILDER.build_depth(MESSAGE_BUILDER.build_header(stamp, "camera"), depth_m)
        )
        pattern_rows = CAMERA.project(harness.wait_for_scan("scan_pattern", count).vectors)[:, 1]
        assert rows.start - 6 < pattern_rows.min() < pattern_rows.max() < rows.stop + 6


def test_planner_without_simulated_driver_has_the_whole_view(harness):
    harness.start_nodes([PlannerNode], outputs=["scan_pattern"], scanner="recorded").publish_frame(
        compute_stamp_ns(0), truth=None
    )
    assert np.ptp(CAMERA.project(harness.wait_for_scan("scan_pattern").vectors)[:, 1]) > CAMERA.height / 2


def test_driver_prepares_invalid_truth_only_once(harness, monkeypatch):
    build = Mock(side_effect=InputError("unusable"))
    monkeypatch.setattr(SimDriverNode, "_build_truth", build)
    harness.start_nodes([SimDriverNode], outputs=[]).create_subscription("scan_view", PointCloud2)
    header = MESSAGE_BUILDER.build_header(compute_stamp_ns(0), "camera")
    harness.publish_frame(
        compute_stamp_ns(0),
        image=None,
        camera_info=None,
        scan_camera_info=MESSAGE_BUILDER.build_camera_info(header, CAMERA),
    )
    harness.wait_until(lambda: build.called)
    for _ in range(3):
        harness.nodes["sim_driver"].process_frame()
    assert build.call_count == 1


def start_densifier(harness, monkeypatch):
    """Return a list that receives the `points` and `origin` of each `densify` call."""
    calls, densify = [], Pipeline.densify

    def record_call(pipeline, image, camera, points, origin, **keywords):
        calls.append((points, origin))
        return densify(pipeline, image, camera, points, origin=origin, **keywords)

    monkeypatch.setattr(Pipeline, "densify", record_call)
    harness.create_publisher("lidar", PointCloud2)
    harness.start_nodes([DensifierNode], outputs=["depth/image"])
    return calls


def test_densifier_takes_origin_from_tf_and_drops_zero_points(harness, monkeypatch):
    calls = start_densifier(harness, monkeypatch)
    harness.nodes["densifier"].transforms.add("camera", "lidar", create_transform([0, 0.1, 1], [0, 0, 0, 1]))
    harness.process_frame(
        compute_stamp_ns(0),
        truth=None,
        lidar=create_cloud(
            MESSAGE_BUILDER.build_header(compute_stamp_ns(0), "lidar"), np.vstack([[0, 0, 0], WALL_POINTS])
        ),
    )
    points, origin = calls[0]
    assert np.nanmin(points[:, 2]) == pytest.approx(11)
    assert origin == pytest.approx([0, 0.1, 1])


def test_players_cloud_carries_the_origin_to_the_densifier(harness, monkeypatch):
    calls = start_densifier(harness, monkeypatch)
    frame = Frame(
        name="0",
        image=create_image(),
        camera=CAMERA,
        points=WALL_POINTS,
        lidar_origin=np.array([0, 0.5, -0.25]),
    )
    sensors = SensorPublishers(Mock(create_publisher=lambda *_: Mock()), frame)
    sensors.publish(frame, compute_stamp_ns(0))
    harness.process_frame(compute_stamp_ns(0), truth=None, lidar=sensors.truth.publish.call_args.args[0])
    np.testing.assert_allclose(calls[0][0], WALL_POINTS, atol=1e-5)
    assert calls[0][1] == pytest.approx(frame.lidar_origin)
