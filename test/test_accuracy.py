"""The shipped model with default settings on a few real frames, against the figures that it shipped with."""

import json

import numpy as np
import pytest

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import FrameDirectory
from adaptive_lidar_ros.evaluation.metrics import compute_score
from adaptive_lidar_ros.evaluation.road_users import extract_road_users, match_road_users
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.obstacles import find_obstacles

FRAME_STRIDE = 6
# The margins allow for another processor's rounding, which changes the rays as another seed does.
MAX_RMSE_RATIO, MAX_FOUND_DROP, MAX_COVERAGE_CHANGE = 1.08, 0.08, 0.03
RELEASED_RMSE_MM = 3660  # of the first weights, with the corrections that they shipped with


def iter_results(model, directory):
    """Yield every `FRAME_STRIDE`-th frame of `directory`, with its result from 156 rays."""
    pipeline, frames = Pipeline(model), FrameDirectory(directory)
    for frame in (frames[index] for index in range(0, len(frames), FRAME_STRIDE)):
        yield frame, SimulationRunner(pipeline, Budget(156), Conditions()).scan(frame).complete(pipeline)


def score_model(model, directory):
    """Return the mean RMSE in mm, the fraction of road users found, and the coverage of two stddev."""
    boxes, scores, found = json.loads((directory / "road_users.json").read_bytes()), [], []
    for frame, result in iter_results(model, directory):
        truth_m = np.where(frame.truth.depth <= 100, frame.truth.depth, 0)
        values = compute_score(result.depth, result.stddev, truth_m).values
        scores.append([values["rmse_mm"], values["within_two_stddev"]])
        road_users = extract_road_users(boxes.get(frame.name, ()), truth_m, frame.camera)
        found += match_road_users(road_users, find_obstacles(result).cloud.points)
    assert len(found) >= 20
    rmse_mm, coverage = np.mean(scores, axis=0)
    return rmse_mm, np.mean(found), coverage


@pytest.mark.parametrize(
    ("name", "expected"), [("kitti", (3610, 0.91, 0.96)), ("cities", (7040, 0.90, 0.94))]
)
def test_accuracy_is_within_a_margin_of_the_shipped_figures(data, name, expected):
    rmse_mm, found_fraction, coverage = score_model("driving", data / name / "val")
    assert rmse_mm < MAX_RMSE_RATIO * expected[0]
    assert found_fraction > expected[1] - MAX_FOUND_DROP
    assert abs(coverage - expected[2]) < MAX_COVERAGE_CHANGE


def test_stddev_covers_the_errors_of_far_depths(data):
    covered = []
    for frame, result in iter_results("driving", data / "cities/val"):
        is_far = (frame.truth.depth > 0) & (result.depth > 60) & np.isfinite(result.depth) & ~result.measured
        covered += list(np.abs(result.depth - frame.truth.depth)[is_far] < 2 * result.stddev[is_far])
    assert len(covered) > 500 and np.mean(covered) > 0.85


def test_a_released_model_of_format_1_keeps_its_accuracy(data, released_model):
    rmse_mm, _, coverage = score_model(released_model, data / "kitti/val")
    assert rmse_mm < 1.05 * RELEASED_RMSE_MM and coverage > 0.9
