"""Export of a synthetic street's frame in the layout of KITTI's depth benchmark."""

from pathlib import Path

import numpy as np

from ...scanning.spinning import SpinningLidar
from ..frames import Frame, write_frame
from .street import random_street


def write_street(directory: Path, lidar: SpinningLidar, seed: int) -> None:
    """Write the image, truth, scan, intrinsics and normals of `random_street(seed)` to `directory`."""
    street, name = random_street(seed), f"street_{seed:08d}"
    rendered, scan_m = street.render(), lidar.render_scan_depth(street.truth())
    write_frame(
        directory,
        Frame(name=name, image=rendered.image, camera=rendered.camera, depth_m=rendered.depth, scan_m=scan_m),
    )
    (directory / "normals").mkdir(exist_ok=True)
    np.savez_compressed(directory / "normals" / f"{name}.npz", normals=rendered.normals.astype(np.float16))
