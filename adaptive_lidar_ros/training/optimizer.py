"""Muon (Jordan et al., 2024) for hidden convolutions, and AdamW for all other parameters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Jordan's; they move each singular value toward 1


@dataclass(frozen=True, kw_only=True)
class _OptimizerTuning:
    weight_decay: float = 0.05  # per unit of learning rate
    muon_momentum: float = 0.9
    adam_betas: tuple[float, float] = (0.9, 0.98)  # a short average, for short stages
    muon_update_rms: float = 0.2  # about AdamW's, so that both take the same learning rate
    newton_schulz_step_count: int = 5
    min_muon_channel_count: int = 16  # narrower convolutions are input or output layers
    max_gradient_norm: float = 2.0  # limits the effect of one outlying batch


_TUNING = _OptimizerTuning()


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalized updates, which converges faster than AdamW in short runs.

    torch's own takes only matrices and computes in bfloat16, which on most CPUs costs as much as the network.
    """

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
                gradient = weight.grad.flatten(1)
                momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(gradient))
                momentum.lerp_(gradient, 1 - _TUNING.muon_momentum)
                update = _orthogonalize_matrix(gradient.lerp(momentum, _TUNING.muon_momentum))
                scale = _TUNING.muon_update_rms * max(update.shape) ** 0.5
                weight.sub_(
                    _TUNING.weight_decay * weight + scale * update.reshape(weight.shape), alpha=group["lr"]
                )


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    (a, b, c), matrix = _NEWTON_SCHULZ_COEFFICIENTS, matrix / (matrix.norm() + 1e-7)
    for _ in range(_TUNING.newton_schulz_step_count):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


class StageOptimizer:
    def __init__(self, parameter_groups: Iterable[tuple[nn.Module, float]], use_plain_adam: bool) -> None:
        """`use_plain_adam` selects Adam alone, without weight decay or gradient clipping."""
        rates: dict[Tensor, float] = {
            parameter: rate
            for module, rate in parameter_groups
            for parameter in module.parameters()
            if parameter.requires_grad
        }
        self.parameters = list(rates)
        self._max_gradient_norm = torch.inf if use_plain_adam else _TUNING.max_gradient_norm
        muon_groups = []
        adam_parameters: dict[float, list[Tensor]] = {rate: [] for rate in rates.values()}
        for parameter, rate in rates.items():
            is_hidden = parameter.ndim == 4 and min(parameter.shape[:2]) >= _TUNING.min_muon_channel_count
            if is_hidden and not use_plain_adam:
                muon_groups.append({"params": [parameter], "peak_rate": rate})
            else:
                adam_parameters[rate].append(parameter)
        adam_groups = [{"params": group, "peak_rate": rate} for rate, group in adam_parameters.items()]
        self._optimizers: list[torch.optim.Optimizer]
        if use_plain_adam:
            self._optimizers = [torch.optim.Adam(adam_groups)]
        else:
            adam = torch.optim.AdamW(
                adam_groups, betas=_TUNING.adam_betas, weight_decay=_TUNING.weight_decay, foreach=True
            )
            self._optimizers = [adam, Muon(muon_groups, {})]

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        """Step at `rate_factor` times the peak rates, if the gradients are finite, and clear them."""
        if nn.utils.clip_grad_norm_(self.parameters, self._max_gradient_norm).isfinite():
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate_factor * group["peak_rate"]
                optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None

    def get_state(self) -> dict[str, Tensor]:
        return {
            f"{optimizer_index}.{parameter_index}.{name}": value
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for parameter_index, moments in optimizer.state_dict()["state"].items()
            for name, value in moments.items()
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        state_dicts = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, value in state.items():
            optimizer_index, parameter_index, name = key.split(".")
            state_dicts[int(optimizer_index)]["state"].setdefault(int(parameter_index), {})[name] = value
        for optimizer, state_dict in zip(self._optimizers, state_dicts, strict=True):
            optimizer.load_state_dict(state_dict)
