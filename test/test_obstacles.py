"""Ground removal, the planar scan and thinning, on scenes whose depth is exact."""

from dataclasses import replace

import numpy as np
import pytest
from exact_scene import CAMERA, create_scene
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from adaptive_lidar_ros import Floor
from adaptive_lidar_ros.core.returns import Returns
from adaptive_lidar_ros.geometry.poses import transform_points
from adaptive_lidar_ros.messages.scans import convert_scan_to_points
from adaptive_lidar_ros.obstacles import find_obstacles, thinned
from adaptive_lidar_ros.utils.exceptions import AdaptiveLidarError


def get_range_at_bearing(planar_scan, degrees):
    return planar_scan.ranges[
        round((np.radians(degrees) - planar_scan.angle_min) / planar_scan.angle_increment)
    ]


@pytest.mark.parametrize(
    "view",
    [{}, {"pitch_deg": 12}, {"roll_deg": 10}, {"height_m": 0.6}, {"height_m": 3, "pitch_deg": 8}]
    + [{"slope": slope} for slope in (0.12, -0.06)],
    ids=str,
)
def test_debris_is_kept_and_ground_is_removed(view):
    result, pose = create_scene([(13, 1, 0.4, 0.3), (20, -4, 2, 1.5)], **view)
    x, y, _ = transform_points(pose, find_obstacles(result, stride=2).cloud.points).T
    debris, car = (abs(x - 13) < 0.01) & (abs(y - 1) < 0.21), (abs(x - 20) < 0.01) & (abs(y + 4) < 1.01)
    assert debris.any()
    assert car.any()
    assert (debris | car)[x < 40].all()


def test_the_vehicles_body_below_the_lowest_return_is_not_the_ground():
    result, _ = create_scene()
    result.depth[150:] *= 0.8
    hits = CAMERA.unproject(np.array([[310.0, 145.0]]), result.depth[145, 310])
    misses = np.array([[100.0, 160], [300, 170], [500, 180]])
    memory = replace(result.memory, returns=Returns.from_points(hits))
    assert replace(result, memory=memory).ground.camera_height_m == pytest.approx(0.8 * 1.65, rel=0.02)
    ground = replace(result, memory=replace(memory, missed_pixels=misses)).ground
    assert ground.camera_height_m == pytest.approx(1.65, rel=0.02)


def test_a_table_top_is_not_the_floor():
    result, pose = create_scene(height_m=1.2, pitch_deg=25)
    result.depth[90:, 100:520] *= 0.4
    heights = transform_points(pose, find_obstacles(result).cloud.points)[:, 2]
    assert len(heights) > 2000
    assert heights == pytest.approx(0.72, abs=0.01)


@pytest.mark.parametrize("ahead_m", [7, 20, 45])
def test_a_lone_return_above_the_ground_is_kept(ahead_m):
    result, pose = create_scene()
    point = transform_points(np.linalg.inv(pose), np.array([[ahead_m, 0.5, 0.3]]))
    pixel = CAMERA.index(CAMERA.project(point))
    result.depth[pixel], result.measured[pixel] = point[0, 2], True
    cloud = find_obstacles(result).cloud
    assert cloud.points[cloud.measured, 2] == pytest.approx([ahead_m])


def test_with_no_ground_in_view_all_is_an_obstacle():
    result, _ = create_scene([(2, 0, 50, 50)])
    obstacles = find_obstacles(result)
    assert len(obstacles.cloud.points) == len(result.cloud(4).points)
    assert get_range_at_bearing(obstacles.scan(), 0) == pytest.approx(
        2 / 1.01, abs=0.001
    )  # one stddev nearer


def test_scan_marks_only_observed_bearings_free():
    result, pose = create_scene([(15, 0, 2, 1.5), (15, 5.5, 2, 1.5), (15, -5.5, 2, 1.5)])
    result.stddev[150:160, 160:200] = 9  # on the road before the left box
    result.stddev[150:160, 90:115] = 9  # on the open road
    result.stddev[:, 425:460] += 9  # the right box itself
    result.depth[:120, 540:] = result.stddev[:120, 540:] = np.inf  # the road ends at 22 m
    planar_scan = find_obstacles(result, stride=2).scan(pose)
    assert get_range_at_bearing(planar_scan, 0) == pytest.approx(15 / 1.01, abs=0.01)
    assert get_range_at_bearing(planar_scan, 10) == np.inf
    assert get_range_at_bearing(planar_scan, 20) == pytest.approx(15.8, abs=0.1)
    assert get_range_at_bearing(planar_scan, -20) == pytest.approx(
        15, abs=0.1
    )  # at 16 m, less the largest margin
    assert np.isnan([get_range_at_bearing(planar_scan, degrees) for degrees in (30, -37)]).all()


