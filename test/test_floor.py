"""A known floor: its validation, its transport, and its effect on depth."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save

from adaptive_lidar_ros import Floor, Pipeline, Plan
from adaptive_lidar_ros.completion.floor_evidence import condition_on_floor
from adaptive_lidar_ros.completion.planar_laser import (
    extrude_returns,
    find_scan_normal,
    inflate_planar_variance,
)
from adaptive_lidar_ros.core.prior import MEAN, resize_image
from adaptive_lidar_ros.core.returns import Returns
from adaptive_lidar_ros.gp.extension import PseudoMeasurements, shift_posterior_mean
from adaptive_lidar_ros.gp.posterior import DepthPosterior
from adaptive_lidar_ros.obstacles import BODY_FROM_OPTICAL, find_obstacles
from adaptive_lidar_ros.utils.exceptions import InputError

LEVEL_FLOOR = Floor(up=(0, -1, 0), camera_height_m=1.65)


@pytest.fixture(scope="module")
def truth_points(street_view):
    """(H, W, 3) optical points; NaN on sky."""
    depth_m = np.where(np.isfinite(street_view.depth), street_view.depth, np.nan)
    return street_view.camera.unproject(street_view.camera.pixels(), depth_m)


@pytest.fixture(scope="module")
def road_mask(truth_points):
    return (np.abs(truth_points[..., 1] - LEVEL_FLOOR.camera_height_m) < 0.03) & (truth_points[..., 2] < 13)


@pytest.fixture(scope="module")
def densify(street_view, street_prior):
    pipeline = Pipeline()
    return lambda points, floor, origin=None: pipeline.densify(
        street_view.image, street_view.camera, points, origin=origin, prior=street_prior, floor=floor
    )


def sample_returns(points, count=156):
    return np.random.default_rng(0).choice(points[points[..., 2] < 60], count, replace=False)


def compute_error(result, points, mask):
    """Return the mean relative error of depth within `mask`."""
    return np.abs(result.depth[mask] / points[mask, 2] - 1).mean()


def test_pose_gives_up_and_camera_height():
    pose = BODY_FROM_OPTICAL.copy()
    pose[:3, 3] = 0.4, -0.1, 1.65
    assert Floor.from_pose(pose) == LEVEL_FLOOR == Floor(up=np.array([0, -2, 0]), camera_height_m=1.65)
    assert Floor.from_height(1.65).known_up is None


@pytest.mark.parametrize(
    ("create_floor", "message"),
    [
        (lambda: Floor.from_height(0), "camera_height_m"),
        (lambda: Floor.from_height("1"), "camera_height_m"),
        (lambda: Floor.from_height(1, height_stddev_m=np.nan), "height_stddev_m"),
        (lambda: Floor(up=(0, 0, 0), camera_height_m=1), "up must"),
        (lambda: Floor(up=(0, 1), camera_height_m=1), "up must"),
        (lambda: Floor.from_pose(np.eye(3)), "4x4"),
        (lambda: Floor.from_pose(BODY_FROM_OPTICAL), "base_footprint"),
    ],
)
def test_invalid_floor_is_rejected(create_floor, message):
    with pytest.raises(InputError, match=message):
        create_floor()


def test_floor_argument_must_be_a_floor(densify):
    with pytest.raises(InputError, match="from_height"):
        densify(np.empty((0, 3)), 1.65)


def test_floor_is_serialized_and_is_optional_in_a_blob(scan):
    floor, pipeline = Floor(up=(0.1, -1, -0.3), camera_height_m=1.6, tilt_stddev_deg=2), Pipeline()
    plan, points = scan(pipeline, 20, floor=floor)
    restored, _ = Plan.from_bytes(plan.to_bytes())
    assert pipeline.remember(restored, points).floor == floor

    arrays = load(plan.to_bytes())
    header = json.loads(arrays["header"].tobytes())
    del header["floor"]
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    assert Plan.from_bytes(save(arrays))[0].floor is None


def test_shifted_mean_equals_joint_conditioning_and_variance_is_unchanged(street_prior, truth_points):
    points = sample_returns(truth_points, 30).astype(np.float64)
    features = street_prior.sample_bilinear(street_prior.grid_camera.project(points))
    points *= (1.1 * np.exp(features[:, MEAN]) / points[:, 2])[:, None]  # consistent, so none is an outlier
    points[20:] *= 1.03
    returns = replace(Returns.from_points(points), drift_variance=np.full(30, 1e-3))
    posterior = DepthPosterior(street_prior, returns[:20])
    shifted = shift_posterior_mean(
        posterior, PseudoMeasurements(points=points[20:], variance=np.full(10, 1e-3))
    )
    expected = DepthPosterior(street_prior, returns).compute_correction_map()
    assert shifted.compute_correction_map() == pytest.approx(expected, abs=1e-3)
    assert np.abs(posterior.compute_correction_map() - expected).max() > 0.01
    assert np.allclose(shifted.compute_variance_map(), posterior.compute_variance_map(), atol=1e-5)


def test_floor_corrects_unmeasured_road_and_adds_no_return(densify, truth_points, road_mask):
    points = sample_returns(truth_points[truth_points[..., 1] < 0], 30)
    baseline, result = densify(points, None), densify(points, LEVEL_FLOOR)
    assert (
        compute_error(result, truth_points, road_mask) < compute_error(baseline, truth_points, road_mask) / 2
    )
    assert np.array_equal(result.measured, baseline.measured)
    assert np.array_equal(result.memory.returns.points, baseline.memory.returns.points)


@pytest.mark.parametrize(
    "floor", [LEVEL_FLOOR, replace(LEVEL_FLOOR, height_stddev_m=1e-9, tilt_stddev_deg=1e-9)]
)
def test_floor_gives_the_scale_without_returns(street_prior, truth_points, road_mask, floor):
    posterior = DepthPosterior(street_prior, Returns.create_empty())
    posterior = condition_on_floor(posterior, replace(floor, camera_height_m=1.2 * 1.65), np.zeros(3))
    depth_m = resize_image(
        street_prior.depth_m * np.exp(posterior.compute_correction_map()), street_prior.image_camera
    )
    assert np.median(depth_m[road_mask] / truth_points[road_mask, 2]) == pytest.approx(1.2, abs=0.01)


@pytest.mark.parametrize(
    "compute_rise_m",
    [
        pytest.param(lambda x, z: 0.06 * (z - 6), id="slope"),
        pytest.param(lambda x, z: -0.3 * (z > 9), id="drop"),
        pytest.param(lambda x, z: 0.25 * (np.abs(x) < 1.5), id="platform"),
        pytest.param(lambda x, z: 0.1, id="floor 10 cm low"),
        pytest.param(lambda x, z: -0.052 * z, id="floor 3 degrees high"),
    ],
)
def test_returns_override_the_floor(densify, truth_points, road_mask, compute_rise_m):
    """The image shows a level road, so only the returns contradict the floor."""
    points = truth_points.copy()
    x, _, z = points[road_mask].T
    points[road_mask] *= 1 - np.reshape(compute_rise_m(x, z), (-1, 1)) / LEVEL_FLOOR.camera_height_m
    returns = sample_returns(points[road_mask], 40)
    baseline, result = densify(returns, None), densify(returns, LEVEL_FLOOR)
    assert compute_error(result, points, road_mask) < compute_error(baseline, points, road_mask) + 0.005


def test_floor_keeps_a_low_obstacle_of_one_return(densify, truth_points):
    debris = np.array([0.0, LEVEL_FLOOR.camera_height_m - 0.25, 9.0])
    result = densify(np.vstack([sample_returns(truth_points), debris]), LEVEL_FLOOR)
    assert np.linalg.norm(find_obstacles(result).cloud.points - debris, axis=1).min() < 0.02


def test_floor_far_below_the_visible_plane_is_no_evidence(densify, truth_points):
    points = sample_returns(truth_points)
    result = densify(points, replace(LEVEL_FLOOR, camera_height_m=2.6))
    assert np.array_equal(result.depth, densify(points, None).depth)


def test_planar_laser_gives_the_tilt_of_a_floor_of_known_height(densify, truth_points):
    points = truth_points[np.abs(truth_points[..., 1] - 1) < 0.002][::4]
    floors = LEVEL_FLOOR, Floor.from_height(1.65), None
    expected_m, depth_m, baseline_m = (densify(points, floor, (0, 1, 0)).depth[-50:] for floor in floors)
    assert np.allclose(depth_m, expected_m, rtol=0.003)
    assert not np.allclose(baseline_m, expected_m, rtol=0.01)


def test_only_planar_returns_are_inflated_and_extruded_to_the_top_of_their_surface(
    street_prior, truth_points
):
    maps, grid, up = street_prior.maps.copy(), street_prior.grid_camera, np.array(LEVEL_FLOOR.up)
    maps[MEAN] = np.log(np.where(grid.unproject(grid.pixels(), 5.0)[..., 1] > -0.5, 5, 20))
    wall_prior, origin = replace(street_prior, maps=maps), np.array([0.0, 1, 0])
    planar = Returns.from_points(np.linspace((-2, 1, 5), (2, 1, 5), 50))
    assert find_scan_normal(planar, origin) == pytest.approx(up)
    assert (inflate_planar_variance(planar, origin).drift_variance > 0).all()
    extruded = extrude_returns(DepthPosterior(wall_prior, planar), up).points
    assert extruded[:, 2] == pytest.approx(5)
    assert -0.5 < extruded[:, 1].min() < 0

    scattered = Returns.from_points(sample_returns(truth_points))
    assert inflate_planar_variance(scattered, origin) is scattered
