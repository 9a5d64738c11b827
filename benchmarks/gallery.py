"""Draw the first frame of SOURCES that matches each --frame pattern: its rays, above the depth from them."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.core.settings import DEFAULT_RAYS
from adaptive_lidar_ros.datasets.frames import FrameDirectory
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner

DEPTH_RANGE_M = (3, 100)


def draw_gallery(output: Path, sources: list[Path], frame: Annotated[list[str], typer.Option()]):
    pipeline, directories = Pipeline(), [FrameDirectory(source) for source in sources]
    frames = [
        next(
            directory[index]
            for directory in directories
            for index, path in enumerate(directory.image_paths)
            if fnmatch(path.stem, pattern)
        )
        for pattern in frame
    ]
    aspects = [each.camera.width / each.camera.height for each in frames]
    figure = Figure(figsize=(2 * sum(aspects), 4.3), dpi=110, constrained_layout=True)
    columns = figure.subplots(2, len(frames), squeeze=False, width_ratios=aspects).T
    for each, (image, depth) in zip(frames, columns, strict=True):
        result = SimulationRunner(pipeline, Budget(DEFAULT_RAYS), Conditions()).scan(each).complete(pipeline)
        image.imshow(each.image)
        image.scatter(*result.return_pixels.T, s=4, c="yellow", linewidths=0)
        image.set_title(each.name, fontsize=9)
        depth.imshow(np.log(result.depth), cmap="turbo_r", clim=np.log(DEPTH_RANGE_M))
        image.set_axis_off()
        depth.set_axis_off()
    figure.savefig(output)


if __name__ == "__main__":
    draw_gallery.__doc__ = __doc__
    typer.run(draw_gallery)
