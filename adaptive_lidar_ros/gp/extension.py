"""Conditioning of an existing posterior's mean on measurements that are not returns."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np

from ..core.prior import MEAN
from ..utils.arrays import FloatArray
from .conditioning import compute_covariance, compute_kernel_factors, compute_noise_variance
from .posterior import DepthPosterior, invert_cholesky


@dataclass(frozen=True, kw_only=True)
class PseudoMeasurements:
    """Points that geometry implies. Unlike returns, they are neither remembered nor marked as measured."""

    points: FloatArray  # (M, 3) in the optical frame, inside the image
    variance: FloatArray  # (M,) of log-depth

    @classmethod
    def create_empty(cls) -> PseudoMeasurements:
        return cls(points=np.empty((0, 3)), variance=np.empty(0))

    def __add__(self, other: PseudoMeasurements) -> PseudoMeasurements:
        return PseudoMeasurements(
            points=np.vstack([self.points, other.points]), variance=np.append(self.variance, other.variance)
        )


def shift_posterior_mean(posterior: DepthPosterior, measurements: PseudoMeasurements) -> DepthPosterior:
    """Return a copy of `posterior` whose mean is also conditioned on M `measurements`.

    Its variance, returns and z-scores are unchanged. Only an (M, M) Schur complement is factorized.
    """
    if not len(measurements.points):
        return posterior
    prior, process = posterior.prior, posterior.process
    features = prior.sample_bilinear(prior.grid_camera.project(measurements.points))
    residuals = np.log(measurements.points[:, 2]) - features[:, MEAN]
    left, right = compute_kernel_factors(np, features)
    cross_covariance = posterior.compute_cross_covariance(features)
    whitened = cross_covariance @ process.inverse_cholesky
    covariance = compute_covariance(left, right) - whitened @ whitened.T
    inverse = invert_cholesky(covariance, compute_noise_variance(np, features) + measurements.variance)
    innovation = residuals - process.compute_mean_correction(cross_covariance)
    new_weights = inverse @ (inverse.T @ innovation[:, None])
    return_weights = process.weights - process.inverse_cholesky @ (whitened.T @ new_weights)
    shifted = copy.copy(posterior)
    shifted.process = replace(
        process,
        right=np.concatenate([process.right, right], axis=1),
        inverse_cholesky=np.pad(process.inverse_cholesky, ((0, len(features)), (0, 0))),
        weights=np.vstack([return_weights, new_weights]),
    ).cast(lambda array: array.astype(np.float32))
    return shifted
