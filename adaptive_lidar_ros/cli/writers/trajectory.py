"""The camera's trajectory in the TUM RGB-D format, which mappers and evo read."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scipy.spatial.transform import Rotation

from ...datasets.frames import Frame
from ...utils.files import write_atomically
from ...utils.units import NS_PER_S


@contextmanager
def open_trajectory_writer(directory: Path | None) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that records a frame's pose, if it has one.

    On any exit, `poses.txt` gets the poses of the optical frame, and `pose_frames.txt` the name of the frame
    at each timestamp. Nothing is written without a pose or a `directory`.
    """
    pose_lines, name_lines = ["# timestamp tx ty tz qx qy qz qw"], ["# timestamp name"]

    def record_pose(frame: Frame) -> None:
        if (pose := frame.world_from_camera) is None:
            return
        timestamp = "{}.{:09d}".format(*divmod(frame.stamp_ns, NS_PER_S))
        values = (*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat())
        pose_lines.append(" ".join([timestamp, *(f"{value:.9f}" for value in values)]))
        name_lines.append(f"{timestamp} {frame.name}")

    try:
        yield record_pose
    finally:
        if directory is not None and len(pose_lines) > 1:
            for name, lines in (("poses.txt", pose_lines), ("pose_frames.txt", name_lines)):
                with write_atomically(directory / name) as staging_path:
                    staging_path.write_bytes(os.fsencode("\n".join(lines) + "\n"))
