"""DeepLiDAR's training: normals (on streets, then on real frames), both pathways, then the whole network."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data.batch import Batch
from ..data.batch_source import pad_rows
from ..data.crop import CroppedExample
from ..losses import average_per_frame
from ..networks.layers import sample_maps
from ..recipe import Recipe
from ..stages.stage import Metrics, TrainingStage
from ..trainer import Scores, Trainer
from .network import DeepLidar
from .normals import compute_true_normals
from .scan_simulation import LidarParameters, TrainingScan, simulate_scan

DepthLoss = Literal["l2", "inverse_l1"]


@dataclass(frozen=True, kw_only=True)
class _StageTuning:
    time_fractions: tuple[float, ...] = (0.08, 0.05, 0.17, 0.7)  # of the four stages, in order
    normals_learning_rate: float = 4e-3
    pathways_learning_rate: float = 3e-3
    joint_learning_rate: float = 2.5e-3
    # Weights of each depth map's loss. The first map also gives the reported errors.
    pathways_weights: tuple[tuple[str, float], ...] = (("color", 0.5), ("normal", 0.5))
    joint_weights: tuple[tuple[str, float], ...] = (("blend", 0.7), ("color", 0.15), ("normal", 0.15))
    l2_scale: float = 10  # these two bring a typical loss near 1
    inverse_l1_scale: float = 30
    log_depth_weight: float = 5  # of an L1 term: each of the paper's losses neglects one end of the range
    log_depth_floor_weight: float = 0.1  # its weight at every point, which covers those above the beams
    return_weight: float = 0.15  # of truth points that are also returns, which are easy
    pixels_per_point: int = 3  # enough truth for a whole scan, and for points between its beams


_TUNING = _StageTuning()


def create_stages(network: DeepLidar, recipe: Recipe, loss: DepthLoss = "l2") -> list[TrainingStage]:
    compute_metrics = partial(_compute_metrics, network, recipe, loss)
    pretraining = TrainingStage(
        name="deeplidar_pretraining",
        parameter_groups=[(network.normals, _TUNING.normals_learning_rate)],
        compute_metrics=partial(compute_metrics, {}),
        add_targets=_add_dense_truth,
    )
    pathways = TrainingStage(
        name="deeplidar_pathways",
        parameter_groups=[
            (module, _TUNING.pathways_learning_rate) for module in (network.colour, network.normal)
        ],
        compute_metrics=partial(compute_metrics, dict(_TUNING.pathways_weights)),
        add_targets=_add_dense_truth,
    )
    joint = TrainingStage(
        name="deeplidar_all",
        parameter_groups=[(network, _TUNING.joint_learning_rate)],
        compute_metrics=partial(compute_metrics, dict(_TUNING.joint_weights)),
        add_targets=_add_dense_truth,
    )
    return [pretraining, replace(pretraining, name="deeplidar_normals"), pathways, joint]


def train_deeplidar(
    trainer: Trainer,
    network: DeepLidar,
    step_count: int,
    minutes: float = math.inf,
    loss: DepthLoss = "l2",
    pretrain: bool = True,
) -> dict[str, Scores]:
    """Divide `step_count` and `minutes` among the stages, and return each one's held-out scores.

    The first stage uses only streets, or only real frames if there are none or `pretrain` is false.
    """
    source = trainer.training_batches
    streets = replace(source, recipe=replace(source.recipe, street_probability=float(pretrain)))
    trainers = [replace(trainer, training_batches=streets), trainer, trainer, trainer]
    stages = create_stages(network, source.recipe, loss)
    return {
        stage.name: stage_trainer.run_stage(stage, math.ceil(step_count * fraction), minutes * fraction)
        for stage_trainer, stage, fraction in zip(trainers, stages, _TUNING.time_fractions, strict=True)
    }


def compute_benchmark_metrics(
    log_depth: Tensor, true_log_depth: Tensor, weights: Tensor, loss: DepthLoss
) -> Metrics:
    """Return KITTI's four errors of (B, N) `log_depth`, in meters and 1/km, and the dimensionless loss."""
    depth_m, true_m = log_depth.clamp(-4, 6).exp(), true_log_depth.exp()
    error, inverse_error = depth_m - true_m, 1 / depth_m - 1 / true_m
    # With the root, frames with few returns and large errors do not dominate the gradient.
    rmse = (average_per_frame(error**2, weights) + 1e-8).sqrt()
    imae = average_per_frame(inverse_error.abs(), weights)
    mean_m = average_per_frame(true_m, weights).clamp(min=0.1)
    metrics = {
        "loss": _TUNING.l2_scale * rmse / mean_m
        if loss == "l2"
        else _TUNING.inverse_l1_scale * imae * mean_m,
        "rmse": rmse,
        "mae": average_per_frame(error.abs(), weights),
        "irmse": 1000 * average_per_frame(inverse_error**2, weights).detach().sqrt(),
        "imae": 1000 * imae,
    }
    return {name: value.mean() for name, value in metrics.items()}


