"""`gp`: the Gaussian process's posterior, refined by a small network."""

import cv2
import numpy as np

from ..core.prior import MEAN, NOISE
from ..gp.posterior import DepthPosterior
from ..model.inputs import ATTENDED_RETURN_COUNT, encode_returns
from ..model.model import Model
from ..utils.arrays import FloatArray
from .detail import interpolate_residuals
from .protocol import CompletionContext, DepthEstimate


def complete_gp(context: CompletionContext) -> DepthEstimate:
    return DepthEstimate(context.gp_log_depth)


def refine_posterior(model: Model, posterior: DepthPosterior) -> tuple[FloatArray, FloatArray]:
    """Return log-depth and the logarithm of its stddev, at twice the prior's resolution."""
    prior, correction, variance = (
        posterior.prior,
        posterior.compute_correction_map(),
        posterior.compute_variance_map(),
    )
    if model.is_paper_recipe:  # It has no refiner, and its completers need only a stddev.
        mean, noise = prior.maps[MEAN] + correction, np.exp(2 * prior.maps[NOISE].mean())
        return mean, np.asarray(cv2.resize(np.log(variance + noise) / 2, mean.shape[::-1]))
    (log_depth,), (log_stddev,) = model.get_network("refiner")(
        maps=prior.maps,
        shift=correction[None],
        variance=variance[None],
        returns=encode_returns(_order_inliers(posterior), prior.image_camera),
    )
    if posterior.is_subsampled:
        log_depth = log_depth + interpolate_residuals(log_depth, posterior.returns, prior.image_camera)
    return log_depth, log_stddev


def _order_inliers(posterior: DepthPosterior) -> FloatArray:
    """Return the (N, 3) inliers. Those that condition the process are first, for the refiner's attention."""
    returns = posterior.returns
    points = returns.points.compress(~posterior.outlier_mask, axis=0)
    if len(points) <= ATTENDED_RETURN_COUNT:
        return points
    # A prefix of the remembered returns changes little between frames; a random sample would flicker.
    count = len(returns)
    ranks = np.where(returns.age > 0, 1 + np.arange(count) / count, np.random.default_rng(0).random(count))
    ranks[posterior.conditioning_indices] -= 2
    return points.take(np.argpartition(ranks[~posterior.outlier_mask], ATTENDED_RETURN_COUNT), axis=0)
