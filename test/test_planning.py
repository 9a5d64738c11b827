from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from adaptive_lidar_ros import Corridor, Pipeline
from adaptive_lidar_ros.core.settings import PLANNERS
from adaptive_lidar_ros.datasets.street_drive import StreetDrive
from adaptive_lidar_ros.datasets.streets import Street
from adaptive_lidar_ros.evaluation.metrics import compute_errors
from adaptive_lidar_ros.planning.farthest import sample_farthest
from adaptive_lidar_ros.planning.flow import apply_flow
from adaptive_lidar_ros.planning.grid import sample_grid
from adaptive_lidar_ros.planning.poisson import sample_poisson
from adaptive_lidar_ros.planning.random import sample_uniform
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner


@given(
    st.sampled_from([sample_grid, sample_poisson, sample_uniform, sample_farthest]),
    st.integers(1, 400),
    st.integers(0, 999),
)
def test_fixed_patterns_spend_the_budget_inside_the_mask(planner, rays, seed):
    y, x = np.ogrid[:60, :150]
    allowed = y > 20 - ((x - 75) / 20) ** 2
    cells = np.rint(planner(allowed, rays, np.random.default_rng(seed))).astype(int)
    assert len(cells) == rays
    assert allowed[cells[:, 1], cells[:, 0]].all()


@pytest.mark.parametrize("planner", [sample_grid, sample_poisson, sample_farthest])
def test_even_patterns_keep_their_rays_apart(planner):
    assert pdist(planner(np.ones((100, 100), bool), 100, np.random.default_rng(0))).min() > 6


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("scanner", ["ideal", "kitti", "opa"])
@pytest.mark.parametrize("rays", [1, 156, 2000])
def test_every_planner_fills_its_budget_inside_the_field_of_view(scan, planner, scanner, rays):
    pipeline = Pipeline(planner=planner, scanner=scanner)
    plan, _ = scan(pipeline, rays)
    assert 0.99 * rays <= len(plan.directions) <= rays
    assert np.allclose(np.linalg.norm(plan.directions, axis=1), 1)
    assert pipeline.scanner.contains_directions(plan.directions).all()
    assert plan.camera.contains(plan.pixels).all()


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_frame_gives_the_same_pattern_again_and_a_round_a_new_one(scan, planner):
    pipeline = Pipeline(planner=planner)
    (first, points), (repeated, _) = scan(pipeline, 60), scan(pipeline, 60)
    assert np.array_equal(first.directions, repeated.directions)
    second = pipeline.refine(first, points, rays=60)
    assert len(second.known) == np.isfinite(points[:, 0]).sum()
    assert np.median(KDTree(first.pixels).query(second.pixels)[0]) > 4


def test_variance_avoids_the_sky_and_covers_all_surfaces(scan, street_view):
    plan, points = scan(Pipeline())
    assert np.isnan(points[:, 0]).mean() < 0.8 * np.isinf(street_view.depth).mean()
    surface_pixels = np.argwhere(np.isfinite(street_view.depth))[::97, ::-1]
    assert KDTree(plan.pixels).query(surface_pixels)[0].max() < 150


def test_any_prefix_of_variance_beats_as_many_random_rays(street_prior):
    scores = defaultdict(list)
    for frame in (StreetDrive(Street(seed)).render_frame(0) for seed in range(5, 9)):
        prior = Pipeline().prior(frame.image, frame.camera)
        for planner in ("variance", "random"):
            pipeline = Pipeline(planner=planner, objective="rmse")
            plan = pipeline.plan(frame.image, frame.camera, 156, prior=prior)
            points = SimulatedScanner().fire(plan.directions, frame.truth)
            for prefix in (156, 60, 20):
                points[prefix:] = np.nan
                scores[planner, prefix].append(
                    compute_errors(pipeline.complete(plan, points).depth, frame.truth.depth)[0]
                )
    assert all(np.mean(scores["variance", n]) < np.mean(scores["random", n]) for n in (20, 60, 156)), scores


def test_region_receives_more_rays_but_not_all(scan, street_view):
    left = np.zeros(street_view.depth.shape, bool)
    left[:, :300] = True
    baseline, weighted = (
        (scan(Pipeline(), region=region)[0].pixels[:, 0] < 300).mean() for region in (None, left)
    )
    assert baseline + 0.2 < weighted < 0.95
    baseline, weighted = (
        (np.abs(scan(Pipeline(), region=region)[1][:, 0]) < 2).mean() for region in (None, Corridor(4, 40))
    )
    assert weighted > 1.5 * baseline


def test_flow_moves_the_initial_pattern_towards_greater_depth(street_prior):
    allowed = np.ones(street_prior.depth_m.shape, bool)
    allowed[:30] = False
    start = sample_poisson(allowed, 300, np.random.default_rng(0))
    moved = apply_flow(Pipeline().model, street_prior, allowed, start)
    before, after = (street_prior.depth_m[street_prior.grid_camera.index(cells)] for cells in (start, moved))
    assert after.mean() > 1.15 * before.mean()


@pytest.mark.parametrize("planner", ["variance", "grid", "flow"])
def test_a_time_budget_holds_and_the_pattern_still_spans_the_view(scan, planner):
    pipeline = Pipeline(planner=planner, scanner="mems")
    plan, _ = scan(pipeline, None, budget_ms=50)
    assert 35 < pipeline.scanner.compute_duration_ms(plan.directions) <= 50
    assert np.ptp(plan.pixels[:, 0]) > 900


def test_a_mounted_scanner_hits_the_pixels_that_it_planned(scan):
    pipeline = Pipeline(scanner={"mount": {"position_m": (0.3, 0, 0), "yaw_deg": 5}})
    plan, points = scan(pipeline)
    hit_pixels = plan.camera.project(pipeline.remember(plan, points).returns.points)
    assert np.median(KDTree(plan.pixels).query(hit_pixels)[0]) < 3


def test_variance_probes_the_road_ahead_more_densely_than_a_grid(scan):
    def count_path_returns(planner):
        x, y, z = scan(Pipeline(planner=planner))[1].T
        return np.count_nonzero((np.abs(x) < 2) & (y > 1.5) & (z > 10) & (z < 30))

    assert count_path_returns("variance") > 2 * count_path_returns("grid") > 0
