"""`adaptive-lidar ablate`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options
from .parsing import split_values


def ablate(
    frames: Annotated[Path, typer.Argument(help="A frame directory of driving scenes.", metavar="FRAMES")],
    output_directory: Annotated[
        Path, typer.Argument(help="A new directory, or an existing one to resume.", metavar="DIRECTORY")
    ],
    variants: Annotated[
        list[str] | None,
        typer.Option(
            help="Any of full, early_fusion, concatenation, no_pretraining, inverse_l1. [default: all]"
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Runs per variant.")] = 3,
    first_seed: Annotated[int, typer.Option(min=0, max=10**6, help="Seed of the first run.")] = 0,
    steps: Annotated[int, typer.Option(min=1, max=10**7, help="Steps per run, over all stages.")] = 2000,
    batch: Annotated[int, typer.Option(min=2, max=256, help="Frames per step.")] = 16,
    tiles: Annotated[int, typer.Option(min=32, max=2048, help="Image size, in tiles of 16x16 pixels.")] = 468,
    streets: Annotated[int, typer.Option(min=1, max=50_000, help="Synthetic frames for pretraining.")] = 600,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="Concurrent runs, one process each.")] = 1,
    workers: Annotated[int, typer.Option(min=0, max=64, help="Data loader processes per run.")] = 2,
    device: options.Device = options.DEFAULTS.device,
) -> None:
    """Train DeepLiDAR's four ablations with equal settings, and compare them on held-out frames."""
    from ..datasets.frames import FrameDirectory

    device, source = options.create_settings(device=device).device, FrameDirectory(frames)
    with options.require_extra("train"):
        from ..training.deeplidar import ablations
    settings = ablations.AblationSettings(
        frames=len(source), steps=steps, batch=batch, tiles=tiles, streets=streets
    )
    names, seed_range = split_values(variants) or [*ablations.VARIANTS], range(first_seed, first_seed + seeds)
    table = ablations.run_ablations(
        source, output_directory, settings, names, seed_range, device, jobs, workers
    )
    print(table, end="")
