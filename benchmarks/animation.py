"""Write the README's animation of DRIVE with default settings: the rays, the depth and the obstacles."""

from pathlib import Path

import cv2
import numpy as np
import typer

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.visualization.painter import Painter, draw_point_overlay

SCALE = 0.65
FRAME_DURATION_MS = 150
QUALITY = 55
MAX_OBSTACLE_DEPTH_M = 30


def write_animation(drive: str, output: Path) -> None:
    source = open_source(drive)
    pipeline, images = Pipeline(scanner=source.scanner), []
    runner = SimulationRunner(pipeline, Budget(), Conditions(memory=True))
    for frame in source:
        result = runner.scan(frame).complete(pipeline)
        rays, depth, _ = Painter(result.depth).draw_panels(result)
        points = find_obstacles(result).cloud.points
        obstacles = draw_point_overlay(frame.image, frame.camera, points[points[:, 2] < MAX_OBSTACLE_DEPTH_M])
        image = np.vstack([rays, depth, cv2.resize(obstacles, rays.shape[1::-1])])
        images.append(cv2.resize(image[..., ::-1], None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_AREA))
    animation = cv2.Animation()
    animation.frames, animation.durations = images, [FRAME_DURATION_MS] * len(images)
    if not cv2.imwriteanimation(str(output), animation, [cv2.IMWRITE_WEBP_QUALITY, QUALITY]):
        raise OSError(f"could not write {output}: use a .webp path in an existing directory")


if __name__ == "__main__":
    write_animation.__doc__ = __doc__
    typer.run(write_animation)
