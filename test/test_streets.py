import numpy as np
import pytest

from adaptive_lidar_ros.datasets.streets import TRAFFIC, Box, Street, random_street
from adaptive_lidar_ros.geometry.camera import Camera
from adaptive_lidar_ros.geometry.poses import deskew_points, transform_points
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner
from adaptive_lidar_ros.utils.exceptions import ConfigurationError

pytestmark = pytest.mark.filterwarnings("error")

CAMERA = Camera(240, 240, 206, 58, 414, 125)
TILTED = {"camera": CAMERA, "pitch_deg": -3, "yaw_deg": 6, "roll_deg": 2, "curvature_per_m": 0.004}
PIXELS = np.random.default_rng(0).integers(0, (414, 125), (2000, 2))
LONG_RANGE = {"max_range_m": 5000}


def compute_match_fraction(hits, depth_m):
    """Return the fraction of `hits` at PIXELS that match `depth_m`; a miss matches sky."""
    expected_m = depth_m[PIXELS[:, 1], PIXELS[:, 0]]
    return np.isclose(np.nan_to_num(hits[:, 2], nan=np.inf), expected_m, rtol=1e-3).mean()


def test_seed_determines_the_render():
    first, repeated, other = (Street(seed, camera=CAMERA).render(0.5) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.image, repeated.image)
    np.testing.assert_array_equal(first.depth, repeated.depth)
    assert (first.depth != other.depth).mean() > 0.3


@pytest.mark.parametrize("seed", range(4))
def test_random_street_renders_a_valid_frame(seed):
    frame = random_street(seed).render()
    sky = np.isinf(frame.depth)
    assert (frame.image.shape, frame.image.dtype) == ((375, 1242, 3), np.uint8)
    assert frame.depth.dtype == frame.normals.dtype == np.float32
    assert frame.camera != random_street(seed + 1).camera
    assert (frame.depth > 0).all() and frame.image.std() > 15
    np.testing.assert_allclose(np.linalg.norm(frame.normals, axis=-1), ~sky, atol=1e-4)


