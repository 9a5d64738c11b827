"""Sections 3.4 and 3.5 as published: disjoint thirds, plain Adam, and the paper's rates and weights."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.prior import MEAN
from ...datasets.lazy import LazySequence
from ...model.inputs import denormalize_positions
from ...scanning.inpainting import inpaint_depth
from ...utils.exceptions import InputError
from ..data.batch import Batch
from ..data.corpus import Corpus
from ..data.crop import CroppedExample
from ..losses import average_per_frame, compute_field_penalty, compute_ssim_loss
from ..networks.layers import resize_like, sample_maps
from ..recipe import Recipe
from ..scoring import estimate_top_elevation_deg
from ..stages.fusion import add_bilateral_targets
from ..stages.sampling import create_grid_camera, draw_log_uniform, draw_patterns
from ..stages.stage import Metrics, TrainingStage
from ..trainer import Trainer
from .densedepth import MAX_INVERSE_DEPTH
from .networks import PaperNetworks

PAPER_BATCH_SIZE = 12
# Each stage's third of the frames, or None for all of them, and its fraction of the steps.
_SCHEDULE = {"monocular": (0, 0.4), "bilateral": (None, 0.1), "fusion": (1, 0.3), "flow": (2, 0.2)}


@dataclass(frozen=True, kw_only=True)
class _PaperTuning:
    """The values of section 3.5, and DenseDepth's for the monocular stage."""

    monocular_learning_rate: float = 1e-4
    monocular_value_weight: float = 0.1
    completion_learning_rate: float = 3e-4
    end_to_end_learning_rate: float = 1e-5
    ssim_weight: float = 0.5  # w2
    field_weight: float = 100.0  # r1
    indoor_center_weight: float = 5.0  # r2, which is 0 on KITTI
    outdoor_proxy_ray_count: int = 512  # the bilateral proxy's mean number of returns
    indoor_proxy_ray_count: int = 50


_TUNING = _PaperTuning()


def create_paper_networks(corpus: Corpus) -> PaperNetworks:
    networks = PaperNetworks(corpus.recipe.max_depth_m, corpus.recipe.is_outdoors)
    networks.encoder.load_imagenet_weights()
    networks.encoder.top[:] = -np.tan(np.radians(estimate_top_elevation_deg(corpus.split.validation_frames)))
    return networks


def train_paper_networks(trainer: Trainer, networks: PaperNetworks, step_count: int, minutes: float) -> None:
    """Run the four stages. Frames are ordered by drive or room, so the thirds divide those too."""
    source = trainer.training_batches
    if len(source.frames) < 3:
        raise InputError("the paper's recipe splits the frames in three, so it needs three to train on")
    thirds = np.array_split(np.arange(len(source.frames)), 3)
    for stage in _create_stages(networks, source.recipe):
        third, fraction = _SCHEDULE[stage.name]
        frames = (
            source.frames
            if third is None
            else LazySequence(source.frames.__getitem__, thirds[third].tolist())
        )
        stage_trainer = replace(trainer, training_batches=replace(source, frames=frames))
        stage_trainer.run_stage(stage, math.ceil(step_count * fraction), minutes * fraction)