@given(
    seed=st.integers(0, 999),
    stride=st.sampled_from([1, 4, 9]),
    increment_deg=st.sampled_from([0.1, 0.5, 3]),
    relative_stddev=st.sampled_from([0.01, 0.2, 3]),
    yaw_deg=st.floats(-180, 180),
)
def test_no_bin_is_beyond_or_unknown_over_a_measured_obstacle(
    seed, stride, increment_deg, relative_stddev, yaw_deg
):
    random = np.random.default_rng(seed)
    result, pose = create_scene([(random.uniform(5, 40), random.uniform(-5, 5), 2, 1.5)])
    result.stddev[:] = result.depth * relative_stddev * random.uniform(0.2, 1, result.depth.shape)
    ahead_m = random.uniform(2, 22, 30)
    targets = np.column_stack(
        [ahead_m, ahead_m * random.uniform(-0.8, 0.8, 30), random.uniform(0.3, 1.9, 30)]
    )
    points = transform_points(np.linalg.inv(pose), targets)
    in_image = CAMERA.contains(CAMERA.project(points)) & (random.random(30) < 0.8)
    pixels = CAMERA.index(CAMERA.project(points[in_image]))
    result.depth[pixels], result.stddev[pixels], result.measured[pixels] = points[in_image, 2], 0.02, True
    result = replace(result, memory=replace(result.memory, hidden_points=points[~in_image]))

    pose[:3] = Rotation.from_euler("z", yaw_deg, degrees=True).as_matrix() @ pose[:3]
    planar_scan = find_obstacles(result, stride).scan(pose, increment_deg)
    x, y, _ = transform_points(
        pose, np.vstack([result.cloud_of(result.measured).points, points[~in_image]])
    ).T
    bearings = (np.arctan2(y, x) - planar_scan.angle_min + planar_scan.angle_increment) % (2 * np.pi)
    assert len(x) >= 29
    assert (
        planar_scan.ranges[np.rint(bearings / planar_scan.angle_increment).astype(int) - 1]
        <= np.hypot(x, y) + 1e-4
    ).all()


@pytest.mark.parametrize("relative_stddev", [0.15, 0.6])
def test_an_uncertain_obstacle_is_in_both_clouds_at_its_likeliest_depth(relative_stddev):
    result, _ = create_scene([(8, 0, 0.6, 1.7)])
    box = np.isclose(result.depth, 8)
    result.stddev[box] = 8 * relative_stddev
    for cloud in (find_obstacles(result).cloud, result.cloud(4)):
        on_box = np.isclose(cloud.points[:, 2], 8)
        assert on_box.sum() > 0.6 * box[::4, ::4].sum()  # The lowest part is as likely ground.
        assert cloud.stddev[on_box] == pytest.approx(8 * relative_stddev)


def test_the_uncertain_ramp_between_an_obstacle_and_its_background_is_no_obstacle():
    result, _ = create_scene([(8, 0, 1, 1.7), (12, 0, 30, 3)])
    result.depth[95:135, 333:357] = np.linspace(8, 12, 24)
    result.stddev[95:135, 333:357] = 2
    depth_m = find_obstacles(result).cloud.points[:, 2]
    assert depth_m.min() == pytest.approx(8)
    assert not ((depth_m > 8.5) & (depth_m < 11.9)).any()


@pytest.mark.parametrize(
    ("height_m", "edge_m", "drop_m"),
    [(1.65, 10, 1.2), (1.65, 10, 0.4), (1.65, 25, 1.2), (1.65, 10, np.inf), (0.5, 3.5, 0.35)],
)
def test_the_scan_ends_at_a_drop_whose_edge_is_in_the_cloud(height_m, edge_m, drop_m):
    result, pose = create_scene(height_m=height_m)
    beyond = result.depth > edge_m
    result.depth[beyond] *= 1 + drop_m / height_m
    result.stddev[:] = result.depth / 100
    obstacles = find_obstacles(result)
    ranges_m = np.array([get_range_at_bearing(obstacles.scan(), degrees) for degrees in range(-9, 10)])
    assert ((ranges_m > 0.8 * edge_m) & (ranges_m < 1.02 * edge_m)).all()
    x, _, z = transform_points(pose, obstacles.cloud.points).T
    assert len(x) > 100
    assert x == pytest.approx(0.92 * edge_m, rel=0.09)
    assert z == pytest.approx(0.18, abs=0.02)


def test_a_kerb_down_is_no_drop():
    result, _ = create_scene()
    result.depth[result.depth > 10] *= 1 + 0.12 / 1.65
    assert get_range_at_bearing(find_obstacles(result).scan(), 0) == np.inf


def test_a_verge_that_rises_beside_the_road_is_ground_and_a_pallet_is_not():
    result, pose = create_scene()
    x, y, _ = np.moveaxis(CAMERA.unproject(CAMERA.pixels()), 2, 0)
    with np.errstate(divide="ignore"):
        verge_m = np.where(y + 0.12 * x > 0, (1.65 + 0.12 * 1.5) / (y + 0.12 * x), np.inf)  # from 1.5 m right
    result.depth[:] = np.minimum(result.depth, verge_m)
    result.depth[160:, 60:200] *= 1 - 0.3 / 1.65
    x, y, _ = transform_points(pose, find_obstacles(result).cloud.points).T
    assert (y[x < 30] > 0).all()
    assert np.count_nonzero(x < 30) > 200


