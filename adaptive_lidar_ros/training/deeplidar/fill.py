"""Dense depth estimates from any number of returns, by normalized convolution, for DeepLiDAR to correct.

The returns' moments are summed on the image's pixels, pooled down a pyramid, and blended back up to a grid of
half the image's size. Each cell then holds the moments of its nearest few returns, at any distance.
Positions inside the moments are in cells of that grid, from its center.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.layers import (
    compute_pixel_indices,
    compute_position_maps,
    convert_positions_to_rays,
    resize_like,
)

ESTIMATE_COUNT, FEATURE_COUNT = 4, 16
PLANE_MOMENTS = slice(0, 9)  # the moments that a plane needs

_COARSE_LEVEL_WEIGHT = 0.3  # each level of the pyramid counts the one above it as this many returns
_SOFT_MIN_EXPONENT, _SOFT_MAX_EXPONENT = (
    -4.0,
    3.0,
)  # powers of depth that weigh a soft minimum and a soft maximum
_RIDGE = 0.05  # cells squared: returns along one line give no slope across it


@dataclass(frozen=True, kw_only=True)
class ReturnMoments:
    sums: Tensor  # (B, 13, H, W), of depths relative to the mean
    mean_log_depth: Tensor  # (B, 1, 1, 1)
    cells_per_unit: Tensor  # (1, 2, 1, 1) cells in one unit of normalized x and y


@dataclass(frozen=True, kw_only=True)
class DenseFill:
    # (B, ESTIMATE_COUNT, h, w) log-depth: a plane, the cell's own returns, a soft minimum and maximum
    estimates: Tensor
    features: Tensor  # (B, FEATURE_COUNT, h, w) for a sparse encoder; the last three are the plane's normal


def _get_image_size(image: Tensor) -> Tensor:
    """Return width and height, in a form that stays dynamic in an exported graph."""
    return torch.stack([image.new_ones(image.shape[3]).sum(), image.new_ones(image.shape[2]).sum()])


def accumulate_moments(returns: Tensor, image: Tensor) -> ReturnMoments:
    """Sum the moments of (B, N, 4) returns (x, y, log-depth, weight) on each pixel of `image`."""
    height, width = image.shape[2:]
    cells_per_unit = _get_image_size(image) / 4
    x, y, log_depth, weight = returns.unbind(2)
    mean_log_depth = (weight * log_depth).sum(1, True) / weight.sum(1, True)
    x, y, relative = x * cells_per_unit[0], y * cells_per_unit[1], (log_depth - mean_log_depth).clamp(-4, 4)
    inverse, near, far = (
        (-relative).exp(),
        (_SOFT_MIN_EXPONENT * relative).exp(),
        (_SOFT_MAX_EXPONENT * relative).exp(),
    )
    plane_terms = [torch.ones_like(x), x, y, x * x, x * y, y * y, inverse, inverse * x, inverse * y]
    values = torch.stack([*plane_terms, near, near * relative, far, far * relative], 1) * weight[:, None]
    sums = values.new_zeros(*values.shape[:2], height * width)
    sums = sums.scatter_add(
        2, compute_pixel_indices(returns[..., :2], height, width)[:, None].expand_as(values), values
    )
    return ReturnMoments(
        sums=sums.reshape(-1, values.shape[1], height, width),
        mean_log_depth=mean_log_depth[..., None, None],
        cells_per_unit=cells_per_unit.reshape(1, 2, 1, 1),
    )


def pool_sums(sums: Tensor) -> Tensor:
    """Return sums at half the resolution, over overlapping windows."""
    return 4 * functional.avg_pool2d(sums, 4, 2, 1)


def fit_plane(means: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit a plane to (B, 9, ...) mean moments, and evaluate it at (B, 2, ...) positions in cells.

    Inverse depth is linear in a plane's pixels. Return the plane's log-depth, its gradient of log inverse
    depth per cell, and the determinant of the positions' covariance.
    """
    _, x, y, xx, xy, yy, inverse, inverse_x, inverse_y = means.chunk(9, 1)
    xx, xy, yy = (xx - x * x).relu() + _RIDGE, xy - x * y, (yy - y * y).relu() + _RIDGE
    along_x, along_y = inverse_x / inverse - x, inverse_y / inverse - y
    determinant = (xx * yy - xy * xy).maximum(_RIDGE / 2 * (xx + yy))
    slope_x, slope_y = (
        (yy * along_x - xy * along_y) / determinant,
        (xx * along_y - xy * along_x) / determinant,
    )
    ratio = (1 + slope_x * (positions[:, :1] - x) + slope_y * (positions[:, 1:] - y)).clamp(0.5, 2.0)
    return -(inverse * ratio).log(), torch.cat([slope_x, slope_y], 1) / ratio, determinant


