import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.core.returns import Returns
from adaptive_lidar_ros.geometry.poses import deskew_points, transform_points, validate_rigid
from adaptive_lidar_ros.model.inputs import compute_lens, denormalize_positions, normalize_pixels
from adaptive_lidar_ros.utils.exceptions import AdaptiveLidarError

seeds = st.integers(0, 2**31)
cameras = st.builds(
    Camera, *[st.floats(50, 3000)] * 2, *[st.floats(0, 900)] * 2, st.integers(2, 2000), st.integers(2, 2000)
)


@given(cameras, seeds)
def test_rays_project_back_to_their_pixels(camera, seed):
    pixels = np.random.default_rng(seed).uniform(0, 1, (20, 2)) * (camera.width - 1, camera.height - 1)
    rays = camera.rays(pixels)
    assert np.allclose(np.linalg.norm(rays, axis=1), 1)
    assert np.allclose(camera.project(7 * rays), pixels)
    assert camera.contains(pixels).all()
    assert not camera.contains(camera.project(-rays)).any()


@given(cameras, st.integers(1, 500), st.integers(1, 500))
def test_a_resized_camera_has_the_same_view(camera, width, height):
    other = camera.resized(width, height)
    corners = np.array([[-1.0, -1.0], [1.0, 1.0], [0.3, -0.2]])
    assert np.allclose(
        other.rays(denormalize_positions(corners, other)), camera.rays(denormalize_positions(corners, camera))
    )
    assert np.allclose(normalize_pixels(denormalize_positions(corners, other), other), corners, atol=1e-6)
    slope, offset = compute_lens(camera)
    assert np.allclose(
        corners * slope + offset, camera.unproject(denormalize_positions(corners, camera))[:, :2], atol=1e-4
    )


def test_a_projections_offset_is_not_applied_twice():
    camera = Camera.from_matrix([[721.5, 0, 609.6, 44.857], [0, 721.5, 172.9, 0], [0, 0, 1, 0]], 1242, 375)
    assert np.allclose(camera.project(np.array([[0, 0, 5.0]])), [[609.6, 172.9]])


@pytest.mark.parametrize(
    ("matrix", "size", "cause"),
    [
        (np.eye(4), (10, 10), "3x3"),
        (np.diag([0, 5, 1]), (10, 10), "focal"),
        (np.diag([np.nan, 5, 1]), (10, 10), "finite"),
        ([[5, 0, 0], [0, 5, 0], [4, 4, 1]], (10, 10), "transposed"),
        (np.eye(3), (0, 10), "size"),
        (np.eye(3), (10**5, 10**5), "limit"),
    ],
)
def test_a_bad_camera_names_its_cause(matrix, size, cause):
    with pytest.raises(AdaptiveLidarError, match=cause):
        Camera.from_matrix(matrix, *size)


@given(seeds, st.sampled_from([0.0, 0.01, 2.0]))
def test_deskewing_is_the_exponential_of_the_twist(seed, spin):
    rng = np.random.default_rng(seed)
    twist, points, times = (
        rng.normal(size=6) * ([10] * 3 + [spin] * 3),
        rng.normal(0, 20, (5, 3)),
        rng.random(5),
    )
    generator = np.zeros((4, 4))
    generator[:3] = np.column_stack([np.cross(np.eye(3), twist[3:]), twist[:3]])
    expected = [
        transform_points(expm(generator * time), point) for point, time in zip(points, times, strict=True)
    ]
    assert np.allclose(deskew_points(points, twist, times), expected, atol=1e-5)


@pytest.mark.parametrize(
    "matrix", [np.eye(3), np.diag([2, 2, 2, 1]), np.diag([1, 1, -1, 1]), np.ones((4, 4)), np.eye(4) * np.nan]
)
def test_a_motion_that_is_not_rigid_is_refused_by_name(matrix):
    with pytest.raises(AdaptiveLidarError, match=r"motion must be .*rigid"):
        validate_rigid(matrix, "motion")


def test_of_two_returns_on_a_pixel_the_newer_then_the_nearer_stays():
    points = np.array([[0, 0, 9.0], [0, 0, 4], [0, 0, 2], [0, 0, -1], [50, 0, 1]])
    returns = Returns(points=points, age=np.array([0, 0, 1, 0, 0]), drift_variance=np.zeros(5))
    assert returns.deduplicate_pixels(Camera(10, 10, 5, 5, 11, 11)).depth_m.tolist() == [4]
