"""Scenes in which a vehicle that trusted the image alone, or every return alone, would hit something."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from adaptive_lidar_ros import Pipeline, Plan
from adaptive_lidar_ros.core.prior import MEAN, SKY
from adaptive_lidar_ros.datasets.frames import FrameDirectory, unproject_depth
from adaptive_lidar_ros.datasets.streets import Box, Street
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.scanning.clutter import find_clutter
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner
from adaptive_lidar_ros.scanning.spinning import SpinningLidar

pytestmark = pytest.mark.usefixtures("street_prior")  # keeps the networks loaded


def create_street(*boxes, seed=2, sky="overcast"):
    return Street(seed, traffic="none", curvature_per_m=0, sky=sky, boxes=boxes)


def get_range_ahead_m(planar_scan):
    return planar_scan.ranges[round(-planar_scan.angle_min / planar_scan.angle_increment)]


def test_the_default_objective_aims_at_driving_height(scan):
    def count_hits(objective):
        _, y, z = scan(Pipeline(objective=objective))[1].T
        return np.count_nonzero((y < 1.4) & (y > -0.85) & (z < 40))

    assert Pipeline().settings.objective == "obstacles"
    assert count_hits("obstacles") > 1.3 * count_hits("rmse") > 0


@pytest.mark.parametrize(("seed", "ahead_m"), [(1, 15), (3, 25)])
def test_returns_on_a_trailer_that_looks_like_sky_make_all_of_it_solid(seed, ahead_m):
    view = create_street(Box(ahead_m + 1.25, 0, (2.5, 13, 2.9), 1.1), seed=seed).render()
    trailer, pipeline = np.abs(view.depth - ahead_m) < 0.01, Pipeline()
    image = np.where((trailer | np.isinf(view.depth))[..., None], np.uint8(255), view.image)
    prior, surface = (
        pipeline.prior(image, view.camera),
        unproject_depth(np.where(trailer, view.depth, 0), view.camera),
    )
    prior.maps[SKY][prior.grid_camera.index(prior.grid_camera.project(surface))] = 9
    hits = np.random.default_rng(0).choice(surface, 50)
    assert np.isinf(pipeline.densify(image, view.camera, hits[:0], prior=prior).depth[trailer]).mean() > 0.5

    result = pipeline.densify(image, view.camera, hits, prior=prior)
    assert np.isinf(result.depth[trailer]).mean() < 0.05
    assert np.median(result.depth[trailer]) == pytest.approx(ahead_m, rel=0.02)
    assert get_range_ahead_m(find_obstacles(result).scan()) <= ahead_m
    assert np.isinf(result.depth[np.isinf(view.depth)]).mean() > 0.3


def test_returns_on_the_skyline_leave_the_sky_open(street_view, street_prior):
    pipeline, camera = Pipeline(), street_view.camera
    sky = np.isinf(pipeline.densify(street_view.image, camera, np.empty((0, 3)), prior=street_prior).depth)
    columns = np.flatnonzero(sky[:40].all(axis=0))[::20]
    skyline = np.column_stack([columns, (~sky[:, columns]).argmax(axis=0) - 3])
    points = camera.unproject(skyline.astype(float), 40.0)
    result = pipeline.densify(street_view.image, camera, points, prior=street_prior)
    assert len(skyline) >= 4 and np.isinf(result.depth[sky]).mean() > 0.95


def test_missed_rays_limit_how_much_sky_a_surface_takes(scan, street_view):
    pipeline, camera = Pipeline(planner="grid"), street_view.camera
    plan, points = scan(pipeline, 2000)
    on_sky = np.flatnonzero(np.isinf(street_view.depth[camera.index(plan.pixels)]))
    targets = on_sky[
        np.argsort(np.linalg.norm(plan.pixels[on_sky] - np.median(plan.pixels[on_sky], 0), axis=1))
    ]
    points[:] = np.nan
    sky = np.isinf(pipeline.complete(plan, points).depth)
    points[targets[:40:10]] = camera.unproject(plan.pixels[targets[:40:10]], 20.0)
    steered, fixed = pipeline.complete(plan, points), pipeline.densify(plan.image, camera, points)
    with_misses, without = (np.count_nonzero(sky & np.isfinite(result.depth)) for result in (steered, fixed))
    assert 400 < with_misses < 0.5 * without


@pytest.mark.parametrize(
    ("model", "frames", "other"), [("driving", "nyu", "indoor"), ("indoor", "kitti", "driving")]
)
def test_the_diagnosis_names_the_model_that_fits_the_scene(data, model, frames, other):
    for name in (model, other):
        pipeline = Pipeline(name)
        for frame in FrameDirectory(data / frames / "val")[:40:10]:
            result = SimulationRunner(pipeline, Budget(156), Conditions()).scan(frame).complete(pipeline)
            assert (f"set `model` to `{other}`" in result.diagnosis) == (name == model)
            assert frames == "kitti" or np.isinf(result.depth).mean() < 0.1


@pytest.fixture
def unseen_box(street_view):
    """Truth with a 1.7 m box 12 m ahead that the image does not show, and one return on it."""
    truth = Street(7, traffic="none", curvature_per_m=0, boxes=[Box(12.15, 0, (0.3, 0.5, 1.7))]).truth(0)
    plan = Pipeline().plan(street_view.image, street_view.camera, 100)
    is_distant = np.abs(plan.directions[:, 0]) > 0.04
    directions = np.vstack([plan.directions[is_distant], np.array([0, 0.9, 12]) / np.hypot(0.9, 12)])
    plan = replace(
        plan, directions=directions, pixels=plan.camera.project(directions), times_s=0 * directions[:, 0]
    )
    return truth, plan, SimulatedScanner().fire(directions, truth)


def count_on_box(points):
    return np.count_nonzero((np.abs(points - (0, 0.8, 12)) < (0.3, 0.8, 0.2)).all(axis=1))


def test_one_steered_return_puts_a_surface_in_the_cloud_and_the_scan(unseen_box):
    _, plan, points = unseen_box
    obstacles = find_obstacles(Pipeline().complete(plan, points))
    assert count_on_box(points) == 1
    assert count_on_box(obstacles.cloud.points) > 10
    assert 11 <= get_range_ahead_m(obstacles.scan()) <= 12


def test_an_unexpected_return_draws_the_next_round_and_the_next_frame(unseen_box):
    (_, plan, points), pipeline = unseen_box, Pipeline()
    memory = pipeline.remember(plan, points)
    patterns = (
        pipeline.refine(plan, points, rays=26),
        pipeline.plan(plan.image, plan.camera, 26, previous=memory, motion=np.eye(4)),
        pipeline.aim_ahead(memory, np.eye(4), 26),
    )
    for index, pattern in enumerate(patterns):
        offsets_m = np.linalg.norm(12 * pattern.directions / pattern.directions[:, 2:] - points[-1], axis=1)
        assert len(offsets_m) == 26
        assert np.count_nonzero(np.abs(offsets_m - 0.3) < 0.01) >= 3
        assert (offsets_m.min() < 0.01) == (index > 0)


@pytest.mark.parametrize("beams", [64, 16])
def test_rain_is_no_obstacle_in_a_dense_cloud_and_a_thin_pole_is(beams):
    street, lidar = (
        create_street(Box(15, 0, (0.06, 0.06, 1.5), colour=(0.4, 0.4, 0.4))),
        SpinningLidar(beams=beams),
    )
    view, clear_cloud, rng = street.render(), lidar.scan(street.truth(0)), np.random.default_rng(0)
    rays, rain_cloud, drops = (
        clear_cloud - lidar.origin_m,
        clear_cloud.copy(),
        rng.random(len(clear_cloud)) < 0.01,
    )
    ranges_m = rng.uniform(1.5, 4, (drops.sum(), 1))
    rain_cloud[drops] = (
        lidar.origin_m + rays[drops] / np.linalg.norm(rays[drops], axis=1, keepdims=True) * ranges_m
    )
    before, after = (
        find_obstacles(Pipeline().densify(view.image, view.camera, cloud, origin=lidar.origin_m)).scan()
        for cloud in (clear_cloud, rain_cloud)
    )
    assert not find_clutter(rays).any()
    assert np.mean((after.ranges < 4.5) & ~(before.ranges < 5)) < 0.03
    assert get_range_ahead_m(after) == pytest.approx(14.5, abs=0.6)  # its near end


def test_a_planar_lasers_lone_point_is_no_clutter():
    angles = np.radians(np.arange(-60, 60, 0.5))
    ranges_m = np.where(np.arange(len(angles)) == 100, 2.0, 6.0)
    assert not find_clutter(
        np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)]) * ranges_m[:, None]
    ).any()


def test_a_laser_that_passes_under_an_obstacle_leaves_its_depth_and_marks_the_wall():
    street = create_street(
        Box(10.5, 0, (1, 3, 0.9), 0.45, (0.7, 0.2, 0.1)), Box(18.25, 0, (0.5, 30, 3), 0, (0.7,) * 3)
    )
    lidar, view = (
        SpinningLidar(beams=1, origin_m=(0, 1.35, 0), elevation_deg=(0, 0), step_deg=0.5),
        street.render(),
    )
    cloud, table = lidar.scan(street.truth(0)), np.abs(view.depth - 10) < 0.01
    prior = Pipeline().prior(view.image, view.camera)  # It gets the true depth, so only occlusion is tested.
    prior.maps[MEAN] = cv2.resize(np.log(np.minimum(view.depth, 200)), prior.maps.shape[:0:-1])
    naive, result = (
        Pipeline().densify(view.image, view.camera, cloud, origin=at, prior=prior)
        for at in (None, lidar.origin_m)
    )
    pixels = naive.measured & table
    assert pixels.sum() > 20
    assert np.median(naive.depth[pixels]) == pytest.approx(18)
    assert not result.measured[pixels & (naive.depth > 17)].any()
    assert np.median(result.depth[pixels]) < 14
    obstacles = find_obstacles(result).cloud
    assert (
        np.count_nonzero(
            obstacles.measured & (np.abs(obstacles.points - (0, 1.35, 18)) < (2.5, 0.1, 0.1)).all(1)
        )
        > 20
    )


def test_a_return_below_the_image_blocks_its_bearing(scan):
    pipeline = Pipeline()
    plan, points = scan(pipeline, 60)
    points[0] = 0, 1.0, 2.0
    plan, _ = Plan.from_bytes(pipeline.refine(plan, points, rays=1).to_bytes())
    result = pipeline.complete(plan, np.zeros((1, 3)))
    assert get_range_ahead_m(find_obstacles(result).scan()) == pytest.approx(2)
    assert len(result.missed_pixels) == np.isnan(points[:, 0]).sum() + 1  # (0, 0, 0) is a miss
