"""The diagnostics of a node that keeps memory between frames."""

from ...scheduler import FrameHistory
from .diagnostics import Diagnostics


def report_memory(diagnostics: Diagnostics, history: FrameHistory, camera_frame: str) -> None:
    """Report the frame that `history` has just finished."""
    diagnostics.values |= {
        "remembered": str(history.remembered_return_count),
        "remembered_frames": str(history.remembered_frame_count),
        "motion": history.motion_source,
    }
    if history.motion_source == "images":
        diagnostics.log_once(
            f"no odometry or TF gives the pose of {camera_frame!r}, so memory takes the motion from the "
            "images, and returns are not moved to the exposure: set odom_topic, or publish TF from `odom`"
        )
