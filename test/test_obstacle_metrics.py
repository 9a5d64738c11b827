"""The obstacle and road-user metrics, against manually computed values."""

from types import SimpleNamespace

import numpy as np
import pytest

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.core.planar_scan import PlanarScan
from adaptive_lidar_ros.evaluation.obstacles import (
    ObstacleTruth,
    build_tree,
    compute_obstacle_metrics,
    match_points,
)
from adaptive_lidar_ros.evaluation.road_users import RoadUser, extract_road_users, match_road_users

CAMERA = Camera(200.0, 200.0, 159.5, 59.5, 320, 160)
# The scored part of this box is columns 104 to 116 and rows 50 to 59: 13 x 10 = 130 pixels.
BOX = (100, 50, 120, 62)


def create_truth_m(panel_depth_m=10.25, panel_heights_m=(0, 1.5)):
    """Return flat ground 1.5 m below the camera, up to 40 m, with a panel from x = -0.87 to 0.87 m."""
    x, y, _ = np.moveaxis(CAMERA.unproject(CAMERA.pixels(), np.ones((160, 320))), -1, 0)
    ground_m = np.where(y > 1.5 / 40, 1.5 / y, 0)
    height_m = 1.5 - y * panel_depth_m
    panel_mask = np.abs(x * panel_depth_m) <= 0.87
    panel_mask &= (height_m >= panel_heights_m[0]) & (height_m <= panel_heights_m[1])
    return np.where(panel_mask, panel_depth_m, ground_m).astype(np.float32)


def count_matches(truth_m, points=(), ranges_m=(np.nan,) * 7):
    """Score an obstacle cloud, and a scan with 7 bins at -0.15, -0.10, ... 0.15 rad."""
    planar_scan = PlanarScan(
        angle_min=-0.15, angle_increment=0.05, range_min=0, range_max=30, ranges=np.array(ranges_m)
    )
    obstacles = SimpleNamespace(
        cloud=SimpleNamespace(points=np.reshape(points, (-1, 3))), scan=lambda: planar_scan
    )
    return ObstacleTruth(truth_m, CAMERA).count_matches(obstacles)


@pytest.mark.parametrize(
    ("depth_m", "offset_m", "expected"),
    [(5, 0.39, True), (5, 0.41, False), (25, 0.99, True), (25, 1.01, False)],
)
def test_match_tolerance_is_40_cm_or_4_percent_of_depth(depth_m, offset_m, expected):
    tree = build_tree(np.array([[offset_m, 0, depth_m]]))
    assert match_points(np.array([[0.0, 0, depth_m]]), tree).tolist() == [expected]


def test_cloud_counts_match_manual_values():
    points = [
        (-0.8, 0.5, 10.25),  # on the panel; within 0.41 m of its two left cells
        (3, 1.5, 8),  # on the ground: scored, not real
        (0, -2, 10),  # no truth in this direction: not scored
        (8, 1.5, 35),  # beyond 30 m: not scored
    ]
    counts = count_matches(create_truth_m(), points)
    assert (counts["found_cells"], counts["occupied_cells"]) == (2, 4)
    assert (counts["real_points"], counts["scored_points"]) == (1, 2)


def test_scan_counts_match_manual_values():
    # The panel spans 0.082 rad to each side, so the five inner bins are occupied at about 10.3 m.
    counts = count_matches(create_truth_m(), ranges_m=[27, 12, 13, np.nan, 8, np.inf, 29])
    assert (counts["scored_bearings"], counts["occupied_bearings"]) == (7, 5)
    assert counts["too_far_bearings"] == 2  # 13 and +Inf
    assert counts["unknown_bearings"] == 1
    assert counts["too_near_bearings"] == 2  # 8, and 27 in a bin that is free up to 30 m


