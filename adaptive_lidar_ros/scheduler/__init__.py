"""The frame loops, for a steerable LiDAR and for a fixed one. They do no I/O and read no clock."""

from .budget import Budget
from .fixed import FrameDensifier
from .history import FrameHistory
from .steered import FrameScheduler, Region, RequestId, ScannedFrame, ScanRequest

__all__ = [
    "Budget",
    "FrameDensifier",
    "FrameHistory",
    "FrameScheduler",
    "Region",
    "RequestId",
    "ScanRequest",
    "ScannedFrame",
]
