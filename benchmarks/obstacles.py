"""Measure the obstacle cloud's recall of small objects on synthetic streets."""

from collections import defaultdict

import numpy as np
import typer
from common import BOX_SIZES_M, MATCH_RADIUS_M, is_box_found, is_near_box, print_table, transform_to_road

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.core.settings import MAX_RELATIVE_STDDEV, MIN_OBSTACLE_HEIGHT_M
from adaptive_lidar_ros.datasets.frames import unproject_depth
from adaptive_lidar_ros.datasets.street_drive import StreetDrive
from adaptive_lidar_ros.datasets.streets import Box, Street
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.obstacles import find_obstacles

RANGE_EDGES_M = (7, 10, 20, 30, 40)

app = typer.Typer(help=__doc__, add_completion=False)
pipeline_options, obstacle_options = {}, {}


@app.callback()
def set_options(
    model: str = "driving",
    planner: str = "variance",
    completer: str = "gp",
    threads: int = 2,
    stride: int = 4,
    max_relative_stddev: float = MAX_RELATIVE_STDDEV,
    min_height_m: float = MIN_OBSTACLE_HEIGHT_M,
) -> None:
    pipeline_options.update(model=model, planner=planner, completer=completer, threads=threads)
    obstacle_options.update(stride=stride, max_relative_stddev=max_relative_stddev, min_height_m=min_height_m)


@app.command("things")
def measure_recall(scenes: int = 100, frames: int = 1, rays: int = 156, seed: int = 0) -> None:
    """Recall by range of boxes the size of a person, a pole and debris, in random colours on the road.

    A box is found if an obstacle point lies within 0.5 m of it. Boxes that are occluded, or that close to
    another object, are excluded. With several frames, memory is on and the last frame is scored.
    """
    pipeline, found = Pipeline(**pipeline_options), defaultdict(list)
    for scene in range(seed, seed + scenes):
        rng, driven_m = np.random.default_rng(scene), frames - 1
        bins = rng.integers(len(RANGE_EDGES_M) - 1, size=len(BOX_SIZES_M))
        ranges_m = rng.uniform(np.take(RANGE_EDGES_M, bins), np.take(RANGE_EDGES_M, bins + 1))
        boxes = [
            Box(
                driven_m + range_m,
                rng.uniform(-1.2, 3.5),
                size_m,
                colour=tuple(rng.uniform(0.05, 0.8, 3)),
            )
            for range_m, size_m in zip(ranges_m, BOX_SIZES_M.values(), strict=True)
        ]
        runner = SimulationRunner(pipeline, Budget(rays), Conditions(memory=True))
        for frame in StreetDrive(Street(scene, boxes=boxes, traffic="none", curvature_per_m=0), frames):
            scan = runner.scan(frame)
        obstacles = find_obstacles(scan.complete(pipeline), **obstacle_options)
        obstacle_points = transform_to_road(frame, obstacles.cloud.points)
        truth_points = transform_to_road(frame, unproject_depth(frame.depth_m, frame.camera))
        truth_points = truth_points[truth_points[:, 2] > MIN_OBSTACLE_HEIGHT_M]
        for name, box, bin_index in zip(BOX_SIZES_M, boxes, bins, strict=True):
            on_box_count = is_near_box(truth_points, box, 0.02).sum()
            if 0 < on_box_count == is_near_box(truth_points, box, MATCH_RADIUS_M).sum():
                found[name, bin_index].append(is_box_found(obstacle_points, box))

    def format_recall(name: str, *bin_indices: int) -> str:
        hits = [hit for index in bin_indices for hit in found[name, index]]
        return f"{np.mean(hits):.0%} of {len(hits)}" if hits else "-"

    bins = range(len(RANGE_EDGES_M) - 1)
    print_table(
        [
            f"{scenes} streets",
            "Within 20 m",
            *(f"{RANGE_EDGES_M[index]}-{RANGE_EDGES_M[index + 1]} m" for index in bins),
        ],
        [
            [name, format_recall(name, 0, 1), *(format_recall(name, index) for index in bins)]
            for name in BOX_SIZES_M
        ],
    )


if __name__ == "__main__":
    app()