def _create_stages(networks: PaperNetworks, recipe: Recipe) -> list[TrainingStage]:
    create_stage = partial(TrainingStage, use_plain_adam=True)
    ray_count = _TUNING.outdoor_proxy_ray_count if recipe.is_outdoors else _TUNING.indoor_proxy_ray_count
    return [
        create_stage(
            name="monocular",
            parameter_groups=[(networks.encoder, _TUNING.monocular_learning_rate)],
            compute_metrics=partial(_compute_monocular_metrics, networks, recipe),
            add_targets=_add_inpainted_depth,
        ),
        create_stage(
            name="bilateral",
            parameter_groups=[(networks.fusion.bilateral, _TUNING.completion_learning_rate)],
            compute_metrics=partial(_compute_proxy_metrics, networks, recipe),
            add_targets=partial(add_bilateral_targets, (ray_count * 3 // 4, ray_count * 4 // 3)),
        ),
        create_stage(
            name="fusion",
            parameter_groups=[(networks.fusion.fuse, _TUNING.completion_learning_rate)],
            compute_metrics=partial(_compute_fusion_metrics, networks, recipe),
        ),
        create_stage(
            name="flow",
            parameter_groups=[
                (module, _TUNING.end_to_end_learning_rate) for module in (networks.flow, networks.fusion.fuse)
            ],
            compute_metrics=partial(_compute_flow_metrics, networks, recipe),
            add_targets=_add_inpainted_depth,
        ),
    ]


def _compute_monocular_metrics(networks: PaperNetworks, recipe: Recipe, batch: Batch) -> Metrics:
    """Return DenseDepth's loss of values, gradients and SSIM."""
    predicted = networks.encoder.predict_inverse_depth(batch.image)
    target = (recipe.max_depth_m / resize_like(batch.inpainted_depth_m, predicted)).clamp(
        1, MAX_INVERSE_DEPTH
    )
    gradient_loss = sum((predicted - target).diff(dim=axis).abs().mean() for axis in (2, 3))
    value_loss = _TUNING.monocular_value_weight * (predicted - target).abs().mean()
    ssim_loss = compute_ssim_loss(predicted / MAX_INVERSE_DEPTH, target / MAX_INVERSE_DEPTH) / 2
    return {"loss": value_loss + gradient_loss + ssim_loss}


def _compute_proxy_metrics(networks: PaperNetworks, recipe: Recipe, batch: Batch) -> Metrics:
    image = functional.avg_pool2d(batch.image, 2)
    depth_m = recipe.max_depth_m * networks.fusion.inpaint_returns(image, batch.returns)
    return {"loss": functional.mse_loss(depth_m, resize_like(batch.bilateral_log_depth.exp(), depth_m))}


def _compute_fusion_metrics(networks: PaperNetworks, recipe: Recipe, batch: Batch) -> Metrics:
    returns = batch.truth[:, : draw_log_uniform(*recipe.ray_range)]
    maps = _run_frozen_encoder(networks, batch)
    return {"loss": _compute_prediction_loss(networks, batch, maps, returns, _TUNING.ssim_weight)}


def _compute_flow_metrics(networks: PaperNetworks, recipe: Recipe, batch: Batch) -> Metrics:
    """Return Equation 6."""
    maps = _run_frozen_encoder(networks, batch)
    start, _, spacing = draw_patterns(maps, batch.top, draw_log_uniform(*recipe.ray_range))
    moved, field = networks.flow(maps[:, MEAN, None], maps[:, :0], start, spacing)
    returns = torch.cat([moved.detach(), sample_maps(batch.inpainted_depth_m, moved).log()], 2)
    center_weight = 0.0 if recipe.is_outdoors else _TUNING.indoor_center_weight
    penalty = (
        _TUNING.field_weight * compute_field_penalty(field) + center_weight * moved.square().sum(2).mean()
    )
    return {"loss": _compute_prediction_loss(networks, batch, maps, returns, ssim_weight=0.0) + penalty}


def _compute_prediction_loss(
    networks: PaperNetworks, batch: Batch, maps: Tensor, returns: Tensor, ssim_weight: float
) -> Tensor:
    """Return Equation 3."""
    image = functional.avg_pool2d(batch.image, 2)
    depth_m = networks.fusion.predict_depth_m(maps, image, functional.pad(returns, (0, 1), value=1.0))
    errors_m = sample_maps(depth_m, batch.truth[..., :2])[..., 0] - batch.truth[..., 2].exp()
    mse = average_per_frame(errors_m**2, batch.valid).mean()
    return mse + ssim_weight * compute_ssim_loss(resize_like(depth_m, maps), maps[:, MEAN, None].exp())


@torch.no_grad()
def _run_frozen_encoder(networks: PaperNetworks, batch: Batch) -> Tensor:
    maps: Tensor = networks.encoder(batch.image, batch.patches, batch.lens)
    return maps


def _add_inpainted_depth(sample: Batch, crop: CroppedExample, rng: np.random.Generator) -> Batch:
    camera = create_grid_camera(*crop.image.shape[:2])
    sparse_m = np.zeros((camera.height, camera.width), np.float32)
    sparse_m[camera.index(denormalize_positions(crop.truth[:, :2], camera))] = np.exp(crop.truth[:, 2])
    return replace(sample, inpainted_depth_m=torch.from_numpy(inpaint_depth(sparse_m)[None]))
