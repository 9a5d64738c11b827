"""The frame loop of a fixed LiDAR."""

from __future__ import annotations

from numpy.typing import ArrayLike

from ..core.prior import Prior
from ..core.result import Result
from ..geometry.camera import Camera
from ..geometry.floor import Floor
from ..pipeline import Pipeline
from ..utils.arrays import ImageArray
from .history import FrameHistory, PoseLookup


class FrameDensifier:
    """Calls `Pipeline.densify` on consecutive frames, each with the memory of the one before.

    `pipeline` and `use_memory` may be assigned for the following frames.
    An exception discards that frame and the memory, and the densifier stays usable.
    """

    def __init__(self, pipeline: Pipeline, *, use_memory: bool = True) -> None:
        self.pipeline, self.use_memory = pipeline, use_memory
        self.history = FrameHistory()

    def densify(
        self,
        image: ImageArray,
        camera: Camera,
        points: ArrayLike,
        stamp_ns: int = 0,
        *,
        world_from_camera: ArrayLike | PoseLookup | None = None,
        origin: ArrayLike | None = None,
        floor: Floor | None = None,
        prior: Prior | None = None,
    ) -> Result:
        """Compute the next frame's depth.

        `stamp_ns` and `world_from_camera` are as in `FrameScheduler.add_image`, the rest as in `Pipeline`.
        """
        previous, motion = self.history.start_frame(stamp_ns, world_from_camera, self.use_memory)
        result = self.pipeline.densify(
            image, camera, points, origin=origin, previous=previous, motion=motion, prior=prior, floor=floor
        )
        if self.use_memory:
            self.history.finish_frame(result.memory)
        return result
