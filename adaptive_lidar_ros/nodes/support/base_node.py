"""The base class of the nodes: lifecycle, parameters, inputs and error handling."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType  # type: ignore[attr-defined]
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.publisher import PublisherEventCallbacks  # type: ignore[attr-defined]

from ...geometry.calibration import Calibration
from ...utils.exceptions import AdaptiveLidarError, ConfigurationError
from .declaration import declare_settings, is_built_in
from .diagnostics import STATUS_WINDOW_S, Diagnostics
from .inputs import QOS_DEPTH, Input
from .parameters import BaseNodeParameters, validate_parameters

Settings = TypeVar("Settings", bound=BaseNodeParameters)
Item = TypeVar("Item")

_TICK_S = 0.25
_TICKS_PER_REPORT = 4
_STARTUP_TIMEOUT_S = 10.0


class BaseNode(LifecycleNode, Generic[Settings]):
    """A lifecycle node that starts active, or raises ConfigurationError.

    Callbacks only store messages. `process_frame` runs once none is queued, so it sees the newest.
    """

    calibration = Calibration()

    def __init__(self, name: str, schema: type[Settings], **options: Any) -> None:
        # Allow undeclared names, so that `_on_set_parameters` can reject them and list the valid ones.
        super().__init__(name, allow_undeclared_parameters=True, **options)
        try:
            self._initialize(schema)
        except Exception:
            self.destroy_node()  # type: ignore[no-untyped-call]
            raise

    def _initialize(self, schema: type[Settings]) -> None:
        self.settings = declare_settings(self, schema)
        self.diagnostics = Diagnostics(self)
        self._inputs: list[Input] = []
        self._active = self._has_new_input = False
        self._deferral_count = self._tick_count = 0
        self._configure_error = ""
        self._start_s = time.monotonic()
        if self.trigger_configure() != TransitionCallbackReturn.SUCCESS:  # type: ignore[no-untyped-call]
            raise ConfigurationError(self._configure_error)
        self._guard_condition = self.create_guard_condition(self._process_when_drained)
        self.create_topics()
        self.add_on_set_parameters_callback(self._on_set_parameters)
        # A steady clock, so that ticks continue while /clock is not published.
        self.create_timer(_TICK_S, self._on_tick, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.trigger_activate()  # type: ignore[no-untyped-call]

    def load_settings(self, settings: Settings) -> None:
        """Apply `settings`, or raise AdaptiveLidarError without changing any state."""
        raise NotImplementedError

    def create_topics(self) -> None:
        """Create the inputs and outputs."""
        raise NotImplementedError

    def reset_state(self) -> None:
        """Discard all queued and pending frames."""
        raise NotImplementedError

    def process_frame(self) -> None:
        """Process one frame, if one is ready."""
        raise NotImplementedError

    def list_problems(self) -> list[str]:
        """Return the conditions that currently prevent output."""
        raise NotImplementedError

    def create_input(
        self,
        topic: str,
        types: Sequence[type],
        callback: Callable[[Any], None],
        triggers_processing: bool = True,
        **qos: Any,
    ) -> Input:
        def on_message(message: Any) -> None:
            # A latched message arrives only once, so store it even while inactive.
            if self._active or qos.get("latched"):
                with self.catch_errors(f"{self.resolve_topic_name(topic)}: "):
                    callback(message)
                if triggers_processing:
                    self.schedule_processing()

        self._inputs.append(Input(self, topic, types, on_message, **qos))
        return self._inputs[-1]

    def create_output(self, topic: str, message_type: type) -> Any:
        """Create a reliable publisher, which matches any subscriber (REP 2003)."""
        # The executor would poll each default event handler before every callback.
        callbacks = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_lifecycle_publisher(message_type, topic, QOS_DEPTH // 2, event_callbacks=callbacks)  # type: ignore[no-untyped-call]

    def enqueue_frame(self, queue: deque[Item], item: Item) -> None:
        queue.append(item)
        while len(queue) > self.settings.queue_size:
            queue.popleft()
            self.diagnostics.counts["dropped"] += 1

    def check_input_timeout(self, source: Input, hint: str) -> list[str]:
        """Return a problem if `source` received no message within `STATUS_WINDOW_S`."""
        if source.last_message_s is not None and time.monotonic() - source.last_message_s < STATUS_WINDOW_S:
            return []
        return [f"nothing arrives on {source.topic}: {hint}"]

    def schedule_processing(self) -> None:
        self._has_new_input = True
        self._guard_condition.trigger()

    @contextmanager
    def catch_errors(self, prefix: str = "") -> Iterator[None]:
        """Report any exception as a fault, so that the node continues with the next frame."""
        try:
            yield
        except Exception as error:
            self.diagnostics.report_fault(prefix + _describe_error(error))

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self.load_settings(self.settings)
        except Exception as error:  # rclpy would discard it without logging.
            self._configure_error = _describe_error(error)
            if self._inputs:
                self.diagnostics.report_fault(self._configure_error)
            return TransitionCallbackReturn.FAILURE
        return super().on_configure(state)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.reset_state()
        self._active = True
        return super().on_activate(state)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._active = False
        return super().on_deactivate(state)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._active = False
        return super().on_shutdown(state)

    def _process_when_drained(self) -> None:
        if self._has_new_input and self._deferral_count < 2 * QOS_DEPTH:
            self._has_new_input, self._deferral_count = False, self._deferral_count + 1
            self._guard_condition.trigger()
        elif self._active:
            self._deferral_count = 0
            with self.catch_errors():
                self.process_frame()

    def _on_tick(self) -> None:
        for source in self._inputs:
            with self.catch_errors(f"{source.topic}: "):
                source.update_subscriptions()
        # Timers run before subscriptions: calling `process_frame` here could miss newer messages.
        self._guard_condition.trigger()
        self._tick_count += 1
        if self._tick_count % _TICKS_PER_REPORT == 0:
            problems = [source.problem for source in self._inputs if source.problem] + self.list_problems()
            self.diagnostics.publish(problems, self._active)
            # Log no warning for `_STARTUP_TIMEOUT_S` after start: publishers may start later.
            if self._active and problems and time.monotonic() - self._start_s > _STARTUP_TIMEOUT_S:
                self.diagnostics.log_warning(problems[0])

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {
            parameter.name: parameter.value for parameter in parameters if not is_built_in(parameter.name)
        }
        try:
            settings = validate_parameters(type(self.settings), self.settings.model_dump() | changes)
            self._check_shared_parameters(settings)
            self.load_settings(settings)
        except Exception as error:
            return SetParametersResult(successful=False, reason=_describe_error(error))
        self.settings = settings
        return SetParametersResult(successful=True)

    def _check_shared_parameters(self, settings: Settings) -> None:
        """Raise ConfigurationError if the node is active and `settings` changes one of `shared_names`."""
        for name in settings.shared_names:
            if self._active and (value := getattr(settings, name)) != getattr(self.settings, name):
                raise ConfigurationError(
                    f"{name} must be the same on all nodes, so it cannot change while this one is active: "
                    f"launch again with {name}:={value}, or deactivate each node, set it, and activate them"
                )


def _describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, AdaptiveLidarError) else f"{type(error).__name__}: {error}"