@pytest.mark.parametrize(
    ("depth_m", "heights_m", "cell_count", "bearing_count"),
    [
        (10.25, (0, 0.27), 0, 0),  # upright, but below 0.3 m
        (10.25, (2.2, 3), 0, 0),  # above 2 m
        (10.25, (1.6, 1.75), 0, 0),  # in range, but its cells span less than 0.2 m
        (25.25, (0, 1.5), 4, 0),  # within the cloud's 30 m, beyond the scan's 20 m
        (32.25, (0, 1.5), 0, 0),
    ],
)
def test_truth_obstacles_are_limited_by_height_and_range(depth_m, heights_m, cell_count, bearing_count):
    truth_m = create_truth_m(depth_m, heights_m)
    if heights_m[0] > 0:  # Remove the ground under the panel, which would make its cells upright.
        truth_m[80:][np.abs(truth_m[80:] - depth_m) < 1] = 0
    counts = count_matches(truth_m)
    assert (counts["occupied_cells"], counts["occupied_bearings"]) == (cell_count, bearing_count)


@pytest.mark.parametrize(
    "pixels",
    [np.s_[70, 160], np.s_[70, 160:162], np.s_[70:72, 160:162], np.s_[70, :]],
    ids=["one point", "two points", "four points", "planar laser"],
)
def test_truth_without_height_span_has_no_obstacles(pixels):
    truth_m = np.zeros((160, 320), np.float32)
    truth_m[pixels] = 10
    metrics = compute_obstacle_metrics(count_matches(truth_m, [(0, 0.5, 10)]))
    assert np.isnan([metrics[key] for key in ("obstacles_found", "scan_too_far", "scan_unknown")]).all()


def test_metrics_are_ratios_of_counts_and_nan_without_denominator():
    counts = {"found_cells": 3, "occupied_cells": 4, "real_points": 0, "scored_points": 0}
    counts |= {"too_far_bearings": 2, "unknown_bearings": 1, "occupied_bearings": 5}
    counts |= {"too_near_bearings": 1, "scored_bearings": 10}
    expected = {
        "obstacles_found": 0.75,
        "points_real": np.nan,
        "scan_too_far": 0.4,
        "scan_unknown": 0.2,
        "scan_too_near": 0.1,
    }
    assert compute_obstacle_metrics(counts) == pytest.approx(expected, nan_ok=True)


def extract_from_rows(kind, row_depths_m):
    """Extract BOX from truth with these depths in rows 50 to 59, and 10 m elsewhere."""
    truth_m = np.full((160, 320), 10, np.float32)
    truth_m[50:60] = np.reshape(row_depths_m, (10, 1))
    return extract_road_users([(kind, *BOX)], truth_m, CAMERA)


@pytest.mark.parametrize(("kind", "row_count"), [("vehicle", 7), ("person", 5)])
def test_body_is_the_cropped_box_near_its_lower_tercile_depth(kind, row_count):
    (road_user,) = extract_from_rows(kind, [5] + [10] * 4 + [10.5, 11, 11.4, 12, 25])
    assert (road_user.is_vehicle, road_user.depth_m) == (kind == "vehicle", 10)
    assert len(road_user.body) == 13 * row_count


@pytest.mark.parametrize(
    ("row_depths_m", "expected_count"),
    [
        ([29.9] * 10, 1),
        ([30] * 10, 0),
        ([2, 4] + [10] * 4 + [14, 16, 18, 20], 1),  # the body has 4 of 10 rows
        ([2, 4] + [10] * 3 + [12, 14, 16, 18, 20], 0),  # 3 of 10 is less than a third
    ],
)
def test_road_user_needs_depth_below_30_m_and_a_third_of_the_truth(row_depths_m, expected_count):
    assert len(extract_from_rows("person", row_depths_m)) == expected_count


@pytest.mark.parametrize(("point_count", "expected_count"), [(0, 0), (11, 0), (12, 1)])
def test_road_user_needs_12_points(point_count, expected_count):
    truth_m = np.zeros((160, 320), np.float32)
    truth_m[55, 104 : 104 + point_count] = 10
    assert len(extract_road_users([("person", *BOX)], truth_m, CAMERA)) == expected_count


@pytest.mark.parametrize(("matched_count", "expected"), [(0, False), (1, False), (2, True)])
def test_road_user_is_found_if_half_of_its_body_matches(matched_count, expected):
    body = np.array([[x, 0.0, 5] for x in range(4)])
    road_user = RoadUser(is_vehicle=True, depth_m=5, body=body)
    assert match_road_users([road_user], body[:matched_count]) == [expected]
