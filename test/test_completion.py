import numpy as np
import pytest

from adaptive_lidar_ros import Camera, Pipeline, Plan
from adaptive_lidar_ros.completion.bilateral import solve_bilateral
from adaptive_lidar_ros.completion.edges import upsample_sharp_edges
from adaptive_lidar_ros.completion.interpolate import interpolate_depth
from adaptive_lidar_ros.core.settings import COMPLETERS, MAX_RELATIVE_STDDEV
from adaptive_lidar_ros.datasets.frames import FrameDirectory
from adaptive_lidar_ros.datasets.streets import Street
from adaptive_lidar_ros.evaluation.metrics import compute_score
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner
from adaptive_lidar_ros.utils.exceptions import AdaptiveLidarError

for_each_completer = pytest.mark.parametrize("completer", COMPLETERS)


def compute_relative_error(result, truth):
    near = truth < 60
    return np.median(np.abs(result.depth[near] / truth[near] - 1))


def compute_relative_stddev(result):
    is_finite = np.isfinite(result.depth)
    return np.median(result.stddev[is_finite] / result.depth[is_finite])


def test_interpolation_is_exact_on_a_plane():
    camera = Camera(50, 50, 20, 15, 40, 30)
    plane = 1 / (0.1 + camera.pixels() @ (0.002, 0.004))
    corners = np.array([[0.0, 0], [39, 0], [0, 29], [39, 29]])
    assert np.allclose(interpolate_depth(camera, corners, plane[camera.index(corners)]), plane, rtol=1e-4)


def test_the_bilateral_solver_stops_at_the_images_edge():
    image = np.zeros((60, 120, 3), np.uint8)
    image[:, 30:] = 200
    depth = solve_bilateral(
        image, Camera(1, 1, 0, 0, 120, 60), np.array([[5.0, 30], [110, 30]]), np.array([2.0, 8])
    )
    assert np.allclose(depth[:, :27], 2, rtol=0.05)
    assert np.allclose(depth[:, 33:], 8, rtol=0.2)


def test_upsampling_keeps_edges_sharp_and_slopes_smooth():
    camera = Camera(100, 100, 0, 0, 40, 8)
    step = np.log(np.tile(np.repeat([10, 30], 10), (4, 1))).astype(np.float32)
    assert set(np.rint(np.exp(upsample_sharp_edges(step, camera))).ravel()) <= {10, 30}
    slope = np.tile(0.1 * np.arange(20, dtype=np.float32), (4, 1))
    assert np.allclose(np.diff(upsample_sharp_edges(slope, camera)[0, 6:-6]), 0.05, atol=1e-4)


@for_each_completer
def test_depth_is_metric_sky_is_infinite_and_returns_are_preserved(scan, street_view, completer):
    pipeline = Pipeline(completer=completer, planner="grid")  # `poisson` differs between SciPy versions
    plan, points = scan(pipeline, 400)
    result = pipeline.complete(plan, points)
    assert result.depth.dtype == result.stddev.dtype == np.float32
    assert compute_relative_error(result, street_view.depth) < 0.12
    sky = np.isinf(street_view.depth)
    assert np.isposinf(result.depth[sky]).mean() > 0.85
    assert np.isfinite(result.depth[street_view.depth < 60]).mean() > 0.995
    hits = points[np.isfinite(points[:, 0])]
    assert np.allclose(result.depth[plan.camera.index(plan.camera.project(hits))], hits[:, 2])
    assert result.measured.sum() == len(hits)
    assert result.diagnosis == ""


