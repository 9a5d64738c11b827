"""The optimization loop of every stage: seeded, validated on held-out frames, and resumable."""

import json
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import cv2
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from ..utils.exceptions import ModelError
from .checkpoint import TrainingState, get_trainable_state
from .data.batch import Batch
from .data.batch_source import BatchSource
from .data.color_jitter import jitter_colors
from .distributed import all_reduce_max, average_gradients, get_rank
from .networks.layers import enable_mixed_precision
from .optimizer import StageOptimizer
from .stages.stage import TrainingStage

Scores = dict[str, float]
"""Each metric's mean over the held-out batches."""

_CHECKPOINT_INTERVAL_S = 60
_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True, kw_only=True)
class _TrainerTuning:
    warmup_fraction: float = 0.03  # of a stage, over which the learning rate rises linearly
    initial_rate_factor: float = 0.01  # so that the first step is not wasted
    decay_fraction: float = 0.7  # of a stage, over which the learning rate falls linearly to 0
    validation_count: int = 10  # per stage
    max_stalled_count: int = 3  # validations without a better criterion, after which a stage may stop early
    max_validation_batch_count: int = 50  # bounds the time of one validation
    # Data echoing: on a CPU, a frozen network costs more than the step, so its outputs are reused.
    echo_factor: int = 8  # steps per new batch
    echo_pool_bytes: float = 3e9
    pooled_batches_per_echo: int = 4  # a small pool is echoed less, which avoids overfitting it


_TUNING = _TrainerTuning()


