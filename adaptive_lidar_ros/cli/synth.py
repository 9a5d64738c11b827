"""`adaptive-lidar synth`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..utils.exceptions import ConfigurationError

_MAX_OFFSET_M = 0.8  # a street's camera is at least 0.9 m above the road


def synth(
    output_directory: Annotated[Path, typer.Argument(help="A new frame directory.", metavar="DIRECTORY")],
    frames: Annotated[int, typer.Option(min=1, max=10**6, help="Frame count, one per street.")] = 100,
    seed: Annotated[int, typer.Option(min=0, max=10**7, help="Seed of the first street.")] = 0,
    beams: Annotated[int, typer.Option(min=1, max=256, help="Beams of the spinning LiDAR.")] = 64,
    origin_m: Annotated[
        tuple[float, float, float],
        typer.Option(
            help="The LiDAR's position in the optical frame: right, down, forward.", metavar="X Y Z"
        ),
    ] = (0.06, -0.08, -0.27),
    workers: Annotated[int, typer.Option(min=1, max=256, help="Rendering processes.")] = 2,
) -> None:
    """Render streets with exact depth and normals, and the scans of a LiDAR beside the camera."""
    from tqdm.contrib.concurrent import process_map

    from ..datasets.streets.export import write_street
    from ..scanning.spinning import SpinningLidar
    from ..utils.files import write_atomically

    if not all(abs(offset_m) <= _MAX_OFFSET_M for offset_m in origin_m):
        raise ConfigurationError(f"--origin-m takes meters, each within {_MAX_OFFSET_M} of 0, not {origin_m}")
    with write_atomically(output_directory) as staging_path:
        write = partial(write_street, staging_path, SpinningLidar(beams=beams, origin_m=origin_m))
        process_map(
            write, range(seed, seed + frames), max_workers=workers, chunksize=1, disable=None, leave=False
        )
    print(f"Wrote {frames} frames to {output_directory}")
