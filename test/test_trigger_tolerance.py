"""`trigger_tolerance_ms` in bags and drives: only KITTI's clouds stay unmoved by default."""

from dataclasses import replace

import numpy as np
import pytest
from sample_data import BUILDER, CAMERA, MS, write_drive

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.datasets.bags.convert import iter_kitti_entries, write_bag
from adaptive_lidar_ros.datasets.bags.topics import BagOptions
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.geometry.poses import transform_points
from adaptive_lidar_ros.geometry.transform_buffer import create_transform
from adaptive_lidar_ros.utils.exceptions import ConfigurationError

KITTI_CAMERA = Camera(721.5377, 721.5377, 609.5593, 172.854, 1242, 375)
SPEED_M_PER_S, RANGE_M = 30, 20


def read_point_depth_m(
    path, camera=CAMERA, frame_ids=("camera", "lidar"), offset_ms=-10, tolerance_ms=None, namespace=""
):
    """Write a bag whose cloud, stamped `offset_ms` after the image, has a point at RANGE_M. Return its z."""
    camera_frame, lidar_frame = frame_ids
    header, cloud_ns = BUILDER.build_header(1000 * MS, camera_frame), (1000 + offset_ms) * MS
    mount = BUILDER.build_transform(header, lidar_frame, np.eye(4))
    image = np.zeros((camera.height, camera.width, 3), np.uint8)
    cloud = BUILDER.build_points(BUILDER.build_header(cloud_ns, lidar_frame), np.array([[0.0, 0, RANGE_M]]))
    entries = [
        ("/tf_static", 900 * MS, BUILDER.build_message("tf2_msgs/TFMessage", transforms=[mount])),
        (f"{namespace}/camera/image_raw", 1000 * MS, BUILDER.build_image(header, image, "rgb8")),
        (f"{namespace}/camera/camera_info", 1000 * MS, BUILDER.build_camera_info(header, camera)),
        (f"{namespace}/velo/pointcloud", cloud_ns, cloud),
    ]
    for time_ms in (900, 1100):
        pose = create_transform([0, 0, SPEED_M_PER_S * time_ms / 1000], [0, 0, 0, 1])
        odometry = BUILDER.build_odometry(
            BUILDER.build_header(time_ms * MS, "odom"), camera_frame, pose, np.zeros(6)
        )
        entries.append(("/odom", time_ms * MS, odometry))
    write_bag(path, entries)
    (frame,) = open_source(path, bag=BagOptions(trigger_tolerance_ms=tolerance_ms))
    return frame.points[0, 2]


KITTI2BAG_FRAME_IDS = ("camera_color_left", "velo_link")
BAG_CASES = {
    "other sensor": ({}, 19.7),
    "other sensor, later cloud": ({"offset_ms": 10}, 20.3),
    "other sensor, 1 ms": ({"offset_ms": -1}, 19.97),
    "other sensor on KITTI's topics": ({"namespace": "/kitti"}, 19.7),
    "other sensor of KITTI's image size": ({"camera": replace(KITTI_CAMERA, fx=715.0, fy=715.0)}, 19.7),
    "other sensor in velo_link": ({"frame_ids": ("camera", "velo_link")}, 19.7),
    "other sensor, tolerance set": ({"tolerance_ms": 10}, 20),
    "kitti2bag": ({"camera": KITTI_CAMERA, "frame_ids": KITTI2BAG_FRAME_IDS}, 20),
    "kitti2bag, resized": ({"camera": KITTI_CAMERA.resized(621, 188), "frame_ids": KITTI2BAG_FRAME_IDS}, 20),
    "kitti_to_ros2bag": ({"camera": KITTI_CAMERA, "frame_ids": ("cam2_link", "velodyne")}, 20),
    "KITTI, offset over the tolerance": ({"camera": KITTI_CAMERA, "offset_ms": -20}, 19.4),
    "KITTI, tolerance 0": ({"camera": KITTI_CAMERA, "tolerance_ms": 0}, 19.7),
}


@pytest.mark.parametrize(("arguments", "expected_m"), BAG_CASES.values(), ids=BAG_CASES)
def test_bag_cloud_is_moved_unless_within_tolerance(tmp_path, arguments, expected_m):
    assert read_point_depth_m(tmp_path / "bag", **arguments) == pytest.approx(expected_m, abs=1e-4)


@pytest.mark.parametrize(("tolerance_ms", "expected_m"), [(None, 19.0), (0, 18.9)])
def test_drive_and_its_bag_use_the_same_tolerance(tmp_path, tolerance_ms, expected_m):
    drive_path = write_drive(tmp_path / "day")
    write_bag(tmp_path / "bag", iter_kitti_entries(open_source(drive_path)))

    for path in (drive_path, tmp_path / "bag"):
        frames = list(open_source(path, bag=BagOptions(trigger_tolerance_ms=tolerance_ms)))
        np.testing.assert_allclose(frames[1].points[:, 2], expected_m, atol=1e-3)


def test_real_kitti_scans_are_not_moved(data):
    drive = open_source(data / "kitti/raw")
    for frame, (_, lidar_scan) in zip(drive, drive.pairs, strict=True):
        expected_points = transform_points(drive.camera_from_lidar, drive.read_scan(lidar_scan)[:, :3])
        np.testing.assert_allclose(frame.points, expected_points, atol=1e-9)


@pytest.mark.parametrize("tolerance_ms", [-1, 1001, float("nan")])
def test_invalid_tolerance_is_rejected(tolerance_ms):
    with pytest.raises(ConfigurationError, match="trigger_tolerance_ms must be from 0 to 1000"):
        BagOptions(trigger_tolerance_ms=tolerance_ms)


def test_tolerance_is_rejected_for_a_source_without_stamped_clouds():
    with pytest.raises(ConfigurationError, match="trigger_tolerance_ms is for bags and KITTI drives"):
        open_source("street", bag=BagOptions(trigger_tolerance_ms=0))
