"""Deep Adaptive LiDAR's completion stages (section 3.4): the bilateral proxy, then the fusion network."""

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...completion.bilateral import solve_bilateral
from ...core.prior import LOCAL, MEAN, WIDE
from ...model.inputs import denormalize_positions
from ..data.batch import Batch
from ..data.crop import CroppedExample
from ..losses import compute_depth_metrics, compute_ssim_loss
from ..networks.model_networks import ModelNetworks
from ..recipe import Recipe
from .prior import add_prior_maps
from .sampling import create_grid_camera, draw_log_uniform, select_top_points
from .stage import Metrics, TrainingStage


@dataclass(frozen=True, kw_only=True)
class _FusionTuning:
    proxy_learning_rate: float = 2e-3
    fusion_learning_rate: float = 1.5e-3
    ssim_weight: float = 0.1  # the paper's w2, relative to our dimensionless depth loss
    max_depth_exponent: float = 2  # returns are drawn with odds depth^(0 to this), as planners favor far ones
    min_ray_divisor: int = 4  # these two widen the recipe's ray range, so that other budgets work
    max_ray_factor: int = 2
    fourier_feature_count: int = 16  # per kernel; enough for a roughly Gaussian error field


_TUNING = _FusionTuning()


def create_bilateral_stage(networks: ModelNetworks, recipe: Recipe) -> TrainingStage:
    def compute_metrics(batch: Batch) -> Metrics:
        log_depth = networks.fusion.bilateral(functional.avg_pool2d(batch.image, 2), batch.returns)
        return {"loss": (log_depth - batch.bilateral_log_depth).abs().mean()}

    return TrainingStage(
        name="bilateral",
        parameter_groups=[(networks.fusion.bilateral, _TUNING.proxy_learning_rate)],
        compute_metrics=compute_metrics,
        add_targets=partial(add_bilateral_targets, recipe.ray_range),
    )


def create_fusion_stage(networks: ModelNetworks, recipe: Recipe) -> TrainingStage:
    fusion, (min_rays, max_rays) = networks.fusion, recipe.ray_range

    def compute_metrics(batch: Batch) -> Metrics:
        maps, ray_count = batch.prior_maps, recipe.typical_ray_count
        if fusion.unet.training:
            maps = perturb_prior_maps(batch)
            ray_count = draw_log_uniform(
                min_rays // _TUNING.min_ray_divisor, max_rays * _TUNING.max_ray_factor
            )
        true_log_depth = batch.truth[..., 2]
        exponent = _TUNING.max_depth_exponent * torch.rand_like(true_log_depth[:, :1])
        gumbel_noise = -torch.rand_like(true_log_depth).log().neg().log()
        returns = select_top_points(
            batch.truth, batch.valid, exponent * true_log_depth + gumbel_noise, ray_count
        )
        log_depth = run_fusion(networks, batch, maps, returns)
        metrics = compute_depth_metrics(log_depth, batch.truth, batch.valid)
        ssim_loss = compute_ssim_loss(functional.avg_pool2d(log_depth, 2), maps[:, MEAN, None])
        return metrics | {"loss": metrics["loss"] + _TUNING.ssim_weight * ssim_loss}

    return TrainingStage(
        name="fusion",
        parameter_groups=[(module, _TUNING.fusion_learning_rate) for module in (fusion.unet, fusion.sharpen)],
        compute_metrics=compute_metrics,
        run_frozen=partial(add_prior_maps, networks),
    )


def add_bilateral_targets(
    ray_range: tuple[int, int], sample: Batch, crop: CroppedExample, rng: np.random.Generator
) -> Batch:
    """Add random returns, of a count within `ray_range`, and the bilateral solver's depth for them."""
    camera, max_count = create_grid_camera(*crop.sky_labels.shape), ray_range[1]
    count = round(np.exp(rng.uniform(*np.log(ray_range))))
    returns = torch.column_stack([sample.truth[:max_count], torch.arange(max_count) < count])
    active = returns[:count].numpy()
    image = np.asarray(cv2.resize(crop.image, (camera.width, camera.height)), np.uint8)
    depth_m = solve_bilateral(
        image, camera, denormalize_positions(active[:, :2], camera), np.exp(active[:, 2])
    )
    return replace(sample, returns=returns, bilateral_log_depth=torch.from_numpy(np.log(depth_m)[None]))


def run_fusion(networks: ModelNetworks, batch: Batch, maps: Tensor, returns: Tensor) -> Tensor:
    """Return (B, 1, H, W) log-depth from (B, N, 3) `returns`."""
    image = functional.avg_pool2d(batch.image, 2)
    log_depth: Tensor = networks.fusion(maps, image, functional.pad(returns, (0, 1), value=1.0))
    return log_depth


@torch.no_grad()
def perturb_prior_maps(batch: Batch) -> Tensor:
    """Return the prior with errors added to its depth, which is too accurate on training frames.

    Random Fourier features draw the errors from the encoder's own kernels, so a surface shifts as a whole.
    """
    maps, feature_count = batch.prior_maps.clone(), _TUNING.fourier_feature_count
    maps[:, MEAN] += batch.log_scale[:, None, None]
    for kernel in (WIDE, LOCAL):
        amplitude, embedding = maps[:, kernel.start].exp(), maps[:, kernel][:, 1:]
        frequencies = torch.randn(len(maps), feature_count, embedding.shape[1], device=maps.device)
        angles = torch.einsum("bfe,behw->bfhw", frequencies, embedding)
        phases = 2 * torch.pi * torch.rand_like(angles[..., :1, :1])
        field = (angles + phases).cos().sum(1) / (feature_count / 2) ** 0.5
        maps[:, MEAN] += torch.rand_like(field[:, :1, :1]) * amplitude * field
    return maps
