"""`FrameDensifier`: memory for a fixed LiDAR."""

import numpy as np
import pytest

from adaptive_lidar_ros import Camera, FrameDensifier, Pipeline
from adaptive_lidar_ros.datasets.street_drive import PERIOD_NS, StreetDrive
from adaptive_lidar_ros.datasets.streets import Street
from adaptive_lidar_ros.evaluation.fixed import FixedLidar
from adaptive_lidar_ros.utils.exceptions import AdaptiveLidarError

CAMERA = Camera(186.0, 186.0, 159.5, 47.5, 320, 96)
LIDAR = FixedLidar(points=200)


@pytest.fixture(scope="module")
def drive():
    return list(StreetDrive(Street(7, camera=CAMERA, speed_m_s=3, traffic="none"), 2))


@pytest.fixture
def densifier(drive, street_prior):
    """A densifier that has processed the drive's first frame."""
    densifier = FrameDensifier(Pipeline())
    densify_frame(densifier, drive[0])
    return densifier


def densify_frame(densifier, frame, offset_ns=0, has_pose=True):
    pose = frame.world_from_camera if has_pose else None
    cloud, stamp_ns = LIDAR.sample_cloud(frame), frame.stamp_ns + offset_ns
    return densifier.densify(frame.image, frame.camera, cloud, stamp_ns, world_from_camera=pose)


@pytest.mark.parametrize(("has_pose", "motion_source"), [(True, "odometry"), (False, "images")])
def test_remembered_returns_lie_on_the_current_frames_surfaces(densifier, drive, has_pose, motion_source):
    returns = densify_frame(densifier, drive[1], has_pose=has_pose).memory.returns

    remembered, history = returns[returns.age > 0], densifier.history
    truth_m = drive[1].depth_m[CAMERA.index(CAMERA.project(remembered.points))]
    assert (history.motion_source, history.remembered_frame_count) == (motion_source, 1)
    assert history.remembered_return_count == len(remembered) > 50
    assert np.median(np.abs(remembered.depth_m / truth_m - 1)) < 0.02


@pytest.mark.parametrize("offset_ns", [-2 * PERIOD_NS, -PERIOD_NS, 10 * PERIOD_NS])
def test_a_time_jump_gives_the_single_frames_depth(densifier, drive, offset_ns):
    result = densify_frame(densifier, drive[1], offset_ns, has_pose=False)

    expected = Pipeline().densify(drive[1].image, CAMERA, LIDAR.sample_cloud(drive[1]))
    np.testing.assert_array_equal(result.depth, expected.depth)
    assert densifier.history.remembered_frame_count == 0


def test_an_invalid_frame_clears_the_memory(densifier, drive):
    with pytest.raises(AdaptiveLidarError, match="image must be"):
        densifier.densify(drive[0].image[1:], CAMERA, np.ones((1, 3)), drive[0].stamp_ns + 1)

    assert not densify_frame(densifier, drive[1]).memory.returns.age.any()
