"""Measure the time per frame through Python, the command line and topics, for every method and size.

python benchmarks/interfaces.py frames KITTI_DRIVE [--only TEXT]
python benchmarks/interfaces.py jobs KITTI_DRIVE FRAME_DIRECTORY
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import typer
from common import print_table
from soak import NODE_NAMES, SoakClient, start_node, stop_nodes
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from adaptive_lidar_ros import FrameDensifier, Pipeline
from adaptive_lidar_ros.core.settings import COMPLETERS, PLANNERS
from adaptive_lidar_ros.datasets.bags.convert import TYPES, write_bag
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.evaluation.profiling import StageProfiler
from adaptive_lidar_ros.evaluation.simulation import Budget, Conditions, SimulationRunner
from adaptive_lidar_ros.messages.builder import MessageBuilder
from adaptive_lidar_ros.nodes.main import init_ros, isolate_dds

app = typer.Typer(help=__doc__, add_completion=False)


@dataclass(frozen=True)
class Case:
    settings: dict[str, str] = field(default_factory=dict)
    size: tuple[int, int] | None = None
    scanner: str = "kitti"
    rays: int | None = None
    points: int | None = None  # of a fixed LiDAR

    @property
    def options(self) -> dict[str, object]:
        """The values that the command line and the nodes take."""
        steering = {} if self.points else {"scanner": self.scanner, "rays": self.rays}
        return self.settings | {name: value for name, value in steering.items() if value}


CASES = {
    "Default": Case(),
    **{f"`{name}` + `gp`": Case({"planner": name}) for name in PLANNERS[1:]},
    **{f"`variance` + `{name}`": Case({"completer": name}) for name in COMPLETERS[1:]},
    **{f"{rays:,} rays": Case(rays=rays) for rays in (10, 512, 5000)},
    **{"{}x{}".format(*size): Case(size=size) for size in ((320, 240), (1920, 1080), (3840, 2160))},
    "Lines, `lumotive_m30`": Case(scanner="lumotive_m30"),
    "A window, `seyond_falcon`": Case(scanner="seyond_falcon"),
    **{f"Fixed LiDAR, {points:,} points ahead": Case(points=points) for points in (120_000, 1_200_000)},
}


def resize_frame(frame: Frame, case: Case) -> Frame:
    """Return `frame` at the case's size and without a pose, so that the images move the memory."""
    size, points = case.size or frame.image.shape[1::-1], frame.points
    if case.points:
        points = np.resize(points, (case.points, 3))
        points = points + np.random.default_rng(0).normal(0, 0.01, points.shape)
    image, camera = cv2.resize(frame.image, size), frame.camera.resized(*size)
    return replace(frame, image=image, camera=camera, points=points, world_from_camera=None, twist=None)


def run_command(*arguments: object) -> tuple[float, str]:
    """Run `adaptive-lidar`, and return its duration in seconds and its output."""
    start_s, program = time.perf_counter(), [sys.executable, "-m", "adaptive_lidar_ros.cli.main"]
    process = subprocess.run([*program, *map(str, arguments)], check=True, capture_output=True, text=True)
    return time.perf_counter() - start_s, process.stdout + process.stderr


def measure_python_s(frames: list[Frame], case: Case) -> float:
    """Return the median seconds from an image to its full-size depth, with memory and without simulation."""
    pipeline, seconds = Pipeline(scanner=case.scanner, **case.settings), []
    profiler, densifier = StageProfiler(sample_memory=False), FrameDensifier(pipeline)
    runner = SimulationRunner(pipeline, Budget(case.rays), Conditions(memory=True), profiler)
    for frame in frames:
        profiler.seconds.clear()
        if case.points:
            inputs = frame.image, frame.camera, frame.points, frame.stamp_ns
            with profiler("densify"):
                _ = densifier.densify(*inputs, origin=frame.lidar_origin).depth
        else:
            scan = runner.scan(frame)
            with profiler("complete"):
                _ = scan.complete(pipeline).depth
        seconds.append(sum(profiler.seconds.values()))
    return np.median(seconds)


def measure_command_line_s(frames: list[Frame], case: Case) -> float:
    """Return the seconds per frame of `run` on a bag, including I/O and simulation but not start-up."""
    builder = MessageBuilder.for_rosbags(TYPES)

    def iter_entries() -> Iterator[tuple[str, int, object]]:
        for frame in frames:
            header = builder.build_header(frame.stamp_ns, frame.frame_id)
            yield "/image", frame.stamp_ns, builder.build_image(header, frame.image, "rgb8")
            yield "/camera_info", frame.stamp_ns, builder.build_camera_info(header, frame.camera)
            yield "/lidar", frame.stamp_ns, builder.build_points(header, frame.points)

    options = ["--fixed"] * bool(case.points) + [f"--{name}={value}" for name, value in case.options.items()]
    with TemporaryDirectory() as directory:
        write_bag(Path(directory, "bag"), iter_entries(), "mcap")
        output = run_command("run", Path(directory, "bag"), "--output", Path(directory, "out"), *options)[1]
    return 1 / float(re.search(r"\(([\d.]+) Hz with", output)[1])


def measure_topics_s(frames: list[Frame], case: Case, node_names: Sequence[str]) -> float:
    """Return the median seconds from publishing an image to receiving its depth."""
    parameters = [f"{name}:={value}" for name, value in case.options.items()]
    isolate_dds()
    with init_ros([]) as executor:
        client = SoakClient(executor, frames, hz=2)
        processes = [start_node(name, parameters, "-r", "lidar:=truth") for name in node_names]
        try:
            client.wait_for_depth()
            client.spin_until(time.monotonic() + 1)
            return np.median([client.measure_latency_s() for _ in frames[::2]])
        finally:
            stop_nodes(processes)


@app.command("frames")
def measure_frames(drive: str, count: int = 20, only: str = "") -> None:
    """Time each case whose name contains `--only`, on the drive's first `--count` frames."""
    threadpool_limits(1, "blas")
    source_frames, rows = list(islice(open_source(drive), count)), []
    for name, case in tqdm([(name, case) for name, case in CASES.items() if only in name], disable=None):
        case_frames = [resize_frame(frame, case) for frame in source_frames]
        layouts = [("densifier",)] if case.points else [("pipeline",), NODE_NAMES]
        seconds = [measure_python_s(case_frames, case), measure_command_line_s(case_frames, case)]
        seconds += [measure_topics_s(case_frames, case, node_names) for node_names in layouts]
        rows.append(
            [name, *(f"{1000 * duration_s:.0f}" for duration_s in seconds), *[""] * (2 - len(layouts))]
        )
    print_table(["Median ms", "Python", "`run`", "One process", "Three processes"], rows)


@app.command("jobs")
def measure_jobs(drive: str, frame_directory: str) -> None:
    """Time whole commands, including start-up."""
    with TemporaryDirectory() as directory:
        commands = {
            "`--help`": ["--help"],
            "`run`, one frame": ["run", drive, "--frames=1", f"--output={directory}/out"],
            f"`convert`, {len(open_source(drive))} frames": ["convert", drive, f"{directory}/bag"],
            "`doctor`, with the calibration check": [
                "doctor",
                f"{directory}/bag",
                f"--picture={directory}/doctor.png",
            ],
            f"`evaluate`, {len(open_source(frame_directory))} frames": ["evaluate", frame_directory],
            "`report`, 20 of those": ["report", frame_directory, f"--output={directory}/report"],
        }
        print_table(
            ["Command", "Seconds"],
            [[name, f"{run_command(*arguments)[0]:.2f}"] for name, arguments in commands.items()],
        )


if __name__ == "__main__":
    app()
