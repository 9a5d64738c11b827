"""`adaptive-lidar convert`."""

from pathlib import Path
from typing import Annotated

import typer

from ..utils.exceptions import ConfigurationError

_STORAGE_FORMATS = ("sqlite3", "mcap")


def convert(
    drive: Annotated[
        Path, typer.Argument(help="A synced and rectified KITTI raw drive.", metavar="KITTI_DRIVE")
    ],
    bag: Annotated[Path, typer.Argument(help="A new bag directory.", metavar="BAG")],
    storage: Annotated[
        str, typer.Option(help="`sqlite3`, or `mcap`, which needs a plugin on Humble.")
    ] = "sqlite3",
    calibration: Annotated[
        Path | None,
        typer.Option(help="KITTI calibration directory. [default: the drive's parent]"),
    ] = None,
) -> None:
    """Write a KITTI raw drive as a ROS 2 bag, with TF and odometry."""
    from tqdm import tqdm

    from ..datasets.bags.convert import count_entries, iter_kitti_entries, write_bag
    from ..datasets.kitti import KittiDrive
    from ..datasets.sources import find_drive

    if storage not in _STORAGE_FORMATS:
        raise ConfigurationError(f"--storage takes one of {', '.join(_STORAGE_FORMATS)}, not {storage}")
    if bag.suffix == ".bag":
        raise ConfigurationError(
            f"{bag} names a ROS 1 bag, but this writes a ROS 2 bag directory; remove the .bag suffix"
        )
    drive_path = find_drive(drive)
    if drive_path is None:
        problem = "contains no image_02/" if drive.exists() else "does not exist"
        raise ConfigurationError(
            f"{drive} {problem}; give a KITTI raw drive, such as 2011_09_26/2011_09_26_drive_0005_sync"
        )
    source = KittiDrive(drive_path, calibration)
    entries = tqdm(
        iter_kitti_entries(source), total=count_entries(source), unit="message", disable=None, leave=False
    )
    write_bag(bag, entries, storage)
    print(f"Wrote {len(source)} frames {'with' if source.fixes else 'without'} odometry to {bag}")
