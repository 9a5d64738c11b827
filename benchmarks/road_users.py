"""Road users that reach the obstacle cloud, in a frame directory that holds `road_users.json`.

That file gives each frame's boxes as [kind, left, top, right, bottom]. The pipeline has its default settings,
the `ideal` scanner and the strict rule, and sees one frame at a time.
"""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from common import print_table
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.core.settings import MAX_OBSTACLE_HEIGHT_M
from adaptive_lidar_ros.datasets.frames import FrameDirectory
from adaptive_lidar_ros.evaluation.obstacles import MAX_RANGE_M, ObstacleTruth, compute_obstacle_metrics
from adaptive_lidar_ros.evaluation.road_users import extract_road_users, match_road_users
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.obstacles import find_obstacles

NEAR_M = 15


def draw_frame(result, obstacles, truth, users, found):
    """Return a figure of the image with its rays, beside the obstacle cloud from above, over the truth."""
    figure = Figure(figsize=(12, 4.6), dpi=110, constrained_layout=True)
    panels = figure.subplot_mosaic([["image", "top"], ["depth", "top"]], width_ratios=(1.35, 1))
    image, depth, top = panels["image"], panels["depth"], panels["top"]
    image.imshow(result.image)
    image.scatter(*result.return_pixels.T, s=9, c="yellow", linewidths=0, label="Returned")
    image.scatter(*result.missed_pixels.T, s=12, c="magenta", marker="x", linewidths=0.8, label="Missed")
    image.legend(loc="upper left", ncols=2, fontsize=8)
    depth.imshow(np.log(result.depth), cmap="turbo_r", vmin=np.log(3), vmax=np.log(80))
    for panel in (image, depth):
        panel.set_axis_off()
    layers = (
        (truth.points, 0.3, "0.88", None),
        (
            obstacles.cloud.points[obstacles.heights_m < MAX_OBSTACLE_HEIGHT_M],
            5,
            "tab:orange",
            "Our obstacle cloud",
        ),
        (truth.obstacle_points, 0.6, "black", "The full scan's obstacles"),
    )
    for points, size, color, label in layers:
        top.scatter(points[:, 0], points[:, 2], s=size, c=color, linewidths=0, label=label)
    for user, is_found in zip(users, found, strict=True):
        style = {"fill": False, "color": "limegreen" if is_found else "red", "linewidth": 1.2}
        for panel, corners, margin in (
            (image, result.camera.project(user.body), 4),
            (top, user.body[:, ::2], 0.4),
        ):
            panel.add_patch(
                Rectangle(corners.min(0) - margin, *(np.ptp(corners, axis=0) + 2 * margin), **style)
            )
    top.set(xlim=(-18, 18), ylim=(0, MAX_RANGE_M + 2), aspect="equal", xlabel="Right (m)", ylabel="Ahead (m)")
    top.legend(loc="lower left", fontsize=8, markerscale=4, frameon=False)
    return figure


def score_road_users(
    source: Path,
    model: str = "driving",
    objective: str = "obstacles",
    planner: str = "variance",
    rays: int = 156,
    rounds: int = 1,
    seeds: int = typer.Option(1, help="Pool the results of seeds 0 to this count."),
    pictures: Path | None = None,
):
    boxes = json.loads((source / "road_users.json").read_bytes())
    pipelines = [Pipeline(model, objective=objective, planner=planner, seed=seed) for seed in range(seeds)]
    counts, outcomes = Counter(), []
    for frame in FrameDirectory(source):
        truth, prior = (
            ObstacleTruth(frame.truth.depth, frame.camera),
            pipelines[0].prior(frame.image, frame.camera),
        )
        users = extract_road_users(boxes.get(frame.name, ()), frame.truth.depth, frame.camera)
        for pipeline in pipelines:
            result = (
                SimulationRunner(pipeline, Budget(rays, rounds=rounds), Conditions())
                .scan(frame, prior)
                .complete(pipeline)
            )
            obstacles = find_obstacles(result)
            found = match_road_users(users, obstacles.cloud.points)
            counts.update(truth.count_matches(obstacles))
            outcomes += [
                (user.is_vehicle, user.depth_m < NEAR_M, hit) for user, hit in zip(users, found, strict=True)
            ]
            if pictures and pipeline is pipelines[0] and not all(user.is_vehicle for user in users):
                pictures.mkdir(parents=True, exist_ok=True)
                draw_frame(result, obstacles, truth, users, found).savefig(pictures / f"{frame.name}.png")

    vehicle, near, found = np.array(outcomes).T
    groups = {
        "vehicles": vehicle,
        "people and cyclists": ~vehicle,
        "all": vehicle | True,
        f"within {NEAR_M} m": near,
    }
    rows = [
        [f"found: {name}", f"{found[mask].mean():.1%}", f"{found[mask].sum()} of {mask.sum()}"]
        for name, mask in groups.items()
    ]
    print_table(
        ["Figure", "Value", "Count"],
        rows + [[name, f"{value:.1%}", ""] for name, value in compute_obstacle_metrics(counts).items()],
    )


if __name__ == "__main__":
    score_road_users.__doc__ = __doc__
    typer.run(score_road_users)
