from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.core.prior import NOISE
from adaptive_lidar_ros.core.returns import Returns
from adaptive_lidar_ros.datasets.streets import Box, Street
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner, Truth
from adaptive_lidar_ros.temporal.consistency import drop_inconsistent_returns
from adaptive_lidar_ros.temporal.image_pair import ImagePair
from adaptive_lidar_ros.temporal.odometry import estimate_motion
from adaptive_lidar_ros.temporal.selection import MAX_RETURNS, limit_returns


def iter_drive_results(pipeline, street, times_s, rays=52):
    """Yield each frame's view, plan and result, with memory."""
    result = before = None
    for time_s in times_s:
        view = street.render(time_s)
        motion = None if before is None else np.linalg.inv(view.world_from_camera) @ before.world_from_camera
        plan = pipeline.plan(view.image, view.camera, rays, previous=result, motion=motion)
        result = pipeline.complete(plan, SimulatedScanner().fire(plan.directions, street.truth(time_s)))
        before = view
        yield view, plan, result


def compute_outlier_fraction(returns, view):
    """Return the fraction of `returns` that differ by over 10% from all truth within two pixels."""
    rows, columns = view.camera.index(view.camera.project(returns.points))
    padded = np.pad(view.depth, 2, mode="edge")
    neighbors = [padded[rows + y, columns + x] for y in range(5) for x in range(5)]
    return np.mean(np.abs(returns.depth_m / neighbors - 1).min(axis=0) > 0.1)


@pytest.mark.parametrize("traffic", ["none", "leading", "cut_in", ("oncoming", "crossing")])
def test_memory_moves_with_the_vehicle_and_drops_stale_returns(street_prior, traffic):
    *_, (view, plan, result) = iter_drive_results(
        Pipeline(), Street(2, traffic=traffic), np.arange(0.8, 1.55, 0.1)
    )
    assert len(plan.known) > (150 if traffic == "none" else 75)  # those on moving traffic are dropped
    assert compute_outlier_fraction(result.memory.returns, view) < 0.03
    assert result.measured.sum() <= 52
    older, newer = plan.known[plan.known.age > 3], plan.known[plan.known.age == 1]
    assert np.median(older.drift_variance) > np.median(newer.drift_variance) > 0


def test_scene_cut_clears_the_memory(scan):
    pipeline, other = Pipeline(), Street(12).render()
    result = pipeline.complete(*scan(pipeline))
    same = pipeline.plan(result.image, result.camera, previous=result, motion=np.eye(4))
    after_scene_cut = pipeline.plan(other.image, other.camera, previous=result, motion=np.eye(4))
    assert len(same.known) > 100
    assert len(after_scene_cut.known) == 0


@pytest.mark.parametrize(("scale", "seed"), [(1.5, 0), (1.2, 1), (0.8, 2)])
def test_new_returns_outvote_many_stale_ones(scan, street_view, scale, seed):
    pipeline = Pipeline(seed=seed)
    plan, points = scan(pipeline, 250)
    plan, points = scan(pipeline, 40, previous=pipeline.remember(plan, scale * points), motion=np.eye(4))
    depth, near = pipeline.complete(plan, points).depth, street_view.depth < 60
    assert np.median(depth[near] / street_view.depth[near]) == pytest.approx(1, abs=0.02)


@settings(max_examples=10, deadline=None)
@given(count=st.integers(MAX_RETURNS - 2, 5 * MAX_RETURNS), seed=st.integers(0, 99))
def test_the_state_is_bounded_and_keeps_isolated_returns(street_view, count, seed):
    rng, camera = np.random.default_rng(seed), street_view.camera
    pixels = np.vstack([[[20, 20]], rng.uniform((400, 150), (800, 350), (count - 1, 2))])
    drift_variance = np.append(1.0, rng.random(count - 1))
    returns = Returns(
        points=camera.unproject(pixels, 10.0), age=np.ones(count), drift_variance=drift_variance
    )
    kept = limit_returns(returns, camera)
    assert len(kept) == min(count, MAX_RETURNS)
    assert np.array_equal(kept.points[0], returns.points[0])