def _compute_metrics(
    network: DeepLidar, recipe: Recipe, loss: DepthLoss, map_weights: dict[str, float], batch: Batch
) -> Metrics:
    """Return the cosine loss of the normals, plus the depth loss of each map in `map_weights`."""
    is_training = network.normals.training or network.colour.training
    truth, valid, image, lens = batch.scaled_truth, batch.valid, batch.image, batch.lens
    lidar = LidarParameters.draw_random(batch.has_exact_slopes, recipe.is_outdoors, is_training)
    scan = simulate_scan(truth, valid, image, lens, lidar)
    maps = network.compute_maps(image, scan.returns, lens, with_depth=bool(map_weights))

    normals, is_reliable = compute_true_normals(
        truth, valid, batch.slopes, batch.has_exact_slopes, image, lens
    )
    cosine = functional.cosine_similarity(sample_maps(maps["normals"], truth[..., :2]), normals, dim=2)
    angle_deg = average_per_frame(cosine.detach().clamp(-1, 1).acos().rad2deg(), is_reliable).mean()
    metrics = {"loss": average_per_frame(1 - cosine, is_reliable).mean(), "normals_deg": angle_deg}
    if not map_weights:
        return metrics

    total = metrics["loss"] + _compute_confidence_loss(maps["confidence"], scan)
    weights = (valid & scan.is_covered) * torch.where(
        scan.is_return, _TUNING.return_weight * is_training, 1.0
    )
    log_depths = sample_maps(torch.cat([maps[name] for name in map_weights], 1), truth[..., :2]).unbind(2)
    errors = [compute_benchmark_metrics(log_depth, truth[..., 2], weights, loss) for log_depth in log_depths]
    floored_weights = weights + _TUNING.log_depth_floor_weight * valid
    for map_weight, log_depth, error in zip(map_weights.values(), log_depths, errors, strict=True):
        log_error = average_per_frame((log_depth - truth[..., 2]).abs(), floored_weights).mean()
        total = total + map_weight * (error["loss"] + _TUNING.log_depth_weight * log_error)
    return metrics | errors[0] | {"loss": total}


def _compute_confidence_loss(confidence: Tensor, scan: TrainingScan) -> Tensor:
    """Return the cross-entropy against the known occluded returns. Depth alone trains the mask slowly."""
    predicted = sample_maps(confidence, scan.returns[..., :2], "nearest")[..., 0]
    likelihood = torch.where(scan.is_occluded, 1 - predicted, predicted)
    return average_per_frame(-(likelihood + 1e-4).log(), scan.returns[..., 3]).mean()


def _add_dense_truth(sample: Batch, crop: CroppedExample, rng: np.random.Generator) -> Batch:
    count = crop.image.shape[0] * crop.image.shape[1] // _TUNING.pixels_per_point
    rows, valid = pad_rows(crop.truth, count)
    has_slopes = rows.shape[1] > 3
    return replace(
        sample,
        truth=rows[:, :3],
        valid=valid,
        slopes=rows[:, 3:] if has_slopes else torch.zeros(count, 2),
        has_exact_slopes=torch.tensor(has_slopes),
    )