@dataclass(frozen=True, kw_only=True)
class Trainer:
    networks: nn.Module
    training_batches: BatchSource
    validation_batches: BatchSource | None = None
    checkpoint_directory: Path
    device: torch.device
    seed: int = 0
    worker_count: int = 0
    rate_factor: float = 1.0  # multiplies each stage's learning rates
    keep_best: bool = False  # validate during each stage, and end it with the best weights
    stop_early: bool = False  # the initial weights compete too, and a stage ends once validation stalls

    def __post_init__(self) -> None:
        self.networks.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run_stage(self, stage: TrainingStage, step_count: int, minutes: float = math.inf) -> Scores:
        """Train until `step_count` or `minutes` is reached. Without `keep_best`, return held-out scores."""
        optimizer = StageOptimizer(stage.parameter_groups, stage.use_plain_adam)
        state = TrainingState(networks=self.networks, optimizer=optimizer)
        checkpoint_path = self.checkpoint_directory / f"{stage.name}.safetensors"
        if checkpoint_path.exists():
            state.load_checkpoint(checkpoint_path)
        all_reduce_max(0)  # every rank reads the checkpoint before rank 0 replaces it

        def compute_progress() -> float:
            if self.stop_early and state.stalled_count >= _TUNING.max_stalled_count:
                return 1
            return min(max(state.step / step_count, state.elapsed_s / 60 / minutes), 1)

        held_out = self._load_validation_batches(stage)
        if self.stop_early and not state.best:
            self._validate_stage(stage, state, held_out)
        progress, is_main = compute_progress(), get_rank() == 0
        batches = self._iter_training_batches(stage, range(state.step, step_count))
        saved_s, start_s = time.monotonic(), time.monotonic() - state.elapsed_s
        with tqdm(
            desc=stage.name, total=1, initial=progress, bar_format=_BAR_FORMAT, disable=not is_main
        ) as bar:
            while progress < 1:
                self._set_train_mode(stage, progress)
                with enable_mixed_precision(self.device):
                    loss = stage.compute_metrics(next(batches))["loss"]
                torch.autograd.backward(loss)
                average_gradients(optimizer.parameters)
                optimizer.step(
                    self.rate_factor * (1 if stage.use_plain_adam else _compute_schedule(progress))
                )
                state.step, state.elapsed_s = state.step + 1, all_reduce_max(time.monotonic() - start_s)

                previous, progress = progress, compute_progress()
                if int(progress * _TUNING.validation_count) > int(previous * _TUNING.validation_count):
                    self._validate_stage(stage, state, held_out)
                    progress = compute_progress()
                if progress == 1:
                    self.networks.load_state_dict(state.best, strict=False)
                bar.update(progress - bar.n)
                if state.step % 10 == 0:
                    bar.set_postfix(step=state.step, loss=loss.item(), refresh=False)
                if is_main and (progress == 1 or time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S):
                    state.save_checkpoint(checkpoint_path)
                    saved_s = time.monotonic()
        return {"steps": state.step} | ({} if self.keep_best else self._score_batches(stage, held_out))

    def compute_scores(self, stage: TrainingStage) -> Scores:
        return self._score_batches(stage, self._load_validation_batches(stage))

    def _load_validation_batches(self, stage: TrainingStage) -> list[Batch]:
        if (source := self.validation_batches) is None:
            return []
        self.networks.eval()
        count = min(math.ceil(len(source.frames) / source.batch_size), _TUNING.max_validation_batch_count)
        return list(self._iter_batches(source, range(count), stage))

    @torch.no_grad()
    def _score_batches(self, stage: TrainingStage, batches: list[Batch]) -> Scores:
        self.networks.eval()
        torch.manual_seed(self.seed)  # every validation draws the same returns
        rows = [stage.compute_metrics(batch) for batch in batches]
        names = rows[0] if rows else ()
        return {name: round(sum(row[name].item() for row in rows) / len(rows), 4) for name in names}

    def _set_train_mode(self, stage: TrainingStage, progress: float) -> None:
        self.networks.eval()
        for module in (*stage.train_mode_modules, *(module for module, _ in stage.parameter_groups)):
            module.train()
        if progress >= stage.norm_freeze_progress:
            for module in self.networks.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

    def _validate_stage(self, stage: TrainingStage, state: TrainingState, batches: list[Batch]) -> None:
        """Append the held-out scores to the stage's curve, and update `state.best`."""
        if not self.keep_best:
            return
        scores = self._score_batches(stage, batches)
        if get_rank() == 0:
            with (self.checkpoint_directory / f"{stage.name}.jsonl").open("a") as curve:
                print(json.dumps({"step": state.step} | scores), file=curve)
        criterion = all_reduce_max(scores[stage.criterion])  # every rank must select the same step
        state.stalled_count += 1
        if criterion < state.best.get("criterion", math.inf):
            state.stalled_count = 0
            state.best = {name: value.clone() for name, value in get_trainable_state(self.networks).items()}
            state.best["criterion"] = torch.tensor(criterion)

    def _iter_training_batches(self, stage: TrainingStage, steps: range) -> Iterator[Batch]:
        source = replace(self.training_batches, seed=[self.seed, *stage.name.encode(), get_rank()])
        batches = self._iter_batches(source, steps, stage)
        return _echo_batches(batches) if stage.run_frozen and self.device.type == "cpu" else batches

    def _iter_batches(self, source: BatchSource, steps: range, stage: TrainingStage) -> Iterator[Batch]:
        cv2.setNumThreads(0)  # its thread pool does not survive a fork
        worker_count = self.worker_count if source.augment else 0
        loader = DataLoader(
            cast(Dataset[Any], replace(source, add_targets=stage.add_targets)),
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            # Forked workers share the cached frames; spawned ones would each hold a copy.
            multiprocessing_context="fork" if worker_count else None,
            pin_memory=self.device.type == "cuda",
        )
        for step, (loaded, patches_size) in zip(steps, loader, strict=True):
            torch.manual_seed(self.seed * 1_000_003 + step)
            batch = loaded.map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True))
            image = jitter_colors(batch.image.float()) if source.augment else batch.image.float()
            patches = functional.interpolate(image, patches_size, mode="bilinear")
            batch = replace(batch, image=image, patches=patches)
            if stage.run_frozen:
                with torch.no_grad():
                    batch = stage.run_frozen(batch)
            yield batch


def select_torch_device(device: str) -> torch.device:
    """Return the torch device for the `device` setting."""
    if device in ("cuda", "tensorrt") and not torch.cuda.is_available():
        raise ModelError(f"device is {device}, but torch finds no GPU: install its CUDA build, or use cpu")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def _compute_schedule(progress: float) -> float:
    """Return the learning rate as a fraction of its peak."""
    warmup = progress / _TUNING.warmup_fraction + _TUNING.initial_rate_factor
    return min(warmup, 1, (1 - progress) / _TUNING.decay_fraction)


def _echo_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield each new batch, then random earlier ones, whose frozen outputs are already computed."""
    pool: deque[Batch] = deque()
    for batch in batches:
        yield batch
        pool.append(batch)
        for _ in range(min(_TUNING.echo_factor - 1, len(pool) // _TUNING.pooled_batches_per_echo)):
            yield pool[int(torch.randint(len(pool), ()))]
        if len(pool) * batch.nbytes > _TUNING.echo_pool_bytes:
            pool.popleft()
