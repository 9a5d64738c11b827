"""The definition of a training stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ..data.batch import Batch
from ..data.batch_source import AddTargets

Metrics = dict[str, Tensor]
"""Scalars by name. "loss" is minimized, and the others are only reported."""


@dataclass(frozen=True, kw_only=True)
class TrainingStage:
    name: str
    parameter_groups: Sequence[tuple[nn.Module, float]]  # each module to train, and its peak learning rate
    compute_metrics: Callable[[Batch], Metrics]
    add_targets: AddTargets | None = None
    run_frozen: Callable[[Batch], Batch] | None = None  # adds the output of a costly frozen network
    train_mode_modules: tuple[nn.Module, ...] = ()  # other modules with active dropout and batch statistics
    use_plain_adam: bool = False  # at a constant rate, in place of Muon, AdamW and the schedule
    criterion: str = "loss"  # the metric whose minimum on held-out frames selects the final weights
    norm_freeze_progress: float = 1.0  # from which batch normalization uses its running statistics
