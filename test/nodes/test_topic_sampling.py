"""`doctor` on a live graph, in a process and a DDS domain of its own."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")


def test_doctor_reads_a_best_effort_camera_and_a_camera_info_sent_once(context, tmp_path):
    from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
    from sensor_msgs.msg import CameraInfo, Image, LaserScan, PointCloud2

    from .harness import CAMERA, MESSAGE_BUILDER, create_cloud, create_image, create_wall_depth

    domain = int(os.environ["ROS_DOMAIN_ID"]) - 41  # below those of the other tests
    own = rclpy.Context()
    own.init(args=[], domain_id=domain)
    node = rclpy.create_node("sensors", context=own)
    image = node.create_publisher(Image, "/front/image_rect", qos_profile_sensor_data)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    info = node.create_publisher(CameraInfo, "/front/camera_info", latched)
    cloud = node.create_publisher(PointCloud2, "/roof/points", 5)
    node.create_publisher(LaserScan, "/silent", 5)
    info.publish(MESSAGE_BUILDER.camera_info(MESSAGE_BUILDER.header(1, "camera"), CAMERA))
    points = CAMERA.unproject(CAMERA.pixels(), create_wall_depth(5))[::8, ::8]
    (tmp_path / "mount.yaml").write_text(f"camera_from_lidar: {np.eye(4).tolist()}")

    command = [sys.executable, "-m", "adaptive_lidar_ros.cli.main", "doctor", "--calibration", "mount.yaml"]
    environment = os.environ | {"ROS_DOMAIN_ID": str(domain)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as doctor:
        deadline = time.monotonic() + 60
        while doctor.poll() is None and time.monotonic() < deadline:
            image.publish(
                MESSAGE_BUILDER.image(
                    MESSAGE_BUILDER.header(time.time_ns(), "camera"), create_image(), "rgb8"
                )
            )
            cloud.publish(create_cloud(MESSAGE_BUILDER.header(time.time_ns(), "roof"), points))
            time.sleep(0.1)
        doctor.kill()
        output = doctor.stdout.read()
    node.destroy_node()
    own.shutdown()

    assert doctor.returncode == 0, output
    for words in (
        "240 of 240 points",
        "/silent has a publisher",
        "image_topic:=/front/image_rect",
        "model:=indoor",
    ):
        assert words in output
    assert (tmp_path / "doctor.png").is_file()
