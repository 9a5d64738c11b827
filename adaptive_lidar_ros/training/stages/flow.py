"""Deep Adaptive LiDAR's last stage (Equation 6): the sampler and the fusion network, end to end."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...completion.interpolate import fill_nearest
from ...core.prior import MEAN
from ...model.inputs import denormalize_positions
from ..data.batch import Batch
from ..data.crop import CroppedExample
from ..losses import compute_boundary_penalty, compute_depth_metrics, compute_field_penalty
from ..networks.layers import compute_cell_centers, sample_maps
from ..networks.model_networks import ModelNetworks
from ..recipe import Recipe
from .fusion import perturb_prior_maps, run_fusion
from .prior import add_prior_maps
from .sampling import create_grid_camera, draw_log_uniform, draw_patterns
from .stage import Metrics, TrainingStage


@dataclass(frozen=True, kw_only=True)
class _FlowTuning:
    sampler_learning_rate: float = 7e-4
    fusion_learning_rate: float = 6e-4
    field_weight: float = 0.02  # the paper's r1, relative to our dimensionless depth loss
    boundary_weight: float = 20.0  # its r2
    attraction_weight: float = 0.4  # in a short run, the depth loss alone barely moves the rays
    attraction_point_count: int = 2048  # bounds the point-to-ray distance matrix
    attraction_exponent: float = 1.5  # on the error, between MAE and RMSE
    attraction_error_quantile: float = 0.995  # larger errors are clipped, so that none dominates
    max_top_margin: float = 0.12  # normalized height above the truth that the field of view may add
    poisson_period: int = 4  # one frame in this many keeps a Poisson pattern, so `fusion` serves any planner
    gradient_clip_quantile: float = 0.95  # of the rays' gradient norms


_TUNING = _FlowTuning()


def create_flow_stage(networks: ModelNetworks, recipe: Recipe) -> TrainingStage:
    def complete_pattern(batch: Batch, maps: Tensor, positions: Tensor) -> Tensor:
        return run_fusion(networks, batch, maps, _simulate_returns(batch.nearest_truth, positions))

    def compute_metrics(batch: Batch) -> Metrics:
        is_training = networks.flow.training
        maps = perturb_prior_maps(batch) if is_training else batch.prior_maps
        ray_count = draw_log_uniform(*recipe.ray_range) if is_training else recipe.typical_ray_count
        top = (batch.top - _TUNING.max_top_margin * torch.rand_like(batch.top)).clamp(min=-1)
        below_top = compute_cell_centers(maps.shape[2], maps.device)[:, None] > top[:, None, None]
        allowed = below_top.float().expand_as(maps[:, 0])[:, None]
        start, poisson, spacing = draw_patterns(maps, top, ray_count)
        moved, field = networks.flow(maps[:, MEAN, None], allowed, start, spacing)
        penalty = _TUNING.field_weight * compute_field_penalty(field)
        penalty = penalty + _TUNING.boundary_weight * compute_boundary_penalty(moved, top)

        fired = moved.clone()
        if is_training:
            fired.register_hook(_clip_ray_gradients)
            phase = torch.arange(len(maps), device=maps.device)[:, None, None] % _TUNING.poisson_period
            fired = torch.where(phase == _TUNING.poisson_period - 1, poisson, fired)
        log_depth = complete_pattern(batch, maps, fired)
        metrics = compute_depth_metrics(log_depth, batch.truth, batch.valid)
        attraction = _compute_attraction(log_depth.detach(), batch.truth, moved, spacing)
        metrics["loss"] = metrics["loss"] + (penalty + _TUNING.attraction_weight * attraction)
        metrics["moved"] = (moved - start).norm(dim=2).mean()
        if not is_training:
            baseline = complete_pattern(batch, maps, poisson)
            metrics["poisson_rmse"] = compute_depth_metrics(baseline, batch.truth, batch.valid)["rmse"]
        return metrics

    return TrainingStage(
        name="flow",
        parameter_groups=[
            (networks.flow, _TUNING.sampler_learning_rate),
            (networks.fusion.unet, _TUNING.fusion_learning_rate),
            (networks.fusion.sharpen, _TUNING.fusion_learning_rate),
        ],
        compute_metrics=compute_metrics,
        add_targets=_add_nearest_truth,
        run_frozen=partial(add_prior_maps, networks),
    )


def _compute_attraction(log_depth: Tensor, truth: Tensor, positions: Tensor, spacing: Tensor) -> Tensor:
    """Return the mean distance, in spacings, from truth points to their nearest ray, weighted by error."""
    points = truth[:, : _TUNING.attraction_point_count]
    errors_m = (sample_maps(log_depth, points[..., :2])[..., 0].exp() - points[..., 2].exp()).abs()
    offsets = (points[:, :, None, :2] - positions[:, None]) / spacing[:, None]
    distances = (offsets.square().sum(3) + 1e-3).amin(2).sqrt()
    max_error_m = errors_m.quantile(_TUNING.attraction_error_quantile, dim=1, keepdim=True)
    weights = errors_m.minimum(max_error_m) ** _TUNING.attraction_exponent + 1e-6
    return ((weights * distances).sum(1) / weights.sum(1)).mean()


def _add_nearest_truth(sample: Batch, crop: CroppedExample, rng: np.random.Generator) -> Batch:
    camera, truth = create_grid_camera(*crop.sky_labels.shape), sample.truth.numpy()
    point_numbers = np.zeros(crop.sky_labels.shape, np.int32)  # 0 marks an empty cell
    point_numbers[camera.index(denormalize_positions(truth[:, :2], camera))] = np.arange(1, len(truth) + 1)
    nearest = truth[fill_nearest(point_numbers)[0] - 1]
    return replace(sample, nearest_truth=torch.from_numpy(nearest).permute(2, 0, 1))


def _simulate_returns(nearest_truth: Tensor, positions: Tensor) -> Tensor:
    """Return the (B, N, 3) truth points nearest to `positions`, with the gradient of Equation 2."""
    bilinear = torch.cat([positions, sample_maps(nearest_truth[:, 2:], positions)], 2)
    return sample_maps(nearest_truth, positions.detach(), "nearest") + (bilinear - bilinear.detach())


def _clip_ray_gradients(gradient: Tensor) -> Tensor:
    """Clip each ray's gradient. On a depth edge it is large, and uninformative."""
    norms = gradient.norm(dim=2, keepdim=True) + 1e-12
    max_norm = norms.quantile(_TUNING.gradient_clip_quantile, dim=1, keepdim=True)
    clipped: Tensor = gradient * (max_norm / norms).clamp(max=1)
    return clipped
