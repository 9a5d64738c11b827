"""Scenes in which the image alone, or every return alone, gives an unsafe result."""

from pathlib import Path

import numpy as np
import typer
from common import print_table

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import FrameDirectory, unproject_depth
from adaptive_lidar_ros.datasets.streets import Box, Street
from adaptive_lidar_ros.geometry.ground import find_ground
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner
from adaptive_lidar_ros.scanning.spinning import SpinningLidar

LASER_HEIGHT_M, LASER_STEP_RAD, WALL_HEIGHT_M = 0.3, np.radians(0.5), 1.1
TABLE_HEIGHTS_M = (0.6, 0.9)

app = typer.Typer(help=__doc__, add_completion=False)


@app.command("trailer")
def measure_trailer(scenes: int = 12):
    """Pixels of a trailer across the road, as overexposed as the sky, that stay sky."""
    pipeline, fractions = Pipeline(), []
    for seed in range(scenes):
        rng = np.random.default_rng(seed)
        ahead_m = rng.uniform(10, 30)
        trailer = Box(ahead_m + 1.25, 0, (2.5, 13, 2.9), 1.1)
        street = Street(seed, traffic="none", curvature_per_m=0, sky="white", boxes=[trailer])
        view = street.render()
        mask = np.abs(view.depth - ahead_m) < 0.01
        image = np.where((mask | np.isinf(view.depth))[..., None], np.uint8(255), view.image)
        hits = rng.choice(unproject_depth(np.where(mask, view.depth, 0), view.camera), 50)
        plan = pipeline.plan(image, view.camera)
        results = (
            pipeline.densify(image, view.camera, hits[:0]),
            pipeline.densify(image, view.camera, hits),
            pipeline.complete(plan, SimulatedScanner().fire(plan.directions, street.truth(0))),
        )
        fractions.append([np.isinf(result.depth[mask]).mean() for result in results])
    names = ("No return", "50 returns on it", "The default 156 rays")
    rows = [
        [name, f"{each.mean():.1%}", f"{each.max():.1%}"]
        for name, each in zip(names, np.transpose(fractions), strict=True)
    ]
    print_table([f"{scenes} streets", "Mean", "Worst"], rows)


@app.command("rain")
def measure_rain(scenes: int = 8):
    """Bearings that a 64-beam LiDAR's rain blocks: 1% of its points, alone at 1.5 to 4 m."""
    pipeline, lidar, blocked = Pipeline(), SpinningLidar(), []
    for seed in range(scenes):
        street, rng = Street(seed), np.random.default_rng(seed)
        view, dry = street.render(), lidar.scan(street.truth(0))
        rays = dry - lidar.origin_m
        drops = (
            lidar.origin_m + rays * (rng.uniform(1.5, 4, len(rays)) / np.linalg.norm(rays, axis=1))[:, None]
        )
        wet = np.where(rng.random((len(dry), 1)) < 0.01, drops, dry)
        dry_m, wet_m = (
            find_obstacles(pipeline.densify(view.image, view.camera, cloud, origin=lidar.origin_m))
            .scan()
            .ranges
            for cloud in (dry, wet)
        )
        blocked.append(np.mean((wet_m < 4.5) & ~(dry_m < 5)))
    print_table(
        [f"{scenes} streets", "Mean", "Worst"],
        [["Bearings blocked", f"{np.mean(blocked):.1%}", f"{np.max(blocked):.1%}"]],
    )


def simulate_laser(points_level):
    """Return a planar laser's (N, 3) points, from (M, 3) truth with z up from the floor.

    A beam ends at the nearest truth at its own height, or else at the wall seen above the furniture.
    """
    x, y, z = points_level.T
    beams, ranges_m = np.rint(np.arctan2(y, x) / LASER_STEP_RAD).astype(int), np.hypot(x, y)
    points = []
    for beam in np.unique(beams[z > WALL_HEIGHT_M]):
        crossed_m = ranges_m[(beams == beam) & (np.abs(z - LASER_HEIGHT_M) < 0.03)]
        range_m = crossed_m.min(initial=ranges_m[(beams == beam) & (z > WALL_HEIGHT_M)].max())
        points.append(
            [range_m * np.cos(beam * LASER_STEP_RAD), range_m * np.sin(beam * LASER_STEP_RAD), LASER_HEIGHT_M]
        )
    return np.reshape(points, (-1, 3))


@app.command("table")
def measure_table(source: Path):
    """Depth error on furniture at table height, where a planar laser's returns from behind it land."""
    pipeline, errors = Pipeline("indoor"), []
    for frame in FrameDirectory(source):
        truth_m, camera = frame.truth.depth, frame.camera
        ground = find_ground(np.where(truth_m > 0, truth_m, np.inf), camera)
        if ground is None or not 1.1 < ground.camera_height_m < 1.8:
            continue
        rotation, offset_m = ground.level_from_optical, (0, 0, ground.camera_height_m)
        points = (
            simulate_laser(unproject_depth(truth_m, camera) @ rotation.T + offset_m) - offset_m
        ) @ rotation
        inside = points[camera.contains(camera.project(points))]
        rows, columns = camera.index(camera.project(inside))
        surface_m = truth_m[rows, columns]
        heights_m = ground.compute_heights_m(inside * (surface_m / inside[:, 2])[:, None])
        on_table = (
            (inside[:, 2] > 1.4 * surface_m)
            & (heights_m > TABLE_HEIGHTS_M[0])
            & (heights_m < TABLE_HEIGHTS_M[1])
        )
        if on_table.sum() >= 10:
            origins = (None, (np.array([0, 0, LASER_HEIGHT_M]) - offset_m) @ rotation)
            depths_m = (
                pipeline.densify(frame.image, camera, points, origin=origin).depth for origin in origins
            )
            errors.append(
                [
                    np.median(np.abs(each[rows, columns][on_table] / surface_m[on_table] - 1))
                    for each in depths_m
                ]
            )
    names = ("Without the laser's origin", "With it")
    rows = [
        [name, f"{np.median(each):.1%}", f"{each.mean():.1%}"]
        for name, each in zip(names, np.transpose(errors), strict=True)
    ]
    print_table([f"{len(errors)} rooms", "Median", "Mean"], rows)


if __name__ == "__main__":
    app()