def convert_slopes_to_normals(slopes: Tensor, positions: Tensor, lens: Tensor) -> Tensor:
    """Return (B, 3, h, w) unit normals that face the camera, from gradients of log inverse depth."""
    ray_slopes = slopes / lens[:, 0, :, None, None]
    return -normalize_vectors(
        torch.cat([ray_slopes, 1 - (ray_slopes * convert_positions_to_rays(positions, lens)).sum(1, True)], 1)
    )


def normalize_vectors(vectors: Tensor) -> Tensor:
    return vectors * ((vectors * vectors).sum(1, True) + 1e-8).rsqrt()


def fill_depth(moments: ReturnMoments, lens: Tensor, confidence: Tensor | None = None) -> DenseFill:
    """`confidence`, (B, 1, H, W), weighs the returns on each pixel."""
    count, hits = moments.sums[:, :1], moments.sums[:, :1].clamp(max=1)
    measured = ((count + 1e-6) / (moments.sums[:, 6:7] + 1e-6)).log()
    pyramid = [4 * pool_sums(moments.sums if confidence is None else moments.sums * confidence)]
    for _ in range(3):
        pyramid.append(pool_sums(pyramid[-1]))
    means = _compute_global_weights(pyramid[-1], 2) @ pyramid[-1] @ _compute_global_weights(pyramid[-1], 3)
    means, support = means / means[:, :1], torch.zeros_like(means[:, :1])
    for sums in reversed(pyramid):
        means = (sums + _COARSE_LEVEL_WEIGHT * resize_like(means, sums)) / (
            sums[:, :1] + _COARSE_LEVEL_WEIGHT
        )
        support = resize_like(support, sums) + sums[:, :1] / (sums[:, :1] + 2)

    positions = compute_position_maps(means)
    planar, slopes, _ = fit_plane(means[:, PLANE_MOMENTS], positions * moments.cells_per_unit)
    hits = hits if confidence is None else hits * confidence
    errors = functional.pixel_unshuffle(hits * (measured - resize_like(planar, measured)), 2)
    hits = functional.pixel_unshuffle(hits, 2)
    local = planar + errors.sum(1, True) / (hits.sum(1, True) + 0.05)
    others = torch.cat([local, means[:, 10:11] / means[:, 9:10], means[:, 12:13] / means[:, 11:12]], 1)
    features = [
        planar + moments.mean_log_depth - 2,
        2 * torch.asinh(5 * (others - planar)),
        support - 2,
        2 * torch.asinh(10 * errors),
        hits,
        convert_slopes_to_normals(slopes * moments.cells_per_unit, positions, lens),
    ]
    return DenseFill(
        estimates=torch.cat([planar, others], 1) + moments.mean_log_depth, features=torch.cat(features, 1)
    )


def _compute_global_weights(maps: Tensor, axis: int) -> Tensor:
    """Return weights between all rows, or all columns, with tails long enough to span the image."""
    steps = torch.arange(maps.shape[axis], device=maps.device).float()
    return 1 / (1 + (steps - steps[:, None]) ** 2) ** 2
