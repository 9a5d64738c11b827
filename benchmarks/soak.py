"""Publish frames to the nodes at a fixed rate, and report loss, latency and memory.

python benchmarks/soak.py KITTI_DRIVE --frames 6000 --hz 10 [--config config/paper.yaml] [--separate]
"""

import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import rclpy
import typer
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import Executor
from scipy.spatial import KDTree
from sensor_msgs.msg import Image, PointCloud2

from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.evaluation.profiling import StageProfiler
from adaptive_lidar_ros.evaluation.simulation import Conditions, SimulationRunner
from adaptive_lidar_ros.messages.clouds import decode_points
from adaptive_lidar_ros.messages.headers import Message, get_stamp_ns
from adaptive_lidar_ros.nodes.main import init_ros, isolate_dds
from adaptive_lidar_ros.nodes.support.budget import create_budget
from adaptive_lidar_ros.nodes.support.config_file import read_config, select_values
from adaptive_lidar_ros.nodes.support.loading import load_pipeline
from adaptive_lidar_ros.nodes.support.parameters import PlannerParameters, validate_parameters
from adaptive_lidar_ros.nodes.support.sensors import SensorPublishers
from adaptive_lidar_ros.utils.units import NS_PER_S

NODE_NAMES = ("planner", "sim_driver", "completion")
DISTINCT_FRAME_COUNT = 20
STARTUP_TIMEOUT_S = 60
FRAME_TIMEOUT_S = 10
IDLE_DURATION_S = 3
DRAIN_DURATION_S = 1  # below the 2 s after which the nodes warn of silent inputs
TIMED_TOPICS = {"scan_pattern": PointCloud2, "obstacles/points": PointCloud2, "depth/image": Image}


def compute_stamp_ns(frame_index: int, hz: float) -> int:
    return NS_PER_S + round(frame_index * NS_PER_S / hz)