@for_each_completer
@pytest.mark.parametrize("location", ["road", "sky"])
def test_a_raindrop_is_kept_and_changes_only_its_neighbourhood(scan, street_view, completer, location):
    pipeline = Pipeline(completer=completer)
    plan, points = scan(pipeline)
    column, row = (
        (620, 300) if location == "road" else (np.flatnonzero(np.isinf(street_view.depth[20])).mean(), 20)
    )
    points[-1] = np.nan
    without_drop = pipeline.complete(plan, points)
    points[-1] = plan.camera.unproject(np.array([round(column), row]), 0.8)
    with_drop = pipeline.complete(plan, points)
    assert with_drop.depth[row, round(column)] == pytest.approx(0.8)
    cloud = with_drop.cloud(stride=4)
    assert np.isclose(cloud.points[cloud.measured, 2], 0.8).sum() == 1
    assert np.ptp(cloud.points[cloud.points[:, 2] < 2], axis=0).max() < 0.04
    is_distant = (np.linalg.norm(plan.camera.pixels() - (column, row), axis=2) > 30) & np.isfinite(
        without_drop.depth
    )
    assert np.quantile(np.abs(with_drop.depth[is_distant] / without_drop.depth[is_distant] - 1), 0.99) < 0.02


@for_each_completer
@pytest.mark.parametrize(
    "returns",
    [[], [[0, 1, 10]], [[0, 1, 10], [0, 2, 20]], [[0, 0, -5], [0, 0, 0], [0, 0, 1e4], [np.inf, 0, np.inf]]],
)
def test_few_returns_give_valid_depth_and_high_stddev(scan, completer, returns):
    pipeline = Pipeline(completer=completer)
    plan, points = scan(pipeline)
    baseline_stddev = compute_relative_stddev(Pipeline().complete(plan, points))
    points[:] = np.nan
    points[: len(returns)] = np.reshape(returns, (-1, 3))
    result = pipeline.complete(plan, points)
    assert (result.depth > 0).all()
    assert (result.stddev > 0).all()
    assert compute_relative_stddev(result) > 1.5 * baseline_stddev
    assert result.depth[result.measured].tolist() == ([10] if [0, 1, 10] in returns else [])


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.empty((0, 3)), "empty"),
        (np.full((9, 3), np.nan), "NaN"),
        (np.tile([50, 0, 1.0], (9, 1)), "transform"),
    ],
)
def test_unusable_cloud_gives_the_monocular_estimate_and_a_diagnosis(
    street_view, street_prior, points, cause
):
    result = Pipeline().densify(street_view.image, street_view.camera, points)
    assert cause in result.diagnosis
    assert compute_relative_error(result, street_view.depth) < 0.3
    assert not result.is_reliable
    assert (result.cloud().points[:, 1] < 0.9 * result.ground.camera_height_m).mean() > 0.95  # no road


@pytest.mark.parametrize("fault", ["black", "white", "frozen"])
def test_camera_fault_keeps_returns_and_increases_stddev(scan, street_view, fault):
    pipeline = Pipeline(planner="grid")
    plan, points = scan(pipeline)
    image = (
        Street(12).render().image if fault == "frozen" else street_view.image * 0 + 255 * (fault == "white")
    )
    degraded = pipeline.complete(pipeline.plan(image.astype(np.uint8), street_view.camera, 156), points)
    assert degraded.measured.sum() == np.isfinite(points[:, 0]).sum()
    assert compute_relative_stddev(degraded) > 1.3 * compute_relative_stddev(pipeline.complete(plan, points))


@pytest.mark.parametrize("count", [700, 20_000])
@pytest.mark.parametrize("completer", ["gp", "deeplidar", "fusion"])
def test_a_fixed_lidars_cloud_of_any_size_is_densified(street_view, street_prior, completer, count):
    cloud = street_view.camera.unproject(street_view.camera.pixels(), street_view.depth)[
        street_view.depth < 100
    ]
    points = np.random.default_rng(0).choice(cloud, count, replace=False)
    result = Pipeline(completer=completer).densify(
        street_view.image, street_view.camera, np.vstack([points, -points])
    )
    assert compute_relative_error(result, street_view.depth) < (0.03 if count < 1000 else 0.015)
    if completer == "deeplidar":
        assert result.extras["normals"][340, 620, 1] < -0.9  # the road faces up
        assert result.extras["confidence"].shape == result.extras["attention"].shape == result.depth.shape


