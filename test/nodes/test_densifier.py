"""A camera and a fixed LiDAR, with no planner or driver."""

import array

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import Point32
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image, LaserScan, PointCloud, PointCloud2

from adaptive_lidar_ros.messages.clouds import decode_points
from adaptive_lidar_ros.nodes.densifier import DensifierNode
from adaptive_lidar_ros.nodes.support.inputs import import_message_type
from adaptive_lidar_ros.nodes.support.motion import HAS_TF
from adaptive_lidar_ros.nodes.support.prior_message import MESSAGE_BUILDER
from adaptive_lidar_ros.obstacles import BODY_FROM_OPTICAL

from .harness import CAMERA, compute_stamp_ns, create_cloud


def start_densifier(harness, kind=PointCloud2, **parameters):
    harness.create_publisher("lidar", kind)
    harness.start_nodes([DensifierNode], outputs=["depth/image"], **parameters).create_subscription(
        "depth/measured", PointCloud2
    )
    harness.nodes["densifier"].transforms.add("lidar", "camera", BODY_FROM_OPTICAL)
    return harness


def create_beam_cloud(stamp, depth_m, first_row=4):
    points = CAMERA.unproject(CAMERA.pixels()[first_row::12, 4::8], depth_m) @ BODY_FROM_OPTICAL[:3, :3].T
    return create_cloud(MESSAGE_BUILDER.build_header(stamp, "lidar"), points)


@pytest.mark.parametrize(("earlier_ms", "expected_m"), [(40, 19.4), (10, 19.85)])
def test_a_cloud_is_moved_to_the_images_time(harness, earlier_ms, expected_m):
    start_densifier(harness)
    harness.publish_odometry(compute_stamp_ns(0), 0.0)
    harness.publish_odometry(compute_stamp_ns(1), 1.5)

    depth = harness.process_frame(
        compute_stamp_ns(1),
        truth=None,
        lidar=create_beam_cloud(compute_stamp_ns(1) - earlier_ms * 1_000_000, 20.0),
    )

    assert harness.get_stamps() == [compute_stamp_ns(1)]
    assert decode_points(harness.wait_for_message("depth/measured"))[:, 2] == pytest.approx(
        expected_m, abs=1e-3
    )
    assert np.median(depth) == pytest.approx(expected_m, rel=1e-2)


@pytest.mark.parametrize("frame_id", ["odom", "camera"], ids=["world frame", "raw sweep"])
def test_points_are_moved_by_the_poses_of_their_own_times(harness, frame_id):
    start_densifier(harness, fast=True)
    harness.publish_odometry(compute_stamp_ns(0), 100.0)
    harness.publish_odometry(compute_stamp_ns(1), 101.5)
    rows = np.zeros(20, [(name, "<f4") for name in ("x", "y", "z", "time")])
    rows["x"], rows["time"] = np.linspace(-5, 5, 20), np.linspace(-0.06, 0.04, 20)
    rows["z"] = 121.5 if frame_id == "odom" else 20.6 - 15 * rows["time"]
    header = MESSAGE_BUILDER.build_header(compute_stamp_ns(1) - 40_000_000, frame_id)

    harness.process_frame(compute_stamp_ns(1), truth=None, lidar=MESSAGE_BUILDER.build_cloud(header, rows))

    points = decode_points(harness.wait_for_message("depth/measured"))
    assert len(points) > 10 and points[:, 2] == pytest.approx(20, abs=1e-3)


@pytest.mark.parametrize("motion_source", ["odometry", "images"])
def test_returns_are_remembered_except_across_a_time_jump_or_with_memory_off(harness, motion_source):
    start_densifier(harness)
    diagnostics = harness.nodes["densifier"].diagnostics.values

    def process_scan(frame, first_row):
        stamp_ns = compute_stamp_ns(frame)
        if motion_source == "odometry":
            harness.publish_odometry(stamp_ns)
        harness.process_frame(stamp_ns, truth=None, lidar=create_beam_cloud(stamp_ns, 10.0, first_row))
        return diagnostics["motion"], int(diagnostics["remembered"]) > 0

    assert process_scan(0, first_row=2) == ("none", False)
    assert process_scan(1, first_row=3) == (motion_source, True)
    assert process_scan(-5, first_row=2) == ("none", False)
    assert harness.set_parameters("densifier", memory=False).successful
    assert process_scan(-4, first_row=3) == ("none", False)
    assert diagnostics["remembered_frames"] == "1"


def test_cloud_on_its_own_clock_is_paired_by_arrival(harness, capfd):
    start_densifier(harness).create_publisher("image", Image)
    harness.wait_until(lambda: harness.probe.count_subscribers(f"{harness.namespace}/image"))
    harness.publish_frame(compute_stamp_ns(0), truth=None, image=None)

    depth = harness.process_frame(
        compute_stamp_ns(0), truth=None, lidar=create_beam_cloud(compute_stamp_ns(370), 10.0)
    )

    assert np.median(depth) == pytest.approx(10, rel=0.01)
    assert harness.get_stamps() == [compute_stamp_ns(0)]
    assert "paired by time of arrival" in capfd.readouterr().err