class SoakClient:
    """Publishes `frames` at `hz`, and records the nodes' outputs by stamp."""

    def __init__(self, executor: Executor, frames: list[Frame], hz: float) -> None:
        self.executor, self.hz = executor, hz
        self.frames = frames + frames[-2:0:-1]  # forwards, then backwards: the pose stays continuous
        node = rclpy.create_node("soak")
        executor.add_node(node)
        self.sensors = SensorPublishers(node, frames[0])
        self.publish_times_s, self.returned_m = {}, {}
        self.latencies_s = {topic: {} for topic in TIMED_TOPICS}
        self.depth_latencies_s = self.latencies_s["depth/image"]
        self.stage_ms, self.reporting_nodes = defaultdict(list), set()
        self.checked_count = self.mispaired_count = 0
        self.next_publish_s = time.monotonic()
        for topic, message_type in TIMED_TOPICS.items():
            node.create_subscription(message_type, topic, partial(self.record_latency, topic), 10)
        node.create_subscription(PointCloud2, "depth/points", lambda cloud: None, 10, raw=True)
        node.create_subscription(PointCloud2, "returns", self.on_returns, 100)
        node.create_subscription(PointCloud2, "depth/measured", self.on_measured, 10)
        node.create_subscription(DiagnosticArray, "/diagnostics", self.on_diagnostics, 10)

    def on_diagnostics(self, report: DiagnosticArray) -> None:
        self.reporting_nodes.add(report.status[0].name)
        for entry in report.status[0].values:
            if entry.key.endswith("_ms"):
                self.stage_ms[entry.key.removesuffix("_ms")].append(float(entry.value))

    def record_latency(self, topic: str, message: Message) -> None:
        stamp_ns = get_stamp_ns(message)
        self.latencies_s[topic].setdefault(stamp_ns, time.monotonic() - self.publish_times_s[stamp_ns])

    def on_returns(self, cloud: PointCloud2) -> None:
        self.returned_m.setdefault(get_stamp_ns(cloud), []).extend(decode_points(cloud)[:, 2])

    def on_measured(self, cloud: PointCloud2) -> None:
        """Count the frame as mispaired if a measured point matches none of its returns."""
        returned_m = self.returned_m.pop(get_stamp_ns(cloud), None)
        if returned_m:
            self.checked_count += 1
            residuals_m, _ = KDTree(np.array(returned_m)[:, None]).query(decode_points(cloud)[:, 2:])
            self.mispaired_count += (residuals_m > 1e-3).any()

    def spin_until(self, deadline_s: float) -> None:
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            self.executor.spin_once(timeout_sec=remaining_s)

    def publish_frame(self) -> int:
        """Publish the next frame when it is due, and return its stamp."""
        self.spin_until(self.next_publish_s)
        frame_index = len(self.publish_times_s)
        stamp_ns = compute_stamp_ns(frame_index, self.hz)
        self.publish_times_s[stamp_ns] = time.monotonic()
        self.next_publish_s = max(self.next_publish_s, time.monotonic() - 0.5 / self.hz) + 1 / self.hz
        self.sensors.publish(self.frames[frame_index % len(self.frames)], stamp_ns)
        return stamp_ns

    def format_statistics(self, stamps_ns: list[int]) -> str:
        """Format the count of `stamps_ns` without depth, and each topic's median and p99 latency in ms."""
        text = f"{sum(stamp_ns not in self.depth_latencies_s for stamp_ns in stamps_ns):5} "
        for latencies_s in self.latencies_s.values():
            times_ms = [1000 * latencies_s[stamp_ns] for stamp_ns in stamps_ns if stamp_ns in latencies_s]
            text += " {:6.0f} {:4.0f}".format(*np.percentile(times_ms or [np.nan], [50, 99]))
        return text

    def wait_for_nodes(self) -> None:
        deadline_s = time.monotonic() + STARTUP_TIMEOUT_S
        while len(self.reporting_nodes) < len(NODE_NAMES):
            if time.monotonic() > deadline_s:
                sys.exit(f"Error: the nodes did not start within {STARTUP_TIMEOUT_S} s")
            self.executor.spin_once(timeout_sec=0.1)

    def measure_latency_s(self) -> float:
        """Return the latency of one frame with no other in flight; +Inf on a timeout."""
        stamp_ns = self.publish_frame()
        deadline_s = self.publish_times_s[stamp_ns] + FRAME_TIMEOUT_S
        while stamp_ns not in self.depth_latencies_s and time.monotonic() < deadline_s:
            self.executor.spin_once(timeout_sec=0.1)
        return self.depth_latencies_s.get(stamp_ns, np.inf)

    def wait_for_depth(self) -> float:
        """Publish frames until depth arrives, and return the elapsed seconds."""
        start_s, first_stamp_ns = time.monotonic(), self.publish_frame()
        while max(self.depth_latencies_s, default=0) < first_stamp_ns:
            if time.monotonic() - start_s > STARTUP_TIMEOUT_S:
                sys.exit(f"Error: no depth within {STARTUP_TIMEOUT_S} s")
            self.publish_frame()
        return time.monotonic() - start_s


def stop_nodes(processes: Collection[subprocess.Popen]) -> float:
    """Interrupt all `processes`, and return the seconds until the last has exited."""
    start_s = time.monotonic()
    for process in processes:
        process.send_signal(signal.SIGINT)
    for process in processes:
        process.wait()
    return time.monotonic() - start_s


def get_cpu_time_s(processes: dict[str, subprocess.Popen]) -> float:
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes.values())


def get_memory_mb(processes: dict[str, subprocess.Popen]) -> float:
    """Return the sum of the resident sizes, which counts a shared page once per process."""
    return sum(psutil.Process(process.pid).memory_info().rss for process in processes.values()) / 1e6


def start_node(name: str, parameters: Iterable[str], *options: str) -> subprocess.Popen:
    code = f"from adaptive_lidar_ros.nodes.main import {name}; {name}()"
    arguments = [argument for parameter in parameters for argument in ("-p", parameter)]
    return subprocess.Popen([sys.executable, "-c", code, "--ros-args", *options, *arguments])


def measure_python_s(frames: list[Frame], settings: PlannerParameters, hz: float) -> tuple[float, float]:
    """Return the median wall and processor seconds of plan + complete, without nodes and the simulator."""
    pipeline, profiler = load_pipeline(settings, "plan", "complete"), StageProfiler(sample_memory=False)
    processor_s = []

    @contextmanager
    def time_stage(stage: str) -> Iterator[None]:
        start_s = time.process_time()
        with profiler(stage):
            yield
        processor_s[-1] += time.process_time() - start_s

    conditions = Conditions(memory=settings.memory, aim_ahead=settings.aim_ahead)
    runner = SimulationRunner(pipeline, create_budget(settings, pipeline.scanner), conditions, time_stage)
    wall_s = []
    for index, frame in enumerate(frames):
        processor_s.append(0.0)
        profiler.seconds.clear()
        scan = runner.scan(replace(frame, stamp_ns=compute_stamp_ns(index, hz)))
        with time_stage("complete"):
            scan.complete(pipeline)
        wall_s.append(sum(profiler.seconds.values()))
    return np.median(wall_s), np.median(processor_s)


