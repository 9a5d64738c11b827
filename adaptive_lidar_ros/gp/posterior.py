"""The posterior over a frame's log-depth, given its prior and returns, in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from scipy.linalg import lapack

from ..core.prior import MEAN, Prior
from ..core.returns import Returns
from ..utils.arrays import BoolArray, FloatArray, IntArray
from ..utils.exceptions import ModelError
from .conditioning import (
    compute_covariance,
    compute_kernel_factors,
    compute_prior_variance,
    condition_process,
)

SHIFT_BLOCK, VARIANCE_BLOCK = 2, 4  # side, in cells, of a block that shares one value of the posterior
_CACHE_FLOAT_COUNT = 60_000  # kernel values computed at a time, so that they stay in the CPU's cache


@dataclass(frozen=True, kw_only=True)
class PosteriorTuning:
    max_exact_count: int = 640  # returns; conditioning costs the cube of their count
    sample_count: int = 320  # returns conditioned on past that, as the refiner gets detail from the rest
    remembered_count: int = 192  # returns of earlier frames conditioned on; the rest add local detail
    coarse_variance_count: int = 220  # returns from which variance is computed at half the resolution
    outlier_z_score: float = 12.0  # stddevs; past it, a return is withheld from the completer
    expected_quartile: float = 1.42  # upper quartile of |z| under the Student's t that training uses
    pseudo_count: int = 8  # well-fitting residuals added, so that a few returns cannot decide the scale


_TUNING = PosteriorTuning()


class DepthPosterior:
    """Conditioned on the returns at `conditioning_indices`, which omit most of a memory or a dense cloud."""

    def __init__(self, prior: Prior, returns: Returns) -> None:
        self.prior, self.returns = prior, returns
        self.conditioning_indices = _select_conditioning_indices(returns)
        self.is_subsampled = len(self.conditioning_indices) < len(returns)
        used = returns[self.conditioning_indices]
        self.cells = prior.grid_camera.project(used.points)
        features = prior.sample_bilinear(self.cells)
        self.residuals = np.log(used.depth_m) - features[:, MEAN]
        process = condition_process(np, features, self.residuals, used.drift_variance, invert_cholesky)
        self.process = process.cast(lambda array: array.astype(np.float32))

    @cached_property
    def outlier_mask(self) -> BoolArray:
        """(N,) returns that disagree with all others: a raindrop, or a thing that the image does not show."""
        mask = np.zeros(len(self.returns), bool)
        mask[self.conditioning_indices] = np.abs(self.process.loo_z_scores) > _TUNING.outlier_z_score
        return mask

    @cached_property
    def residual_scale(self) -> float:
        """The returns' z-scores over their expected size, at least 1. A frozen camera raises it."""
        ratios = np.abs(self.process.loo_z_scores) / _TUNING.expected_quartile
        return max(1.0, float(np.quantile(np.append(ratios, np.ones(_TUNING.pseudo_count)), 0.75)))

    @cached_property
    def depth_m(self) -> FloatArray:
        """(h, w) depth at the posterior's mean, corrected in coarse blocks: enough to aim by."""
        if not len(self.returns):
            return self.prior.depth_m
        return self.prior.depth_m * np.exp(self.compute_correction_map(VARIANCE_BLOCK))

    def compute_correction_map(self, block_size: int = SHIFT_BLOCK) -> FloatArray:
        """Return the (h, w) change of the prior's log-depth. The prior has the edges, so blocks suffice."""
        pooled = self.prior.compute_pooled_maps(block_size)
        left, _ = compute_kernel_factors(np, pooled.reshape(len(pooled), -1).T)
        blocks = iter_covariance_blocks(left, self.process.right)
        correction = np.concatenate([self.process.compute_mean_correction(block) for block in blocks])
        return np.asarray(cv2.resize(correction.reshape(pooled.shape[1:]), self.prior.maps.shape[:0:-1]))

    def compute_variance_map(self) -> FloatArray:
        """Return the variance of log-depth on a coarser grid, as it costs the square of the return count."""
        pooled = self.prior.compute_pooled_maps(select_variance_block(len(self.conditioning_indices)))
        _, variance = self.predict_log_depth(pooled.reshape(len(pooled), -1).T)
        return variance.reshape(pooled.shape[1:])

    def compute_cross_covariance(self, features: FloatArray) -> FloatArray:
        """Return the (M, N) prior covariance of (M, CHANNELS) `features` with the conditioning returns."""
        left, _ = compute_kernel_factors(np, features.astype(np.float32))
        return np.concatenate([*iter_covariance_blocks(left, self.process.right)])

    def predict_log_depth(self, features: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (M,) mean and variance at (M, CHANNELS) `features`, without measurement noise."""
        covariance = self.compute_cross_covariance(features)
        variance = compute_prior_variance(np, features) - self.process.compute_explained_variance(covariance)
        return features[:, MEAN] + self.process.compute_mean_correction(covariance), np.maximum(
            variance, 1e-6
        )


def select_variance_block(conditioning_count: int) -> int:
    """Return the side, in cells, of a block that shares one variance."""
    return VARIANCE_BLOCK * (2 if conditioning_count >= _TUNING.coarse_variance_count else 1)


def _select_conditioning_indices(returns: Returns) -> IntArray:
    """Return the first remembered returns, and the current ones or a sample of a dense cloud."""
    current, remembered = np.flatnonzero(returns.age == 0), np.flatnonzero(returns.age)
    if len(current) > _TUNING.max_exact_count:
        keys = np.random.default_rng(0).exponential(size=len(current)) / returns.depth_m[current]
        current = current[np.argpartition(keys, _TUNING.sample_count)[: _TUNING.sample_count]]
    return np.concatenate([remembered[: _TUNING.remembered_count], current])


_posteriors: WeakKeyDictionary[Returns, DepthPosterior] = WeakKeyDictionary()


def get_posterior(prior: Prior, returns: Returns) -> DepthPosterior:
    """Return the posterior that planning, memory and completion share for as long as `returns` exists."""
    posterior = _posteriors.get(returns)
    if posterior is None or posterior.prior is not prior:
        # A reference to the key itself would keep the entry alive.
        posterior = _posteriors[returns] = DepthPosterior(prior, replace(returns))
    return posterior


def iter_covariance_blocks(left: FloatArray, right: FloatArray) -> Iterator[FloatArray]:
    """Yield the covariance of two sets of kernel factors, a few rows at a time."""
    row_count = _CACHE_FLOAT_COUNT // max(right.shape[1], 8)
    for start in range(0, max(left.shape[1], 1), row_count):
        yield compute_covariance(left[:, start : start + row_count], right)


def invert_cholesky(covariance: FloatArray, diagonal: FloatArray) -> FloatArray:
    """Return the transposed inverse of the Cholesky factor of (N, N) `covariance` plus (N,) `diagonal`."""
    if not len(covariance):
        return covariance
    total = covariance.copy()
    total.flat[:: len(total) + 1] += diagonal
    upper, status = lapack.dpotrf(total.T, overwrite_a=True)  # LAPACK would copy a row-major matrix.
    if status:
        raise ModelError("the prior's covariance is not positive definite: the model or the image is corrupt")
    return np.asarray(lapack.dtrtri(upper, overwrite_c=True)[0])