def test_point_list_cloud_is_accepted_as_lidar_input(harness):
    cloud = create_beam_cloud(compute_stamp_ns(0), 10.0)
    points = [Point32(x=x, y=y, z=z) for x, y, z in decode_points(cloud).tolist()]
    start_densifier(harness, PointCloud)

    harness.process_frame(
        compute_stamp_ns(0), truth=None, lidar=PointCloud(header=cloud.header, points=points)
    )

    assert decode_points(harness.wait_for_message("depth/measured"))[:, 2] == pytest.approx(10, abs=1e-3)


def test_right_image_in_the_left_cameras_frame_gets_its_own_frame(harness):
    header = MESSAGE_BUILDER.build_header(compute_stamp_ns(0), "camera")
    info = MESSAGE_BUILDER.build_camera_info(header, CAMERA)
    info.p[3] = -0.5 * CAMERA.fx
    cloud = create_cloud(MESSAGE_BUILDER.build_header(compute_stamp_ns(0), "lidar"), np.array([10.0, 0, 0]))

    start_densifier(harness).process_frame(compute_stamp_ns(0), truth=None, camera_info=info, lidar=cloud)

    measured = harness.wait_for_message("depth/measured")
    assert measured.header.frame_id == "camera_right"
    assert decode_points(measured)[0] == pytest.approx([-0.5, 0, 10], abs=0.04)
    if HAS_TF:
        qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        tf_messages = harness.received_messages["/tf_static"]
        message_type = import_message_type("tf2_msgs/msg/TFMessage")
        harness.probe.create_subscription(message_type, "/tf_static", tf_messages.append, qos)
        (edge,) = harness.wait_for_message("/tf_static").transforms
        assert (edge.child_frame_id, edge.transform.translation.x) == ("camera_right", 0.5)


def test_laser_scan_is_accepted_as_lidar_input(harness):
    angles = np.linspace(-0.4, 0.4, 41)
    scan = LaserScan(
        header=MESSAGE_BUILDER.build_header(compute_stamp_ns(0), "lidar"),
        angle_min=-0.4,
        angle_increment=0.02,
        range_max=30.0,
    )
    scan.ranges = array.array("f", 6 / np.cos(angles))

    start_densifier(harness, LaserScan).process_frame(compute_stamp_ns(0), truth=None, lidar=scan)

    assert decode_points(harness.wait_for_message("depth/measured"))[:, 2] == pytest.approx(
        np.full(41, 6.0), abs=1e-3
    )


def test_cloud_without_valid_points_gives_prior_depth_and_an_error_status(harness):
    start_densifier(harness)
    cases = {"empty": np.empty((0, 3)), "NaN": np.full((5, 3), np.nan), "inside the image": -np.ones((5, 3))}
    for frame, (cause, points) in enumerate(cases.items()):
        depth = harness.process_frame(
            compute_stamp_ns(frame),
            truth=None,
            lidar=create_cloud(MESSAGE_BUILDER.build_header(compute_stamp_ns(frame), "lidar"), points),
        )

        assert (depth > 0).all()
        assert harness.wait_for_message("depth/measured", frame + 1).width == 0
        assert harness.wait_for_status("densifier", cause).level == DiagnosticStatus.ERROR


def test_returns_that_disagree_with_the_image_are_a_warning(harness):
    scattered = np.random.default_rng(0).uniform(2, 60, (8, 20))

    start_densifier(harness).process_frame(
        compute_stamp_ns(0), truth=None, lidar=create_beam_cloud(compute_stamp_ns(0), scattered)
    )

    assert harness.wait_for_status("densifier", "disagree").level == DiagnosticStatus.WARN


def test_diagnosis_is_logged_only_when_it_repeats(harness, capfd):
    scattered = np.random.default_rng(0).uniform(2, 60, (8, 20))
    start_densifier(harness)
    for frame, depth_m in enumerate([np.full((8, 20), 10.0), scattered]):
        harness.process_frame(
            compute_stamp_ns(frame), truth=None, lidar=create_beam_cloud(compute_stamp_ns(frame), depth_m)
        )
    assert "disagree" not in capfd.readouterr().err

    harness.process_frame(
        compute_stamp_ns(2), truth=None, lidar=create_beam_cloud(compute_stamp_ns(2), scattered)
    )

    assert "disagree" in capfd.readouterr().err


def test_deeplidars_normals_confidence_and_attention_are_topics(harness):
    start_densifier(harness, completer="deeplidar")
    for name in ("normals", "confidence", "attention"):
        harness.create_subscription(f"depth/{name}", Image)

    harness.process_frame(compute_stamp_ns(0), truth=None, lidar=create_beam_cloud(compute_stamp_ns(0), 10.0))

    assert harness.wait_for_message("depth/normals").encoding == "32FC3"
    normals = np.frombuffer(harness.wait_for_message("depth/normals").data, np.float32).reshape(96, 160, 3)
    assert np.median(np.linalg.norm(normals, axis=2)) == pytest.approx(1, abs=0.05)
    for name in ("confidence", "attention"):
        fractions = np.frombuffer(harness.wait_for_message(f"depth/{name}").data, np.float32).reshape(96, 160)
        assert ((fractions >= 0) & (fractions <= 1)).all()