def test_a_blurred_guard_rail_along_the_line_of_sight_is_no_slope():
    result, pose = create_scene()
    x, y, _ = np.moveaxis(CAMERA.unproject(CAMERA.pixels()), 2, 0)
    with np.errstate(divide="ignore"):  # The surface rises by 0.6 m between 2 m and 3.5 m to the right.
        ramp_m, top_m = (1.65 + 0.4 * 2) / (y + 0.4 * x), 1.05 / y
    raised_m = np.where((x > 0) & (y > 0), np.maximum(ramp_m, top_m), np.inf)
    result.depth[:] = np.minimum(result.depth, raised_m)
    ahead_m, left_m, _ = transform_points(pose, find_obstacles(result).cloud.points).T
    assert left_m[ahead_m < 30].max() < -2
    assert set(range(6, 25, 2)) <= set(np.rint(ahead_m[left_m > -3.6]))


def test_unreliable_frame_marks_no_bearing_free():
    result, _ = create_scene()
    assert (find_obstacles(result).scan().ranges[1:-1] == np.inf).all()
    assert np.isnan(find_obstacles(replace(result, diagnosis="no returns")).scan().ranges).all()


def test_a_rear_cameras_scan_does_not_wrap():
    result, pose = create_scene([(10, 1, 1, 1)])
    planar_scan = find_obstacles(result).scan(np.diag([-1.0, -1, 1, 1]) @ pose)
    assert len(planar_scan.ranges) * np.degrees(planar_scan.angle_increment) == pytest.approx(82, abs=1.5)
    assert np.nanmean(convert_scan_to_points(planar_scan), axis=0) == pytest.approx([-10, -1, 0], abs=0.1)


def test_sky_alone_is_unknown():
    result, _ = create_scene()
    result.depth[:] = result.stddev[:] = np.inf
    assert np.isnan(find_obstacles(result).scan().ranges).all()


def attach_floor(result, floor):
    return replace(result, memory=replace(result.memory, floor=floor))


def test_a_known_floor_is_the_ground_where_none_is_in_view():
    result, pose = create_scene([(2, 0, 50, 50)], pitch_deg=10)
    obstacles = find_obstacles(attach_floor(result, Floor.from_pose(pose)))
    assert obstacles.heights_m == pytest.approx(
        transform_points(pose, obstacles.cloud.points)[:, 2], abs=1e-3
    )
    assert attach_floor(result, Floor.from_height(1.65)).ground is None


@pytest.mark.parametrize("is_tilt_known", [True, False])
def test_a_table_that_fills_the_view_is_an_obstacle_on_a_known_floor(is_tilt_known):
    result, pose = create_scene(height_m=0.5, pitch_deg=35)
    assert not len(find_obstacles(result).cloud.points)
    pose[2, 3] = 1.2
    floor = Floor.from_pose(pose) if is_tilt_known else Floor.from_height(1.2)
    heights_m = find_obstacles(attach_floor(result, floor)).heights_m
    assert len(heights_m) > 0.9 * result.depth[::4, ::4].size
    assert heights_m == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("error", [{}, {"pitch_deg": 3}, {"pitch_deg": -3}, {"height_m": 1.75}], ids=str)
@pytest.mark.parametrize("slope", [0, 0.12, -0.06])
def test_the_ground_in_view_corrects_a_wrong_floor(error, slope):
    result, pose = create_scene([(13, 1, 0.4, 0.3)], slope=slope)
    result = attach_floor(result, Floor.from_pose(create_scene(**error)[1]))
    ahead_m = transform_points(pose, find_obstacles(result, stride=2).cloud.points)[:, 0]
    assert set(ahead_m[ahead_m < 40].round(1)) == {13}


def test_bad_arguments_are_named():
    result, _ = create_scene()
    with pytest.raises(AdaptiveLidarError, match="z axis points up"):
        find_obstacles(result).scan(np.eye(4))
    with pytest.raises(AdaptiveLidarError, match="increment_deg"):
        find_obstacles(result).scan(increment_deg=0)
    with pytest.raises(AdaptiveLidarError, match="up must"):
        find_obstacles(result, up=(0, 0, 0))
    with pytest.raises(AdaptiveLidarError, match="voxel_m"):
        thinned(result.cloud(8), voxel_m=-1)


def test_thinning_keeps_one_point_a_voxel_and_prefers_the_measured():
    result, _ = create_scene([(8, 0, 3, 2)])
    result.measured[120, 301] = True
    full_cloud = result.cloud(2)
    cloud = thinned(full_cloud, 0.5, max_range_m=20)
    in_range = full_cloud.points[np.linalg.norm(full_cloud.points, axis=1) <= 20]
    assert len(cloud.points) == len(np.unique(np.floor(in_range / 0.5), axis=0))
    assert cloud.measured.sum() == 1
