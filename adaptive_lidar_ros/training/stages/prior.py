"""The first stages: the encoder and the refiner, trained through the Gaussian process."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.prior import MEAN, SKY, UNSEEN
from ...gp.conditioning import compute_noise_variance
from ..data.batch import Batch
from ..data.example import LABEL_SKY, LABEL_UNKNOWN
from ..losses import average_per_frame, compute_depth_metrics, compute_relative_loss, compute_student_t_nll
from ..networks.layers import compute_cell_centers, sample_maps
from ..networks.model_networks import ModelNetworks
from ..networks.refiner import DepthMixture, Refiner
from ..recipe import Recipe
from .obstacle_weights import compute_obstacle_weights
from .posterior import BatchPosterior
from .returns import draw_training_returns, draw_validation_returns
from .stage import Metrics, TrainingStage


@dataclass(frozen=True, kw_only=True)
class _PriorTuning:
    learning_rate: float = 2e-3
    refiner_stage_learning_rate: float = 7e-4
    norm_freeze_progress: float = 0.5  # the statistics of a few frames add noise to their depth
    cpu_refiner_probability: float = 0.25  # per step; a step without the refiner is much cheaper
    target_count: int = 2048  # truth points that score the process; bounds the cross-covariance
    background_weight: float = 0.5  # of every truth point, beside obstacle weights of mean 1
    match_tolerance: float = 0.04  # of log-depth, as for a road user to be found
    # Loss weights, relative to the depth loss.
    process_weight: float = 0.5
    mixture_weight: float = 0.5
    stddev_weight: float = 0.2
    sky_weight: float = 2
    solid_weight: float = 4  # of the truth, where a prediction of sky would hide an obstacle
    unseen_weight: float = 0.2
    surface_degrees_of_freedom: float = 3.0  # heavy tails, since no network resolves every depth edge
    stddev_degrees_of_freedom: float = 5.0


_TUNING = _PriorTuning()


def create_prior_stage(networks: ModelNetworks, recipe: Recipe) -> TrainingStage:
    """Train the encoder and the refiner.

    A GPU also trains the backbone's adapters. A CPU gains more from many cheap steps, so it freezes the
    backbone and skips the refiner in most steps.
    """
    encoder, is_cpu = networks.encoder, not networks.encoder.start.is_cuda

    def add_backbone_features(batch: Batch) -> Batch:
        encoder.backbone.eval()
        return replace(batch, backbone_features=encoder.extract_features(batch.patches).bfloat16())

    def compute_metrics(batch: Batch) -> Metrics:
        features = batch.backbone_features.float() if is_cpu else encoder.extract_features(batch.patches)
        maps = encoder.decode_features(batch.image, features, batch.lens)
        use_refiner = not (is_cpu and encoder.training) or torch.rand(()) < _TUNING.cpu_refiner_probability
        refiner = networks.refiner if use_refiner else None
        metrics = _compute_completion_metrics(refiner, maps, batch, recipe, encoder.training)
        monocular_error, label_loss = _compute_monocular_losses(maps, batch)
        loss = metrics["loss"] + _TUNING.process_weight * metrics["process"] + monocular_error + label_loss
        return metrics | {"loss": loss, "monocular": monocular_error}

    decoder = nn.ParameterList(
        parameter for name, parameter in encoder.named_parameters() if not name.startswith("backbone.")
    )
    return TrainingStage(
        name="prior",
        parameter_groups=[
            (encoder.backbone, _TUNING.learning_rate * recipe.adapter_rate_factor),
            (decoder, _TUNING.learning_rate),
            (networks.refiner, _TUNING.learning_rate),
        ],
        compute_metrics=compute_metrics,
        run_frozen=add_backbone_features if is_cpu else None,
        train_mode_modules=(encoder,),
        norm_freeze_progress=_TUNING.norm_freeze_progress,
        criterion="error",
    )


def create_refiner_stage(networks: ModelNetworks, recipe: Recipe) -> TrainingStage:
    """Train the refiner alone. With the encoder frozen, a step costs a fraction of the first stage's."""
    refiner = networks.refiner

    def compute_metrics(batch: Batch) -> Metrics:
        return _compute_completion_metrics(refiner, batch.prior_maps, batch, recipe, refiner.training)

    return TrainingStage(
        name="refiner",
        parameter_groups=[(refiner, _TUNING.refiner_stage_learning_rate)],
        compute_metrics=compute_metrics,
        run_frozen=partial(add_prior_maps, networks),
        criterion="error",
    )


def add_prior_maps(networks: ModelNetworks, batch: Batch) -> Batch:
    return replace(batch, prior_maps=networks.encoder(batch.image, batch.patches, batch.lens))


