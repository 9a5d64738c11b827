"""The interface of a completer, ours or a user's."""

from dataclasses import dataclass, field
from typing import Protocol

from ..core.prior import Prior
from ..geometry.camera import Camera
from ..model.model import Model
from ..utils.arrays import FloatArray, ImageArray


@dataclass(frozen=True, kw_only=True)
class CompletionContext:
    image: ImageArray  # (H, W, 3) RGB
    camera: Camera
    points: FloatArray  # (N, 3) returns in the optical frame, without outliers; N is at least 1
    prior: Prior
    gp_log_depth: FloatArray  # the estimate of `gp`, at twice the prior's resolution
    model: Model


@dataclass(frozen=True)
class DepthEstimate:
    log_depth: FloatArray  # natural logarithm of metres, over the whole image at any resolution
    extras: dict[str, FloatArray] = field(default_factory=dict)  # further maps, for `Result.extras`


class Completer(Protocol):
    def __call__(self, context: CompletionContext, /) -> DepthEstimate:
        """Return dense depth. The pipeline adds stddev, sky and the measured pixels."""
