"""The state between frames: the previous frame's memory, and the camera's motion since its exposure."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..core.memory import Memory
from ..geometry.poses import validate_rigid
from ..geometry.transform_buffer import MAX_GAP_NS
from ..utils.arrays import FloatArray

PoseLookup: TypeAlias = Callable[[int], FloatArray | None]
"""Returns the (4, 4) `world_from_camera` at a stamp in nanoseconds, or None if it is unknown."""


class FrameHistory:
    """Supplies `previous` and `motion` for each frame. A frame that is never finished clears the memory."""

    def __init__(self) -> None:
        self.remembered_frame_count = 0  # finished frames that held returns of earlier ones
        self.remembered_return_count = 0  # such returns in the current frame, once it is finished
        self.motion_source: Literal["none", "odometry", "images"] = "none"  # of the current frame
        self._memory: Memory | None = None
        self._stamp_ns = 0
        self._pose: FloatArray | None = None

    def start_frame(
        self, stamp_ns: int, world_from_camera: ArrayLike | PoseLookup | None, use_memory: bool
    ) -> tuple[Memory | None, FloatArray | None]:
        """Return the previous frame's memory and the (4, 4) `current_from_previous`.

        Both are None after a time jump. Only the motion is None if either frame's pose is unknown, which
        makes the pipeline estimate it from the images.
        """
        memory, previous_stamp_ns, previous_pose = self._memory, self._stamp_ns, self._pose
        self._memory, self.remembered_return_count, self.motion_source = None, 0, "none"
        self._stamp_ns, self._pose = stamp_ns, _resolve_pose(world_from_camera, stamp_ns)
        if memory is None or not use_memory or _is_time_jump(previous_stamp_ns, stamp_ns):
            return None, None
        if callable(world_from_camera):
            # Odometry that arrived after the previous image makes its pose more exact.
            previous_pose = _resolve_pose(world_from_camera, previous_stamp_ns)
        if previous_pose is None or self._pose is None:
            self.motion_source = "images"
            return memory, None
        self.motion_source = "odometry"
        motion: FloatArray = np.linalg.inv(self._pose) @ previous_pose
        return memory, motion

    def finish_frame(self, memory: Memory) -> None:
        """Keep the current frame's `memory` for the next frame."""
        self._memory = memory
        self.remembered_return_count = int(np.count_nonzero(memory.returns.age))
        if self.remembered_return_count:
            self.remembered_frame_count += 1


def _is_time_jump(previous_ns: int, current_ns: int) -> bool:
    """Two frames without stamps count as consecutive."""
    is_stamped = bool(previous_ns or current_ns)
    return is_stamped and not 0 < current_ns - previous_ns <= MAX_GAP_NS


def _resolve_pose(poses: ArrayLike | PoseLookup | None, stamp_ns: int) -> FloatArray | None:
    pose = poses(stamp_ns) if callable(poses) else poses
    return None if pose is None else validate_rigid(pose, "world_from_camera").copy()