def _compute_completion_metrics(
    refiner: Refiner | None, maps: Tensor, batch: Batch, recipe: Recipe, is_training: bool
) -> Metrics:
    """Score depth from drawn returns: the refiner's, or the posterior mean if `refiner` is None."""
    returns = (draw_training_returns if is_training else draw_validation_returns)(maps, batch, recipe)
    posterior, truth, valid = BatchPosterior(maps, returns), batch.scaled_truth, returns.is_scored
    obstacle_weights = (compute_obstacle_weights(batch) if recipe.is_outdoors else 1.0) * valid
    obstacle_weights /= average_per_frame(obstacle_weights, valid).clamp(min=0.1)[:, None]
    weights = obstacle_weights + _TUNING.background_weight * valid

    # A memory or a dense cloud takes the first truth points, so the process is scored on the last.
    targets = (valid.cumsum(1) * valid).topk(_TUNING.target_count, sorted=False).indices
    target_truth, target_weights = truth.take_along_dim(targets[..., None], 1), weights.gather(1, targets)
    mean, process_nll = _predict_targets(posterior, maps, target_truth)
    metrics = {"process": average_per_frame(process_nll, target_weights).mean()}
    if refiner is None:
        relative = compute_relative_loss(mean - target_truth[..., 2], target_weights)
        depth_loss = compute_depth_metrics(mean, target_truth, target_weights > 0)["loss"]
        return metrics | {"loss": depth_loss + recipe.obstacle_weight * relative}

    mixture_maps = refiner.compute_mixture_maps(maps, *posterior.compute_refiner_inputs())
    mixture = DepthMixture(*sample_maps(mixture_maps, truth[..., :2]).unbind(2))
    log_depth = mixture.select_log_depth()
    errors = log_depth - truth[..., 2]
    relative_loss = recipe.obstacle_weight * compute_relative_loss(errors, weights)
    stddev_nll = compute_student_t_nll(errors.detach(), mixture.log_stddev, _TUNING.stddev_degrees_of_freedom)
    # Squared error is least between the two surfaces, so it scores their mean and not the selected one.
    mean_m = torch.lerp(mixture.far.exp(), mixture.near.exp(), mixture.near_logit.sigmoid())
    loss = (
        compute_depth_metrics(mean_m.log(), truth, valid)["loss"]
        + relative_loss
        + _TUNING.mixture_weight * average_per_frame(_compute_mixture_nll(mixture, truth), weights).mean()
        + _TUNING.stddev_weight * average_per_frame(stddev_nll, valid).mean()
    )
    if is_training:
        return metrics | {"loss": loss}
    metrics |= compute_depth_metrics(log_depth, truth, valid)
    matched = average_per_frame(errors.abs() < _TUNING.match_tolerance, obstacle_weights).mean()
    return metrics | {"loss": loss, "error": metrics["loss"] + 4 * relative_loss, "matched": matched}


def _predict_targets(posterior: BatchPosterior, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the posterior's mean at (B, N, 3) `targets`, and their negative log-likelihood."""
    features = sample_maps(maps, targets[..., :2])
    mean, variance = posterior.predict_log_depth(features)
    log_scale = 0.5 * (variance + compute_noise_variance(torch, features)).log()
    return mean, compute_student_t_nll(mean - targets[..., 2], log_scale, _TUNING.surface_degrees_of_freedom)


def _compute_mixture_nll(mixture: DepthMixture, truth: Tensor) -> Tensor:
    near, far = (
        functional.logsigmoid(logit)
        - compute_student_t_nll(log_depth - truth[..., 2], log_scale, _TUNING.surface_degrees_of_freedom)
        for logit, log_depth, log_scale in (
            (mixture.near_logit, mixture.near, mixture.near_scale),
            (-mixture.near_logit, mixture.far, mixture.far_scale),
        )
    )
    return -torch.logaddexp(near, far)


def _compute_monocular_losses(maps: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the mean error of the monocular log-depth, and the loss of the sky and unseen maps."""
    truth, valid, labels = batch.truth, batch.valid, batch.sky_labels
    maps = maps[:, : UNSEEN + 1]
    features = sample_maps(maps, truth[..., :2])
    monocular_error = average_per_frame((features[..., MEAN] - truth[..., 2]).abs(), valid).mean()
    cross_entropy = functional.binary_cross_entropy_with_logits
    sky_loss = cross_entropy(maps[:, SKY], (labels == LABEL_SKY).float(), (labels != LABEL_UNKNOWN).float())
    solid_loss = average_per_frame(functional.softplus(features[..., SKY]), valid).mean()
    above_top = compute_cell_centers(maps.shape[2], maps.device)[:, None] < batch.top[:, None, None]
    unseen_loss = cross_entropy(maps[:, UNSEEN], above_top.float().expand_as(maps[:, UNSEEN]))
    label_loss = _TUNING.sky_weight * sky_loss + _TUNING.solid_weight * solid_loss
    return monocular_error, label_loss + _TUNING.unseen_weight * unseen_loss
