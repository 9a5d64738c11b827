"""Target normals: exact on synthetic streets, and from local plane fits on real frames."""

import torch
from torch import Tensor

from ..networks.layers import sample_maps
from .fill import PLANE_MOMENTS, accumulate_moments, convert_slopes_to_normals, fit_plane, pool_sums

_MAX_PLANE_LOG_RESIDUAL = 0.015  # a point farther from its plane is on an edge or a curved surface
_MIN_PLANE_DETERMINANT = 1.5  # cells^4; below it, the points are nearly collinear


def compute_true_normals(
    truth: Tensor, valid: Tensor, slopes: Tensor, has_exact_slopes: Tensor, image: Tensor, lens: Tensor
) -> tuple[Tensor, Tensor]:
    """Return (B, N, 3) normals at `truth`, and the (B, N) mask of reliable ones.

    Frames without exact (B, N, 2) `slopes` fit a plane to the truth within about five pixels of each point.
    """
    moments = accumulate_moments(torch.cat([truth, valid[..., None]], 2), image)
    positions = truth[..., :2].mT[:, :, None]
    pooled = pool_sums(pool_sums(moments.sums[:, PLANE_MOMENTS]))
    sums = sample_maps(pooled, truth[..., :2]).mT[:, :, None]
    log_depth, fitted_slopes, determinant = fit_plane(sums / sums[:, :1], positions * moments.cells_per_unit)
    residuals = (log_depth + moments.mean_log_depth)[:, 0, 0] - truth[..., 2]
    is_planar = (residuals.abs() < _MAX_PLANE_LOG_RESIDUAL) & (determinant[:, 0, 0] > _MIN_PLANE_DETERMINANT)
    slopes = torch.where(
        has_exact_slopes[:, None, None, None], slopes.mT[:, :, None], fitted_slopes * moments.cells_per_unit
    )
    normals = convert_slopes_to_normals(slopes, positions, lens)[:, :, 0].mT.nan_to_num()
    return normals, valid & (has_exact_slopes[:, None] | is_planar)
