"""The imports, members and keywords that the first release's manual shows."""

import inspect
from pkgutil import resolve_name

import pytest

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.obstacles import find_obstacles

# Each callable's documented parameters. Those before `*` may also be passed by position, in this order.
SIGNATURES = {
    ":Camera": "fx fy cx cy width height",
    ":Camera.from_matrix": "matrix width height",
    ":Corridor": "width_m length_m",
    ":Pipeline": "model * planner completer scanner device fast threads seed",
    ":Pipeline.load": "",
    ":Pipeline.prior": "image camera",
    ":Pipeline.plan": "image camera rays * budget_ms region previous motion prior pattern",
    ":Pipeline.aim_ahead": "previous motion rays * budget_ms region",
    ":Pipeline.refine": "plan points rays * budget_ms times_s twist",
    ":Pipeline.complete": "plan points * times_s twist",
    ":Pipeline.remember": "plan points * times_s twist",
    ":Pipeline.densify": "image camera points * prior",
    ":Plan.to_bytes": "",
    ":Plan.from_bytes": "blob",
    ":Result.cloud": "stride max_relative_stddev",
    ":Result.cloud_of": "mask",
    ":Scanner": "* azimuth_deg elevation_deg max_rays ray_time_ms travel_ms_per_deg min_range_m max_range_m "
    "beam_width_deg range_noise_m pointing_error_deg miss_rate miss_rate_at_max_range mount",
    ".obstacles:find_obstacles": "result * stride min_height_m up",
    ".obstacles:thinned": "cloud * voxel_m max_range_m",
    ".obstacles:Obstacles.scan": "* range_max_m max_height_m",
    ".datasets.sources:open_source": "source * street_frames",
    ".datasets.streets:Box": "ahead_m left_m size_m above_m colour",
    ".datasets.streets:Street": "seed * camera height_m yaw_deg pitch_deg roll_deg speed_m_s traffic boxes "
    "curvature_per_m sky",
    ".datasets.streets:Street.render": "time_s",
    ".datasets.streets:Street.truth": "time_s",
    ".datasets.streets:random_street": "seed",
    ".scanning.route:order": "directions scanner",
    ".scanning.route:fit": "directions scanner budget_ms",
    ".scanning.simulator:SimulatedScanner": "scanner * rule seed",
    ".scanning.simulator:SimulatedScanner.fire": "directions truth times_s",
    ".scanning.simulator:Truth.from_depth": "depth_m camera * twist",
    ".scanning.simulator:Truth.from_points": "points_optical camera * twist",
}


@pytest.mark.parametrize("path", SIGNATURES)
def test_documented_parameters_are_accepted(path):
    parameters = dict(inspect.signature(resolve_name(f"adaptive_lidar_ros{path}")).parameters)
    parameters.pop("self", None)
    positional_names, _, keyword_names = (part.split() for part in SIGNATURES[path].partition("*"))
    actual_names = [name for name, value in parameters.items() if value.kind is value.POSITIONAL_OR_KEYWORD]
    assert actual_names[: len(positional_names)] == positional_names
    assert set(keyword_names) <= parameters.keys()


def test_documented_attributes_exist(scan, street_view):
    pipeline = Pipeline()
    pipeline.prior(street_view.image, street_view.camera)
    plan, points = scan(pipeline)
    result = pipeline.complete(plan, points)
    assert {"encode", "aim", "estimate", "finish"} <= pipeline.timings.keys()
    source = open_source("street", street_frames=1)
    for instance, names in (
        (pipeline, "provider timings scanner"),
        (plan, "directions times_s pixels"),
        (result, "depth stddev measured return_pixels diagnosis extras"),
        (result.cloud(), "points colors stddev measured"),
        (find_obstacles(result).cloud, "points colors stddev measured"),
        (source.street, "twist"),
        (next(iter(source)), "name image camera truth"),
        (street_view, "image depth normals camera world_from_camera"),
    ):
        assert set(names.split()) <= set(dir(instance))
