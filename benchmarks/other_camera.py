"""Write OUTPUT_DIRECTORY/{tune,test}: streets from a camera unlike any in training, for fine-tuning.

The camera is 0.5 m above the road and pitched 14 degrees down, with a field of view of 106 degrees.
Truth ends at 80 m.
"""

from pathlib import Path

import typer

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.datasets.frames import Frame, write_frame
from adaptive_lidar_ros.datasets.streets import Street
from adaptive_lidar_ros.utils.files import write_atomically

CAMERA = Camera(240, 240, 320, 180, 640, 360)


def write_frames(output_directory: Path, tune: int = 20, test: int = 40) -> None:
    with write_atomically(output_directory) as staging_path:
        for seed in range(tune + test):
            street = Street(seed, camera=CAMERA, height_m=0.5, pitch_deg=-14)
            frame = Frame(
                name=str(seed), image=street.render().image, camera=CAMERA, depth_m=street.truth().depth
            )
            write_frame(staging_path / ("tune" if seed < tune else "test"), frame)


if __name__ == "__main__":
    typer.run(write_frames)
