"""Plot a frame's cloud from above and from the side, to show flying points between surfaces."""

from itertools import islice
from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import unproject_depth
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.utils.files import write_atomically


def plot_cloud_views(
    source_path: str,
    output_path: Path,
    frame: int = 0,
    model: str = "driving",
    planner: str = "variance",
    completer: str = "gp",
    rays: int = 156,
    max_range_m: float = 40,
    threads: int = 2,
) -> None:
    """Plot the truth, the cloud and its obstacles side by side. Measured points are red."""
    source = open_source(source_path, street_frames=frame + 1)
    selected_frame = next(islice(source, frame, None))
    pipeline = Pipeline(model, planner=planner, completer=completer, scanner=source.scanner, threads=threads)
    result = SimulationRunner(pipeline, Budget(rays), Conditions()).scan(selected_frame).complete(pipeline)
    truth, cloud, obstacles = selected_frame.truth.depth, result.cloud(2), find_obstacles(result, 2).cloud
    columns = {
        "Truth": (
            unproject_depth(truth, selected_frame.camera),
            selected_frame.image[truth > 0],
            np.zeros((truth > 0).sum(), bool),
        ),
        f"{planner} + {completer}, {rays} rays": (cloud.points, cloud.colors, cloud.measured),
        "Obstacles": (obstacles.points, obstacles.colors, obstacles.measured),
    }

    figure = Figure(figsize=(15, 9.5), dpi=110, constrained_layout=True)
    layout = figure.add_gridspec(3, 3, height_ratios=(2.5, 4, 1.2))
    image_axes = figure.add_subplot(layout[0, :])
    image_axes.imshow(selected_frame.image)
    image_axes.axis("off")
    for column, (title, (points, colors, measured)) in enumerate(columns.items()):
        right, down, ahead = points.T
        views = (
            ("from above", -right, -down, (-0.4 * max_range_m, 0.4 * max_range_m), "left"),
            ("from the right", -down, right, (-0.1 * max_range_m, 0.12 * max_range_m), "up"),
        )
        for row, (view, vertical_m, z_order, limits, axis_name) in enumerate(views, 1):
            axes, order = figure.add_subplot(layout[row, column]), np.argsort(z_order)
            axes.scatter(ahead[order], vertical_m[order], 1, colors[order] / 255, linewidths=0)
            axes.scatter(ahead[measured], vertical_m[measured], 6, "red", linewidths=0)
            axes.set(title=f"{title}, {view}", xlabel="m ahead", ylabel=f"m {axis_name}", facecolor="#b9c8d8")
            axes.set(xlim=(0, max_range_m), ylim=limits, aspect="equal")
    with write_atomically(output_path) as staging_path:
        figure.savefig(staging_path)


if __name__ == "__main__":
    typer.run(plot_cloud_views)