def sample_truth_points(view, count, rng):
    pixels = rng.permutation(np.argwhere(view.depth < 80)[::7, ::-1])[:count]
    return view.camera.unproject(pixels, view.depth[pixels[:, 1], pixels[:, 0]].astype(float))


@pytest.mark.parametrize("is_steered", [True, False])
def test_parked_depth_converges(scan, street_view, street_prior, is_steered):
    pipeline, rng, result, errors_m = Pipeline(), np.random.default_rng(0), None, []
    near = street_view.depth < 30
    near[:150] = False  # tree crowns, which get few rays
    for _ in range(12):
        if is_steered:
            result = pipeline.complete(*scan(pipeline, previous=result, motion=np.eye(4)))
        else:
            points = sample_truth_points(street_view, 156, rng)
            result = pipeline.densify(
                street_view.image, street_view.camera, points, previous=result, prior=street_prior
            )
        errors_m.append(np.median(np.abs(result.depth[near] - street_view.depth[near])))
    assert len(result.memory.returns) > 1000
    assert errors_m[-1] < 0.7 * errors_m[0]


@pytest.fixture(scope="module")
def box_scene():
    """A view of a car-sized box 12 m ahead, the box's mask, and the memory of six parked frames."""
    box = Box(14, size_m=(4, 1.8, 1.5), colour=(0.6, 0.1, 0.1))
    view, empty = (Street(5, traffic="none", curvature_per_m=0, boxes=each).render() for each in ([box], []))
    pipeline, result = Pipeline(), None
    for _ in range(6):
        result = scan_parked(pipeline, view, view.depth, result)
    return view, view.depth < empty.depth, result, empty


def scan_parked(pipeline, view, depth_m, previous):
    plan = pipeline.plan(view.image, view.camera, previous=previous, motion=np.eye(4))
    points = SimulatedScanner().fire(plan.directions, Truth.from_depth(depth_m, view.camera))
    return pipeline.complete(plan, points)


@pytest.mark.parametrize("ratio", [0.95, 1.05])
def test_an_object_that_moves_without_changing_the_image_does_not_lag(box_scene, ratio):
    view, mask, previous, _ = box_scene
    depth_m = np.where(mask, ratio * view.depth, view.depth)
    result = scan_parked(Pipeline(), view, depth_m, previous)
    assert np.median(result.depth[mask] / depth_m[mask]) == pytest.approx(1, abs=0.02)
    assert np.count_nonzero(result.memory.returns.age) > 0.7 * len(previous.memory.returns)


def count_obstacles_before(result, mask, depth_m):
    points = find_obstacles(result).cloud.points
    return np.count_nonzero(
        mask[result.camera.index(result.camera.project(points))] & (points[:, 2] < depth_m)
    )


def test_an_object_that_left_is_gone_at_once(box_scene):
    _, mask, previous, empty = box_scene
    assert count_obstacles_before(previous, mask, 14) > 100
    assert count_obstacles_before(scan_parked(Pipeline(), empty, empty.depth, previous), mask, 14) == 0


def test_raindrops_are_forgotten_within_two_frames(scan):
    pipeline = Pipeline()
    plan, points = scan(pipeline)
    rows = np.flatnonzero(points[:, 2] > 8)[::5]  # more than the probes can revisit
    points[rows] *= np.linspace(1.5, 4, len(rows))[:, None] / points[rows, 2:]
    memory = pipeline.remember(plan, points)
    assert np.count_nonzero(memory.returns.depth_m < 4.1) > 15
    for _ in range(2):
        memory = pipeline.remember(*scan(pipeline, previous=memory, motion=np.eye(4)))
    assert np.count_nonzero(memory.returns.depth_m < 4.1) == 0


@pytest.fixture(scope="module")
def frame_pair():
    """Two views a metre apart on a bend, the motion between them, and the first one's memory."""
    street = Street(2, traffic="oncoming", curvature_per_m=0.005)
    (first, _, result), second = next(iter_drive_results(Pipeline(), street, [1.0], 400)), street.render(1.1)
    return second, np.linalg.inv(second.world_from_camera) @ first.world_from_camera, result.memory


def test_the_images_give_the_motion(frame_pair):
    view, motion, memory = frame_pair
    estimate = estimate_motion(
        ImagePair.from_rgb(memory.image, view.image, view.camera), memory.returns.points, None
    )
    assert estimate[:3, 3] == pytest.approx(motion[:3, 3], abs=0.05)
    assert estimate[:3, :3] == pytest.approx(motion[:3, :3], abs=0.002)


