"""`adaptive-lidar demo`."""

import statistics
import time
from importlib.util import find_spec
from typing import Annotated

import typer

from ..utils.exceptions import ConfigurationError, InputError
from . import options, parsing
from .options import DEFAULTS

Source = Annotated[
    str | None,
    typer.Argument(
        help="A bag, a KITTI raw drive or a frame directory. [default: street]", metavar="[SOURCE]"
    ),
]


def demo(
    context: typer.Context,
    source: Source = None,
    output: options.Output = None,
    view: options.View = False,
    recording: options.Recording = None,
    model: options.Model = DEFAULTS.model,
    planner: options.Planner = DEFAULTS.planner,
    objective: options.Objective = DEFAULTS.objective,
    completer: options.Completer = DEFAULTS.completer,
    scanner: options.Scanner = None,
    rays: options.Rays = None,
    budget_ms: options.BudgetMs = None,
    rounds: options.Rounds = 1,
    memory: options.Memory = True,
    frames: options.Frames = None,
    fast: options.Fast = False,
    device: options.Device = DEFAULTS.device,
) -> None:
    """Play a recording through the live ROS 2 nodes. It needs no ROS installation.

    The nodes run in this process and communicate over DDS on this host only. No frame is dropped.
    """
    if find_spec("rclpy") is None:
        raise ConfigurationError(
            "the demo needs rclpy: source your ROS 2, or in the checkout run pip install '.[ros]'"
        )
    if rays is not None and budget_ms is not None:
        raise ConfigurationError("give --rays or --budget-ms, not both")
    from ..core.result import Result
    from ..datasets.frames import Frame
    from ..datasets.sources import open_source
    from ..nodes.demo import play_frames
    from .progress import iter_frames
    from .writers.run_directory import RunWriter
    from .writers.viewer import open_optional_viewer

    writer, frame_source = RunWriter(output), open_source(source, street_frames=frames)
    settings = parsing.parse_settings(context, planner, completer, scanner or frame_source.scanner)
    budget = {"rays": rays, "budget_ms": budget_ms, "rounds": rounds, "memory": memory}
    parameters = settings.model_dump() | {name: value for name, value in budget.items() if value is not None}
    print(f"{frame_source.description}: {planner} + {completer}, scanner {settings.scanner}", flush=True)
    start_s = time.perf_counter()

    def handle_result(frame: Frame, result: Result) -> None:
        writer.add_frame(frame.name, result, frame.truth.depth)
        if show_result:
            show_result(result)

    with open_optional_viewer(view, recording) as show_result, writer:
        played_count, latencies_s = play_frames(iter_frames(frame_source, frames), parameters, handle_result)
    if not latencies_s:
        raise InputError("no frame produced depth; see the nodes' log above")
    rate_hz = 1 / statistics.mean(latencies_s)
    print(
        f"{len(latencies_s)} of {played_count} frames through the nodes at {rate_hz:.1f} Hz, "
        f"one at a time ({time.perf_counter() - start_s:.0f} s in total, with startup, reading and writing)"
    )
    print(writer.format_summary())