@pytest.mark.parametrize(
    ("camera", "height_m"),
    [(Camera(520, 520, 320, 240, 640, 480), 1.0), (Camera(1300, 1300, 960, 540, 1920, 1080), 2.4)],
)
def test_a_few_returns_fix_the_scale_on_another_camera(street_prior, camera, height_m):
    street, pipeline = Street(5, camera=camera, height_m=height_m, pitch_deg=-5), Pipeline()
    view = street.render()
    plan = pipeline.plan(view.image, camera, 40)
    result = pipeline.complete(plan, SimulatedScanner().fire(plan.directions, street.truth(0)))
    assert compute_relative_error(result, view.depth) < 0.05


@pytest.mark.parametrize(("objective", "max_height_m"), [("rmse", np.inf), ("obstacles", 2.5)])
def test_certain_points_within_the_objective_lie_on_real_surfaces(scan, street_view, objective, max_height_m):
    outlier_fractions = []
    for pipeline in (Pipeline(objective=objective, seed=seed) for seed in range(12)):
        cloud = pipeline.complete(*scan(pipeline)).cloud()
        cloud = cloud.take(np.flatnonzero(cloud.stddev < MAX_RELATIVE_STDDEV * cloud.points[:, 2]))
        pixels = street_view.camera.index(street_view.camera.project(cloud.points))
        assert np.array_equal(cloud.colors, street_view.image[pixels])
        assert len(cloud.points) > 150_000
        errors = np.abs(cloud.points[:, 2] / street_view.depth[pixels] - 1)
        outlier_fractions.append(np.mean(errors[1.65 - cloud.points[:, 1] < max_height_m] > 0.25))
    assert np.mean(outlier_fractions) < 0.01


def test_deserialized_plan_gives_the_same_depth(scan):
    pipeline = Pipeline()
    plan, points = scan(pipeline)
    copy, labels = Plan.from_bytes(plan.to_bytes(frame="7"))
    assert labels == {"frame": "7"}
    assert np.array_equal(pipeline.complete(copy, points).depth, pipeline.complete(plan, points).depth)
    with pytest.raises(AdaptiveLidarError, match="not a planner's prior"):
        Plan.from_bytes(plan.to_bytes()[:1000])


@pytest.mark.parametrize(("model", "frames", "rays"), [("driving", "kitti", 156), ("indoor", "nyu", 50)])
def test_on_real_frames_half_the_rays_beat_interpolation_and_stddev_is_calibrated(data, model, frames, rays):
    scanner, scores = "kitti" if frames == "kitti" else "ideal", []
    for planner, completer, count in (("variance", "gp", rays // 2), ("farthest", "interpolate", rays)):
        pipeline = Pipeline(model, scanner=scanner, planner=planner, completer=completer)
        runner, values = SimulationRunner(pipeline, Budget(count), Conditions(rule="generous")), []
        for frame in FrameDirectory(data / frames / "val")[:56:8]:
            result = runner.scan(frame).complete(pipeline)
            measured = compute_score(result.depth, result.stddev, frame.depth_m).values
            values.append([measured["rmse_mm"], measured["within_two_stddev"]])
        scores.append(np.mean(values, axis=0))
    assert scores[0][0] < scores[1][0]
    assert all(0.9 < coverage < 0.99 for _, coverage in scores)


def test_stddev_is_high_above_the_velodynes_field_of_view(data):
    frame, pipeline = FrameDirectory(data / "kitti" / "val")[30], Pipeline(scanner="kitti")
    result = SimulationRunner(pipeline, Budget(156), Conditions()).scan(frame).complete(pipeline)
    is_finite = np.isfinite(result.depth[:80])
    assert is_finite.any()
    assert np.median(result.stddev[:80][is_finite] / result.depth[:80][is_finite]) > MAX_RELATIVE_STDDEV
