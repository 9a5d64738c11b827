"""A drive along a synthetic street, as a source of frames."""

from __future__ import annotations

from collections.abc import Iterator

from ..utils.units import NS_PER_S
from .frames import Frame
from .streets import Street

DEFAULT_FRAME_COUNT = 40
PERIOD_NS = 100_000_000
_START_NS = 1_000_000_000  # a stamp of 0 means that a frame has no time


class StreetDrive:
    """A sequence of frames at 10 Hz, each rendered on demand."""

    scanner = "ideal"

    def __init__(self, street: Street, frame_count: int = DEFAULT_FRAME_COUNT) -> None:
        self.street, self.frame_count = street, frame_count
        self.description = f"synthetic street {street.seed}"

    def __len__(self) -> int:
        return self.frame_count

    def __iter__(self) -> Iterator[Frame]:
        return map(self.render_frame, range(self.frame_count))

    def render_frame(self, index: int) -> Frame:
        snapshot = self.street.truth(index * PERIOD_NS / NS_PER_S)
        rendered = snapshot.render_frame()
        return Frame(
            name=f"{index:010d}",
            image=rendered.image,
            camera=rendered.camera,
            depth_m=rendered.depth,
            stamp_ns=_START_NS + index * PERIOD_NS,
            world_from_camera=rendered.world_from_camera,
            twist=self.street.twist,
            scene=snapshot,
        )
