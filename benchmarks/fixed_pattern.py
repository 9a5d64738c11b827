"""Measure the gain from adaptive sampling: `flow` against its own average pattern, with one completer."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from common import print_comparison, score_plan

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import FrameDirectory
from adaptive_lidar_ros.scanning.simulator import SimulatedScanner


def compare_fixed_pattern(
    frame_directory: Path,
    model: str = "driving",
    completer: str = "fusion",
    rays: int = 156,
    rule: str = "generous",
    frames: int = 100,
    threads: int = 2,
) -> None:
    """Each ray's pixel is averaged over the scored frames of its camera, which favours the fixed pattern."""
    source = FrameDirectory(frame_directory)
    flow, poisson, grid = (
        Pipeline(model, planner=planner, completer=completer, scanner=source.scanner, threads=threads)
        for planner in ("flow", "poisson", "grid")
    )
    scanner, plans, patterns = SimulatedScanner(source.scanner, rule), [], defaultdict(list)
    for index in range(min(frames, len(source))):
        frame = source[index]
        plans.append(plan := flow.plan(frame.image, frame.camera, rays))
        patterns[frame.camera, len(plan.pixels)].append(plan.pixels)

    scores = defaultdict(list)
    for frame, plan in zip(source, plans, strict=False):
        pixels = np.mean(patterns[frame.camera, len(plan.pixels)], axis=0)
        variants = {
            "flow's average pattern": replace(plan, pixels=pixels, directions=frame.camera.rays(pixels)),
            "flow": plan,
            "poisson": poisson.plan(frame.image, frame.camera, rays, prior=plan.prior),
            "grid": grid.plan(frame.image, frame.camera, rays, prior=plan.prior),
        }
        for name, variant_plan in variants.items():
            scores[name].append(score_plan(flow, variant_plan, scanner, frame))
    print(f"Frames in each average: {sorted(map(len, patterns.values()), reverse=True)}\n")
    print_comparison(scores)


if __name__ == "__main__":
    typer.run(compare_fixed_pattern)