def test_road_and_box_match_analytic_geometry():
    street = Street(0, height_m=2, traffic="none", curvature_per_m=0, boxes=[Box(15)], sky="overcast")
    frame, camera = street.render(), street.camera
    (box_row, road_row), (column, _) = camera.index(camera.project(np.array([[0, 1.75, 14.75], [0, 2, 12]])))
    assert frame.depth[box_row, column] == pytest.approx(14.75)
    assert frame.depth[road_row, column] == pytest.approx(2 * camera.fy / (road_row - camera.cy))
    np.testing.assert_allclose(
        frame.normals[[box_row, road_row], column], [[0, 0, -1], [0, -1, 0]], atol=1e-6
    )
    box, road = (
        frame.image[row - 5 : row + 5, column - 5 : column + 5].mean() for row in (box_row, road_row)
    )
    assert box == pytest.approx(road, rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_normals_match_depth_gradient(seed):
    frame = Street(seed, pitch_deg=-3, yaw_deg=10).render()
    points = frame.camera.unproject(frame.camera.pixels().astype(float), np.minimum(frame.depth, 1e3))
    depth_normals = np.cross(points[1:, :-1] - points[:-1, :-1], points[:-1, 1:] - points[:-1, :-1])
    cosine = (depth_normals * frame.normals[:-1, :-1]).sum(axis=-1) / np.linalg.norm(depth_normals, axis=-1)
    above_road = (frame.depth < 30) & (transform_points(frame.world_from_camera, points)[..., 2] > 0.2)
    assert (cosine[above_road[:-1, :-1]] > 0.995).mean() > 0.75  # the rest are depth edges and leaves


@pytest.mark.parametrize("seed", range(3))
def test_cast_rays_match_rendered_depth(seed):
    street = Street(seed, traffic=TRAFFIC, **TILTED)
    truth, depth_m = street.truth(1.0), street.render(1.0).depth
    assert (
        compute_match_fraction(SimulatedScanner(LONG_RANGE).fire(CAMERA.rays(PIXELS), truth), depth_m) > 0.995
    )
    np.testing.assert_array_equal(truth.depth, np.where(depth_m > 80, 0, depth_m))


def test_delayed_mounted_rays_match_a_render_at_that_pose():
    moving = {"camera": CAMERA, "traffic": TRAFFIC, "speed_m_s": 15, "curvature_per_m": 0.004}
    scanner = SimulatedScanner({**LONG_RANGE, "mount": {"position_m": [0, -0.4, 0], "yaw_deg": 5}})
    reference_street = Street(3, height_m=2.05, yaw_deg=5, **moving)
    hits = scanner.fire(CAMERA.rays(PIXELS), Street(3, **moving).truth(1.0), np.full(len(PIXELS), 0.1))
    assert compute_match_fraction(hits, reference_street.render(1.1).depth) > 0.99
    assert compute_match_fraction(hits, reference_street.render(1.0).depth) < 0.8


def test_twist_matches_motion_between_poses():
    street, points = Street(0, speed_m_s=15, **TILTED), np.array([[1.0, 2, 30], [-4, 0, 5]])
    earlier_from_later = np.linalg.inv(street.compute_camera_pose(7.0)) @ street.compute_camera_pose(7.5)
    np.testing.assert_allclose(
        deskew_points(points, street.twist, np.full(2, 0.5)), transform_points(earlier_from_later, points)
    )
    assert np.linalg.norm(street.twist[:3]) == pytest.approx(15)


@pytest.mark.parametrize("traffic", ["none", "oncoming", "crossing", "cut_in", "pedestrian"])
def test_only_traffic_moves(traffic):
    street = Street(2, camera=CAMERA, speed_m_s=0, traffic=traffic)
    is_static = (street.truth(0.5).depth == street.truth(2.0).depth).all()
    assert is_static == (traffic == "none")


def test_cut_in_vehicle_enters_the_lane():
    street, ray = Street(0, traffic="cut_in", curvature_per_m=0), [[0, 0.07, 1]]
    before, after = (SimulatedScanner().fire(ray, street.truth(time_s))[0, 2] for time_s in (0, 2.5))
    assert before == pytest.approx(1.65 / 0.07)
    assert 6 < after < 15


def test_braking_vehicle_decelerates_until_it_stops():
    street, gaps_m = Street(0, camera=CAMERA, speed_m_s=7, traffic="braking", curvature_per_m=0), []
    for truth in map(street.truth, (0, 0.6, 1.1, 1.6, 2.1)):
        (vehicle,) = [entry for entry in truth.find_traffic_objects() if entry.is_vehicle]
        gaps_m.append(truth.depth[vehicle.mask].min())
    np.testing.assert_allclose(gaps_m[0] - np.array(gaps_m), [0, 0, 0.875, 3.5, 7], atol=0.05)


@pytest.mark.parametrize(("traffic", "is_vehicle"), [("braking", True), ("pedestrian", False)])
def test_traffic_object_mask_covers_the_road_user_in_the_lane(traffic, is_vehicle):
    empty, occupied = (
        Street(1, camera=CAMERA, speed_m_s=2, traffic=kinds, curvature_per_m=0).truth(1.7)
        for kinds in ("none", traffic)
    )
    points = CAMERA.unproject(CAMERA.pixels(), occupied.depth)
    expected_mask = (occupied.depth != empty.depth) & (np.abs(points[..., 0]) < 1.5) & (occupied.depth > 0)
    (road_user,) = [entry for entry in occupied.find_traffic_objects() if (entry.mask & expected_mask).any()]
    assert road_user.is_vehicle == is_vehicle
    np.testing.assert_array_equal(road_user.mask, expected_mask)
    assert empty.find_traffic_objects() == []


@pytest.mark.parametrize("seed", range(3))
def test_ego_lane_is_clear_after_a_long_drive(seed):
    street = Street(seed, camera=CAMERA)
    lane = np.array([[x, y, 4] for x in (-0.8, 0, 0.8) for y in (0, 0.6, 1.2)])
    for time_s in np.arange(3000, 3030, 0.5):
        assert not (SimulatedScanner().fire(lane, street.truth(time_s))[:, 2] < 4).any()
    assert np.isfinite(street.render(3030).depth[:50]).mean() > 0.1


@pytest.mark.parametrize(
    "keywords",
    [{"height_m": 0}, {"speed_m_s": -1}, {"traffic": ["boats"]}, {"sky": "green"}, {"pitch_deg": np.nan}],
)
def test_invalid_keyword_is_named_in_error(keywords):
    with pytest.raises(ConfigurationError, match=next(iter(keywords))):
        Street(0, **keywords)
