"""A user's own planner and completer, and the posterior that all stages share."""

from pathlib import Path

import numpy as np
import pytest

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.completion.protocol import DepthEstimate
from adaptive_lidar_ros.gp import posterior
from adaptive_lidar_ros.utils.exceptions import ConfigurationError, InputError


def plan_lowest_row(context, ray_count):
    rows, columns = np.nonzero(context.allowed)
    lowest = columns[rows == rows.max()]
    return np.column_stack([np.linspace(lowest[0], lowest[-1], ray_count), np.full(ray_count, rows.max())])


def complete_with_median(context):
    return DepthEstimate(np.full((4, 4), np.log(np.median(context.points[:, 2]))))


@pytest.mark.parametrize("planner", [plan_lowest_row, f"{__name__}:plan_lowest_row"])
def test_a_users_planner_chooses_the_rays(scan, planner):
    plan, _ = scan(Pipeline(planner=planner), 20)
    assert len(plan.directions) == 20
    assert plan.pixels[:, 1].min() > plan.camera.height - 6


def test_a_users_planner_stays_within_a_time_budget(scan):
    pipeline = Pipeline(planner=plan_lowest_row, scanner="mems")
    plan, _ = scan(pipeline, None, budget_ms=10)
    assert 8 < pipeline.scanner.compute_duration_ms(plan.directions) <= 10


@pytest.mark.parametrize("completer", [complete_with_median, f"{__name__}:complete_with_median"])
def test_a_users_completer_gives_the_depth_and_gets_a_stddev(scan, street_view, completer):
    pipeline = Pipeline(planner="grid", completer=completer)
    plan, points = scan(pipeline)
    result, near = pipeline.complete(plan, points), street_view.depth < 50
    assert np.median(result.depth[near]) == pytest.approx(np.nanmedian(points[:, 2]), rel=0.05)
    assert np.mean(np.abs(result.depth[near] - street_view.depth[near]) < 2 * result.stddev[near]) > 0.9


@pytest.mark.parametrize(
    "cells", [np.zeros((21, 2)), np.zeros((0, 2)), np.zeros(20), np.full((5, 2), np.nan)]
)
def test_invalid_cells_from_a_planner_are_rejected(scan, cells):
    with pytest.raises(InputError, match="1 to 20 finite cells"):
        scan(Pipeline(planner=lambda context, ray_count: cells), 20)


def test_non_finite_depth_from_a_completer_is_rejected(scan):
    pipeline = Pipeline(completer=lambda context: DepthEstimate(np.full((4, 4), np.nan)))
    with pytest.raises(InputError, match="finite 2-D log_depth"):
        pipeline.complete(*scan(pipeline))


@pytest.mark.parametrize(("name", "cause"), [("no_such_module:plan", "PYTHONPATH"), ("math:pi", "callable")])
def test_an_unusable_import_path_is_named(name, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Pipeline(planner=name)


def test_each_set_of_returns_is_conditioned_on_once(scan, monkeypatch):
    pipeline = Pipeline(scanner={"mount": {"position_m": (0.1, 0, 0)}})
    previous, counts, condition = pipeline.complete(*scan(pipeline)), [], posterior.condition_process

    def record_count(xp, features, *arguments):
        counts.append(len(features))
        return condition(xp, features, *arguments)

    monkeypatch.setattr(posterior, "condition_process", record_count)
    plan, points = scan(pipeline, previous=previous, motion=np.eye(4))
    result = pipeline.complete(plan, points)
    pipeline.aim_ahead(result, np.eye(4))
    assert [count for count in counts if count] == [
        len(plan.known),
        len(result.memory.returns),
        result.measured.sum(),
    ]


def test_the_manuals_planner_and_completer_run(scan, street_view):
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text()
    namespace = {"Pipeline": Pipeline, "__name__": "manual"}
    exec(manual.rpartition("```python")[2].partition("```")[0], namespace)
    pipeline = namespace["pipeline"]
    plan, points = scan(pipeline)
    result, near = pipeline.complete(plan, points), street_view.depth < 30
    assert np.nanmedian(points[:, 2]) < 8
    assert np.median(np.abs(result.depth[near] / street_view.depth[near] - 1)) < 0.2
