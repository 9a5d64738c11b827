"""The recorded LiDAR's field of view, origin and (0, 0, 0) misses, without ROS."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from sample_data import BODY_FROM_CAMERA, CAMERA, CLOUD, ENCODE, bag_entries, picture, wall_m, write_drive

from adaptive_lidar_ros import Pipeline, Scanner
from adaptive_lidar_ros.datasets.bags.convert import write_bag
from adaptive_lidar_ros.datasets.frames import Frame, write_frame
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.evaluation.fixed import KITTI_LIDAR, FixedLidar
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.geometry.transform_buffer import create_transform
from adaptive_lidar_ros.messages.clouds import decode_points, get_sensor_origin
from adaptive_lidar_ros.messages.rays import RayScan, ScanHeader


def create_frame(rows, columns=slice(None)):
    depth_m = wall_m(0) * 0
    depth_m[rows, columns] = 20
    return Frame(name="frame", image=picture(0), camera=CAMERA, depth_m=depth_m)


@pytest.mark.parametrize("scanner", ["recorded", "ideal"])
def test_only_recorded_scanner_follows_each_frames_truth(scanner):
    pipeline = Pipeline(planner="grid", scanner=scanner)
    rig = SimulationRunner(pipeline, Budget(60), Conditions())
    for rows in (slice(4, 28), slice(36, 60)):
        pixels = rig.scan(create_frame(rows, slice(24, 72))).pixels
        inside = (pixels > (23, rows.start - 2)) & (pixels < (72, rows.stop + 1))
        assert inside.all() == (scanner == "recorded")
    assert pipeline.scanner == Scanner.resolve(scanner)


@pytest.mark.parametrize("rows", [slice(0, 0), slice(32, 33)], ids=["empty", "planar"])
def test_empty_or_planar_truth_sets_no_limit(rows):
    scanner = Scanner.resolve("recorded")
    assert scanner.limit_view(create_frame(rows).truth.compute_extent_deg(np.eye(4))) == scanner


def test_truth_never_widens_the_scanners_own_limits():
    scanner = Scanner.resolve("opa").limit_view(np.array([[-40.0, -20.0], [10.0, 2.0]]))
    assert (scanner.azimuth_deg, scanner.elevation_deg) == ((-25, 10), (-7.5, 2))


def test_directory_is_kitti_only_if_later_frames_are_too(tmp_path):
    camera = replace(CAMERA, fx=721.5, width=1242, height=375)
    write_frame(
        tmp_path,
        Frame(
            name="0", image=cv2.resize(picture(0), (1242, 375)), camera=camera, depth_m=np.ones((375, 1242))
        ),
    )
    assert open_source(tmp_path).scanner == "kitti"
    write_frame(tmp_path, create_frame(slice(None)))
    assert open_source(tmp_path).scanner == "recorded"


def test_zero_points_of_a_bag_are_dropped_before_the_transform(tmp_path):
    entries = bag_entries()
    for index, (topic, time_ns, message) in enumerate(entries):
        if topic == CLOUD:
            points = np.vstack([np.zeros((7, 3)), decode_points(message)])
            entries[index] = topic, time_ns, ENCODE.points(message.header, points)
    write_bag(tmp_path / "bag", entries)
    frame = next(iter(open_source(tmp_path / "bag")))
    assert np.isnan(frame.points[:7]).all() and np.isfinite(frame.points[7:]).all()
    np.testing.assert_allclose(
        FixedLidar().get_origin(frame), np.linalg.inv(BODY_FROM_CAMERA)[:3, 3], atol=1e-6
    )


def test_zero_points_of_a_kitti_drive_are_dropped_before_the_transform(tmp_path):
    drive = write_drive(tmp_path)
    np.float32([[0, 0, 0, 0], [5, 0, 0, 0]]).tofile(drive / "velodyne_points/data/0000000000.bin")
    frame = next(iter(open_source(drive)))
    np.testing.assert_allclose(frame.points, [[np.nan] * 3, [0.1, 0, 5]], atol=1e-6)
    np.testing.assert_allclose(frame.lidar_origin, [0.1, 0, 0], atol=1e-6)


def test_zero_point_in_a_drivers_returns_is_a_miss():
    scan = RayScan(ScanHeader(1, "scanner", 0, 0, True), np.array([[0.0, 0, 0], [0, 0, 5]]), np.zeros(2))
    np.testing.assert_array_equal(RayScan.decode(scan.encode(ENCODE)).vectors, [[np.nan] * 3, [0, 0, 5]])


@pytest.mark.parametrize(("frame_id", "offset_m"), [("odom", 1), ("lidar", 500)])
def test_origin_of_a_world_frame_is_not_a_sensors(frame_id, offset_m):
    cloud = ENCODE.points(ENCODE.header(1, frame_id), np.ones((1, 3)))
    assert get_sensor_origin(cloud, create_transform([offset_m, 0, 0], [0, 0, 0, 1])) is None


def test_simulated_scan_has_an_origin_and_random_points_have_none():
    frame = create_frame(slice(None))
    frame = replace(frame, scene=frame.truth)
    assert tuple(FixedLidar().get_origin(frame)) == KITTI_LIDAR.origin_m
    assert FixedLidar(points=10).get_origin(frame) is None
