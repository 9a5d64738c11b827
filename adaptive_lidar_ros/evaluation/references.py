"""Timing of the pipeline and the reference networks, interleaved on the same runtime and thread count."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from ..model.device import select_provider
from ..model.network import OnnxNetwork
from ..pipeline import Pipeline
from .benchmark import BenchmarkCase, iter_street_frames
from .profiling import StageProfiler, summarize_durations
from .simulation import Conditions, SimulationRunner

_PIPELINE_NAME = "ours: plan + complete"
_TIME_SLICE_S = 1.0  # a workload repeats until this time has passed

Workload = Callable[[StageProfiler], None]

_workload: Workload  # set once in each worker process, which isolates the workload's peak memory


def compare_with_references(case: BenchmarkCase, directory: Path, slice_count: int) -> list[dict[str, Any]]:
    """Time the pipeline, then each reference that `write_references` wrote to `directory`."""
    paths = {_PIPELINE_NAME: None} | {path.name: path for path in sorted(directory.iterdir())}
    durations_s: dict[str, list[float]] = {name: [] for name in paths}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(get_context("spawn").Pool(1)) for name in paths}
        peak_mb = {name: pools[name].apply(_load_workload, [case, path]) for name, path in paths.items()}
        for _ in range(slice_count):
            for name, pool in pools.items():
                durations_s[name] += pool.apply(_run_time_slice)
    return [
        {
            "name": name,
            "runs": len(values),
            **summarize_durations(values),
            "peak_mb": peak_mb[name],
            "ratio": float(np.median(values) / np.median(durations_s[_PIPELINE_NAME])),
        }
        for name, values in durations_s.items()
    ]


def _load_workload(case: BenchmarkCase, reference_directory: Path | None) -> float:
    """Set this process's workload and run it once. Return the peak memory of that run in MB."""
    global _workload
    if reference_directory is None:
        _workload = _create_pipeline_workload(case)
    else:
        _workload = _create_reference_workload(case, reference_directory)
    _workload(profiler := StageProfiler())
    return max(profiler.peak_mb.values())


def _run_time_slice() -> list[float]:
    durations_s, deadline_s = [], time.monotonic() + _TIME_SLICE_S
    while time.monotonic() < deadline_s:
        _workload(profiler := StageProfiler(sample_memory=False))
        durations_s.append(sum(profiler.seconds.values()))
    return durations_s


def _create_pipeline_workload(case: BenchmarkCase) -> Workload:
    pipeline, frame = Pipeline(**case.settings.model_dump()), next(iter_street_frames(case.image_size, 1))

    def run_pipeline(profiler: StageProfiler) -> None:
        scan = SimulationRunner(pipeline, case.budget, Conditions(), profiler).scan(frame)
        with profiler("complete"):
            scan.complete(pipeline)

    return run_pipeline


def _create_reference_workload(case: BenchmarkCase, directory: Path) -> Workload:
    """Return a workload of the networks alone, in float32 as their authors run them."""
    provider, thread_count = select_provider(case.settings.device), case.settings.threads
    calls = [
        partial(
            OnnxNetwork(
                graph,
                load_file(graph.with_suffix(".weights")),
                provider,
                thread_count,
                reduced_precision=False,
            ),
            **load_file(graph.with_suffix(".inputs")),
        )
        for graph in directory.glob("*.onnx")
    ]

    def run_networks(profiler: StageProfiler) -> None:
        with profiler("networks"):
            for call in calls:
                call()

    return run_networks
