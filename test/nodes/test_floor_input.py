"""The planner's and the densifier's floor: from TF, or from `camera_height_m`."""

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import UInt8MultiArray

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.nodes.support.prior_message import PriorMessage
from adaptive_lidar_ros.obstacles import BODY_FROM_OPTICAL

from .harness import compute_stamp_ns
from .test_densifier import create_beam_cloud, start_densifier


def add_camera_mount(node, height_m):
    footprint_from_optical = BODY_FROM_OPTICAL.copy()
    footprint_from_optical[2, 3] = height_m
    node.transforms.add("base_footprint", "camera", footprint_from_optical)


def test_the_planners_floor_reaches_completion_and_follows_the_parameters(harness):
    harness.start_nodes().create_subscription("prior", UInt8MultiArray)
    add_camera_mount(harness.nodes["planner"], 0.8)
    cases = [
        ({}, 0.8, "TF base_footprint, 0.80 m"),
        ({"camera_height_m": 1.2}, 1.2, "camera_height_m, 1.20 m"),
        ({"camera_height_m": 0.0, "floor_frame": ""}, None, "none"),
    ]
    for frame, (parameters, expected_height_m, expected_diagnostic) in enumerate(cases):
        assert harness.set_parameters("planner", **parameters).successful
        harness.process_frame(compute_stamp_ns(frame))

        floor = PriorMessage.decode(harness.wait_for_message("prior", frame + 1)).plan.floor
        assert (floor and floor.camera_height_m) == expected_height_m
        assert harness.nodes["planner"].diagnostics.values["floor"] == expected_diagnostic


def test_the_densifier_warns_of_a_camera_below_the_floor_until_tf_is_corrected(harness, monkeypatch):
    floors, densify = [], Pipeline.densify

    def record_floor(*arguments, floor, **keywords):
        floors.append(floor)
        return densify(*arguments, floor=floor, **keywords)

    monkeypatch.setattr(Pipeline, "densify", record_floor)
    densifier = start_densifier(harness).nodes["densifier"]

    def process_scan(frame, height_m):
        add_camera_mount(densifier, height_m)
        densifier.transforms.add("camera", "lidar", BODY_FROM_OPTICAL.T)
        stamp_ns = compute_stamp_ns(frame)
        harness.process_frame(stamp_ns, truth=None, lidar=create_beam_cloud(stamp_ns, 10.0))
        return densifier.diagnostics.values["floor"]

    assert process_scan(0, height_m=-0.3) == "none"
    status = harness.wait_for_status("densifier", "floor is not used", "z = -0.30 m", "camera_height_m")
    assert status.level == DiagnosticStatus.WARN
    assert process_scan(1, height_m=3.0) == "TF base_footprint, 3.00 m"
    assert [floor and floor.camera_height_m for floor in floors] == [None, 3.0]
