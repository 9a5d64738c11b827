"""A node's throttled logging, and its status on /diagnostics (REP 107)."""

import re
import time
from collections import Counter, deque

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

STATUS_WINDOW_S = 2.0
_LOG_THROTTLE_S = 10.0


class Diagnostics:
    def __init__(self, node: Node) -> None:
        self.counts = Counter({"frames": 0, "dropped": 0, "faults": 0})
        self.values: dict[str, str] = {}
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._frame_times_s: deque[float] = deque(maxlen=20)
        self._fault, self._fault_s = "", -STATUS_WINDOW_S
        self._log_times_s: dict[str, float] = {}
        self._logged_once: set[str] = set()

    def record_frame(self, **timings_s: float) -> None:
        """Count a published frame, and record the duration of each stage."""
        self.counts["frames"] += 1
        self._frame_times_s.append(time.monotonic())
        self.values |= {f"{stage}_ms": f"{seconds * 1000:.1f}" for stage, seconds in timings_s.items()}

    def report_fault(self, cause: str) -> None:
        """Count and report a message that could not be used."""
        self.counts["faults"] += 1
        self.report_degraded(cause)

    def report_degraded(self, cause: str) -> None:
        """Report `cause` in the log and the status, without counting a fault."""
        self._fault, self._fault_s = cause, time.monotonic()
        self.log_warning(cause)

    def log_warning(self, text: str) -> None:
        """Log `text` at most once per `_LOG_THROTTLE_S`. Texts that differ only in numbers are equal."""
        now, key = time.monotonic(), re.sub(r"[-\d.]+", "", text)
        self._log_times_s = {
            old: time_s for old, time_s in self._log_times_s.items() if now - time_s < _LOG_THROTTLE_S
        }
        if key not in self._log_times_s:
            self._log_times_s[key] = now
            self._node.get_logger().warning(text)

    def log_once(self, text: str) -> None:
        if text not in self._logged_once:
            self._logged_once.add(text)
            self._node.get_logger().info(text)

    def publish(self, problems: list[str], active: bool) -> None:
        """Publish ERROR for any of `problems` or for faults without output; WARN for faults with output."""
        now, times = time.monotonic(), self._frame_times_s
        has_output = bool(times) and now - times[-1] < STATUS_WINDOW_S
        faults = [self._fault] if now - self._fault_s < STATUS_WINDOW_S else []
        if not active:
            level, text = DiagnosticStatus.WARN, "inactive"
        elif problems or faults:
            level = DiagnosticStatus.WARN if has_output and not problems else DiagnosticStatus.ERROR
            text = "; ".join(problems + faults)
        else:
            level, text = DiagnosticStatus.OK, "running" if has_output else "idle"
        rate_hz = (len(times) - 1) / (times[-1] - times[0]) if has_output and len(times) > 1 else 0.0
        values = {"rate_hz": f"{rate_hz:.1f}", **self.counts, **self.values}
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name(),
            message=text,
            hardware_id="adaptive_lidar",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
