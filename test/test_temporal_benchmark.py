"""The sequences and scores of benchmarks/temporal.py, against known answers."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import temporal_sequences as sequences
import temporal_streets as streets
from sample_data import CAMERA, create_wall_depth, write_drive
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.datasets.street_drive import StreetDrive
from adaptive_lidar_ros.datasets.streets import Street

STREET_CAMERA = Camera(120, 120, 103, 29, 207, 62)


@pytest.fixture(scope="module")
def curved_sequence():
    """Nine frames at 10 m/s on a bend, without priors."""
    street = Street(0, camera=STREET_CAMERA, curvature_per_m=0.004, traffic="none")
    frame = StreetDrive(street).render_frame(0)
    poses = [street.compute_camera_pose(index / 10) for index in range(9)]
    return [sequences.EncodedFrame(replace(frame, world_from_camera=pose), None) for pose in poses]


def compute_motions(sequence):
    poses = [frame.world_from_camera for frame, _ in sequence]
    return np.array([np.linalg.inv(previous) @ current for previous, current in pairwise(poses)])


def test_scaled_odometry_changes_only_speed(curved_sequence):
    scaled = sequences.scale_odometry(curved_sequence, 1.1)
    expected = compute_motions(curved_sequence)
    expected[:, :3, 3] *= 1.1
    np.testing.assert_allclose(compute_motions(scaled), expected, atol=1e-9)
    np.testing.assert_allclose(scaled[0].frame.twist, [0, 0, 11, 0, -0.04, 0], atol=1e-9)
    assert scaled[0].frame.truth is curved_sequence[0].frame.truth


def test_odometry_jumps_affect_every_fourth_motion(curved_sequence):
    jumping = sequences.add_odometry_jumps(curved_sequence, 3, 5)
    errors = np.linalg.inv(compute_motions(curved_sequence)) @ compute_motions(jumping)
    is_jump = np.array([0, 0, 0, 1, 0, 0, 0, 1])
    np.testing.assert_allclose(np.linalg.norm(errors[:, :3, 3], axis=1), 3 * is_jump, atol=1e-9)
    angles_rad = Rotation.from_matrix(errors[:, :3, :3]).magnitude()
    np.testing.assert_allclose(np.degrees(angles_rad), 5 * is_jump, atol=1e-9)


def test_parked_frames_have_independent_noise_and_no_motion():
    image = np.full((64, 96, 3), 100, np.uint8)
    frame = Frame(name="0", image=image, camera=CAMERA, depth_m=create_wall_depth(0), twist=np.ones(6))
    first, second = sequences.iter_parked_frames(frame, 2)
    noises = np.array([first.image.ravel(), second.image.ravel()]) - 100.0
    np.testing.assert_allclose(np.cov(noises), np.eye(2) * (1 + 1 / 12), atol=0.03)  # rounding adds 1/12
    assert (second.stamp_ns - first.stamp_ns, second.twist.any()) == (10**8, False)
    np.testing.assert_array_equal(first.world_from_camera, second.world_from_camera)
    hit = second.truth.cast_rays(np.eye(4), np.array([[0.0, 0, 1]]), np.ones(1), 1)
    assert hit[0, 2] == pytest.approx(20)


def test_vacated_points_are_the_rear_of_a_leading_vehicle_three_frames_ago():
    street = Street(0, camera=STREET_CAMERA, traffic="braking", curvature_per_m=0)
    truths = streets.extract_traffic_truths(StreetDrive(street, 4))
    (vehicle,) = [user for user in truths[0].road_users if user.is_vehicle]
    assert [len(truth.vacated_points) for truth in truths[:3]] == [0, 0, 0]
    in_lane_points = truths[3].vacated_points[np.abs(truths[3].vacated_points[:, 0]) < 1.5]
    assert len(in_lane_points) > len(vehicle.body) / 2
    assert np.median(in_lane_points[:, 2]) == pytest.approx(np.median(vehicle.body[:, 2]) - 3, abs=0.3)


@pytest.mark.parametrize(
    ("detections", "expected"),
    [("11110000", (0, 0)), ("00111100", (2, 2)), ("01010010", (1, 3)), ("00001000", (4, np.nan))],
)
def test_intrusion_delays_match_manual_values(detections, expected):
    np.testing.assert_equal(streets.compute_intrusion_delays(np.array(list(detections)) == "1"), expected)


def test_map_counts_each_frame_once_per_cell():
    temporal_map = pytest.importorskip("temporal_map", reason="needs the `report` extra")
    clouds = [np.array([[0.1, 0.1], [0.15, 0.1], [-0.1, 0.5]]), np.array([[0.05, 0.19]])]
    cells, frame_counts = temporal_map.count_occupied_frames(clouds)
    assert (cells.tolist(), frame_counts.tolist()) == ([[-1, 2], [0, 0]], [1, 2])


def test_drive_command_scores_three_variants_from_the_sixth_frame(tmp_path):
    temporal = pytest.importorskip("temporal", reason="needs the `report` extra")
    outcome = CliRunner().invoke(temporal.app, ["drive", str(write_drive(tmp_path, 7))])
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in outcome.stdout.splitlines()
    )
    assert header[:3] == ["2 frames", "MAE mm", "Ratio"]
    assert [row[0] for row in rows] == ["156 rays, memory off", "156 rays, memory on", "39 rays, memory on"]
    assert rows[0][2] == "1.000"
