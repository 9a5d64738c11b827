"""Wall time and peak memory of named stages."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import psutil

_SAMPLE_PERIOD_S = 0.001


class StageProfiler:
    """`with profiler(stage):` accumulates `seconds[stage]`, and with `sample_memory` `peak_mb[stage]`."""

    def __init__(self, sample_memory: bool = True) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.peak_mb: dict[str, float] = defaultdict(float)
        self.sample_memory = sample_memory

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        with self._track_peak_memory(stage) if self.sample_memory else nullcontext():
            start_s = time.perf_counter()
            yield
            self.seconds[stage] += time.perf_counter() - start_s

    @contextmanager
    def _track_peak_memory(self, stage: str) -> Iterator[None]:
        stop_event = threading.Event()

        def poll_memory() -> None:
            process, is_stopped = psutil.Process(), False
            while not is_stopped:
                is_stopped = stop_event.wait(_SAMPLE_PERIOD_S)
                self.peak_mb[stage] = max(self.peak_mb[stage], process.memory_info().rss / 1e6)

        thread = threading.Thread(target=poll_memory, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def summarize_durations(durations_s: Sequence[float]) -> dict[str, float]:
    return {
        "median_ms": 1000 * float(np.median(durations_s)),
        "p99_ms": 1000 * float(np.percentile(durations_s, 99)),
    }
