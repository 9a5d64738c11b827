"""The processes of one run under `torchrun`. In a single process, each function is a no-op."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Initialize the process group, and select this process's GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    # The other ranks wait while rank 0 builds the truth of a whole data set.
    distributed.init_process_group(backend, timeout=timedelta(days=2))
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


@contextmanager
def main_process_first() -> Iterator[None]:
    """Run the block on rank 0, then on the other ranks, which reuse its files."""
    if get_rank() > 0:
        all_reduce_max(0)
    yield
    if get_rank() == 0:
        all_reduce_max(0)


def all_reduce_max(value: float) -> float:
    """Return the maximum of `value` over all ranks. Also acts as a barrier."""
    shared = torch.tensor(value, dtype=torch.float64)
    if distributed.is_initialized():
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.item()


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """Average over all ranks. Steps branch randomly, so a gradient may be None on some ranks, or on all."""
    if not distributed.is_initialized():
        return
    gradients = [
        (torch.zeros_like(parameter) if parameter.grad is None else parameter.grad).flatten()
        for parameter in parameters
    ]
    flat = torch.cat(
        [*gradients, gradients[0].new_tensor([parameter.grad is not None for parameter in parameters])]
    )
    distributed.all_reduce(flat)
    *means, usage = torch.split(flat / distributed.get_world_size(), [*map(len, gradients), len(gradients)])
    for parameter, mean, fraction in zip(parameters, means, usage.tolist(), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape)) if fraction else None