@pytest.mark.parametrize("error_m", [None, (0.5, 0, 0), (0, 0, 2)])
def test_memory_survives_absent_or_jumping_odometry(frame_pair, error_m):
    view, motion, memory = frame_pair
    odometry = None if error_m is None else motion + np.pad(np.c_[list(error_m)], ((0, 1), (3, 0)))
    known = Pipeline().plan(view.image, view.camera, previous=memory, motion=odometry).known
    assert len(known) > 0.5 * len(memory.returns)
    assert compute_outlier_fraction(known, view) < 0.03


def test_without_odometry_a_blank_image_or_another_scene_keeps_nothing(frame_pair, street_view):
    view, _, memory = frame_pair
    for image in (np.full_like(view.image, 128), street_view.image):
        assert not len(Pipeline().plan(image, view.camera, previous=memory).known)


def test_with_memory_rays_search_the_whole_width_of_the_path(scan):
    pipeline = Pipeline()
    _, points = scan(pipeline, previous=pipeline.remember(*scan(pipeline)), motion=np.eye(4))
    lateral_m = np.sort(points[(np.abs(points[:, 2] - 23) < 3) & (np.abs(points[:, 0]) < 2.1), 0])
    assert np.diff(lateral_m, prepend=-2.1, append=2.1).max() < 0.7


def test_late_returns_are_moved_back_to_the_exposure(street_prior):
    street, pipeline = (
        Street(3, speed_m_s=15, traffic="none"),
        Pipeline(scanner={"ray_time_ms": 0.3}, planner="grid"),
    )
    view = street.render()
    plan = pipeline.plan(view.image, view.camera, budget_ms=50)
    times_s = 0.05 + plan.times_s
    points = SimulatedScanner(pipeline.scanner).fire(plan.directions, street.truth(0), times_s)
    moved = pipeline.remember(plan, points, times_s=times_s, twist=street.twist).returns
    assert (
        compute_outlier_fraction(moved, view)
        < 0.03
        < compute_outlier_fraction(pipeline.remember(plan, points).returns, view)
    )


def test_rays_aimed_ahead_land_where_they_were_expected_in_the_next_frame(street_prior):
    street, pipeline = Street(2, traffic="none", curvature_per_m=0.005), Pipeline()
    (before, _, result), view = next(iter_drive_results(pipeline, street, [1.0], 156)), street.render(1.1)
    motion = np.linalg.inv(view.world_from_camera) @ before.world_from_camera
    pattern = pipeline.aim_ahead(result, motion, 100)
    plan = pipeline.plan(view.image, view.camera, previous=result, motion=motion, pattern=pattern)
    assert np.array_equal(plan.directions, pattern.directions) and len(plan.directions) >= 99
    assert np.allclose(view.camera.project(plan.directions), plan.pixels, atol=0.01)
    assert np.array_equal(plan.prior.maps, pipeline.prior(view.image, view.camera).maps)
    assert pipeline.aim_ahead(result, np.diag([-1, 1, -1, 1])) is None


def test_occluded_return_is_dropped_only_for_an_offset_scanner(scan):
    for position_m, dropped in (((0, 0, 0), 0), ((0.3, 0, 0), 1)):
        pipeline = Pipeline(planner="grid", scanner={"mount": {"position_m": position_m}})
        plan, points = scan(pipeline)
        count = len(pipeline.remember(plan, points).returns)
        points[np.linalg.norm(plan.pixels - (620, 330), axis=1).argmin()] *= 5
        assert len(pipeline.remember(plan, points).returns) == count - dropped


def test_a_common_offset_drops_the_memory_even_where_the_prior_is_uncertain(street_prior, street_points):
    prior = replace(street_prior, maps=street_prior.maps.copy())
    prior.maps[NOISE] = np.log(0.2)
    known = Returns.from_points(street_points[::50])
    known = replace(known, age=known.age + 1)
    assert len(drop_inconsistent_returns(prior, known, known.points)) == len(known)
    assert len(drop_inconsistent_returns(prior, known, 1.2 * known.points)) == 0
