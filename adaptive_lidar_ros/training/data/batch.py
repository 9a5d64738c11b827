"""The training batch. Positions are normalized to [-1, 1], and the prior's grid is (h, w) = (H, W) / 2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_EMPTY = torch.empty(0)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """B frames. Before `stack`, an instance is one sample, whose tensors lack the first axis."""

    image: Tensor  # (B, 3, H, W) RGB from 0 to 255
    sky_labels: Tensor  # (B, h, w) as in `Example`
    lens: Tensor  # (B, 2, 2) as from `compute_lens`
    truth: Tensor  # (B, N, 3) x, y and log-depth, in random order, repeated to fill N rows
    valid: Tensor  # (B, N) false on the repeated rows
    top: Tensor  # (B,) the y above which nothing was measured
    log_scale: Tensor  # (B,) the augmentation's change of world scale

    # The trainer sets this on the device.
    patches: Tensor = _EMPTY  # `image` at the backbone's resolution

    # These are empty unless the stage's `add_targets` sets them.
    returns: Tensor = _EMPTY  # (B, M, 4) x, y, log-depth and weight
    bilateral_log_depth: Tensor = _EMPTY  # (B, 1, h, w) the bilateral solver's output for `returns`
    nearest_truth: Tensor = _EMPTY  # (B, 3, h, w) the truth point nearest to each cell
    inpainted_depth_m: Tensor = _EMPTY  # (B, 1, H, W)
    slopes: Tensor = _EMPTY  # (B, N, 2) gradient of log inverse depth at `truth`
    has_exact_slopes: Tensor = _EMPTY  # (B,)

    # These are empty unless the stage's `run_frozen` sets them.
    backbone_features: Tensor = _EMPTY
    prior_maps: Tensor = _EMPTY  # (B, CHANNELS, h, w)

    @classmethod
    def stack(cls, samples: Sequence["Batch"]) -> "Batch":
        fields = [vars(sample) for sample in samples]
        return cls(**{name: torch.stack([tensors[name] for tensors in fields]) for name in fields[0]})

    @property
    def scaled_truth(self) -> Tensor:
        """`truth` with `log_scale` added to its log-depth."""
        return self.truth + functional.pad(self.log_scale[:, None, None], (2, 0))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in vars(self).values())

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(**{name: function(tensor) for name, tensor in vars(self).items()})

    def pin_memory(self) -> "Batch":
        """`DataLoader` calls this when training on a GPU."""
        return self.map_tensors(Tensor.pin_memory)