def read_planner_settings(config: Path | None, parameters: Iterable[str]) -> PlannerParameters:
    values = select_values(read_config(config), "", "planner") if config else {}
    values |= dict(parameter.split(":=") for parameter in parameters)
    names = values.keys() & PlannerParameters.model_fields
    return validate_parameters(PlannerParameters, {name: values[name] for name in names})


def measure_idle_fraction(client: SoakClient, processes: dict[str, subprocess.Popen]) -> float:
    """Return the nodes' load in cores. Call it at their start, before they warn of silent inputs."""
    client.wait_for_nodes()
    before_s = get_cpu_time_s(processes)
    client.spin_until(time.monotonic() + IDLE_DURATION_S)
    return (get_cpu_time_s(processes) - before_s) / IDLE_DURATION_S


def report_soak(client: SoakClient, processes: dict[str, subprocess.Popen], frame_count: int) -> None:
    """Publish `frame_count` frames, and print each tenth's statistics and the totals."""
    intervals, before_s, client_before_s = [], get_cpu_time_s(processes), time.process_time()
    for interval in np.array_split(np.arange(frame_count), min(10, frame_count)):
        intervals.append(([client.publish_frame() for _ in interval], get_memory_mb(processes)))
    client.spin_until(time.monotonic() + DRAIN_DURATION_S)
    nodes_ms = 1000 * (get_cpu_time_s(processes) - before_s) / frame_count
    client_ms = 1000 * (time.process_time() - client_before_s) / frame_count
    print("frames  lost   to pattern   obstacles       depth  memory")
    print("              median  p99 median  p99 median  p99      MB")
    stamps_ns = []
    for interval, memory_mb in intervals:
        stamps_ns += interval
        print(f"{len(stamps_ns):6} {client.format_statistics(interval)} {memory_mb:7.0f}")
    print(f"   all {client.format_statistics(stamps_ns)} {max(mb for _, mb in intervals):7.0f}")
    print(f"{client.mispaired_count} of {client.checked_count} frames held a return from another frame")
    print(
        ", ".join(f"{stage} {np.median(times_ms):.0f}" for stage, times_ms in client.stage_ms.items()), "ms"
    )
    print(f"processor per published frame: nodes {nodes_ms:.0f} ms, this benchmark {client_ms:.0f} ms")


def run_soak(
    source_path: str,
    frames: int = 6000,
    hz: float = 10,
    config: Path | None = None,
    restart: bool = False,
    separate: bool = False,
    parameter: list[str] | None = None,
) -> None:
    """With `--restart`, also kill each process in turn and measure the time until depth resumes.

    `--separate` runs each node in its own process. Each `--parameter` is NAME:=VALUE.
    """
    isolate_dds()
    source = open_source(source_path)
    parameters = [f"scanner:={source.scanner}", *(parameter or ())]
    options = ["--params-file", str(config)] if config else []
    names = NODE_NAMES if separate else ("pipeline",)
    with init_ros([]) as executor:
        client = SoakClient(executor, list(islice(source, DISTINCT_FRAME_COUNT)), hz)
        processes = {name: start_node(name, parameters, *options) for name in names}
        try:
            print(f"idle: {measure_idle_fraction(client, processes):.1%} of a core")
            client.wait_for_depth()
            report_soak(client, processes, frames)
            for name in names if restart else ():
                processes[name].kill()
                processes[name].wait()
                processes[name] = start_node(name, parameters, *options)
                print(f"depth again {client.wait_for_depth():.1f} s after {name} was killed")
        finally:
            print(f"exit after {stop_nodes(processes.values()):.1f} s")
        wall_s, processor_s = measure_python_s(client.frames, read_planner_settings(config, parameters), hz)
        print(
            f"Python, plan + complete: median {1000 * wall_s:.0f} ms, processor {1000 * processor_s:.0f} ms"
        )


if __name__ == "__main__":
    typer.run(run_soak)
