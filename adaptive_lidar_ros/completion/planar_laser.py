"""A planar laser's returns: their variance, and the vertical surfaces that rise from them."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.prior import MEAN
from ..core.returns import MIN_DEPTH_M, Returns
from ..geometry.ground_plane import OPTICAL_UP
from ..gp.extension import PseudoMeasurements
from ..gp.posterior import DepthPosterior
from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class PlanarLaserTuning:
    min_return_count: int = 16  # fewer are too far apart to share an error
    max_thickness_rad: float = np.radians(0.5)  # RMS angle of the rays to their common plane
    added_stddev: float = 0.02  # of log-depth
    column_count: int = 24  # returns that are extruded
    step_count: int = 6  # upwards from each; every second step is a measurement
    step_rad: float = np.radians(4.0)
    max_step_residual: float = 0.08  # of the prior's log-depth against a vertical; past it, the surface ends
    extrusion_stddev: float = 0.05  # of log-depth; furniture is only roughly vertical


_TUNING = PlanarLaserTuning()


def find_scan_normal(returns: Returns, origin: FloatArray) -> FloatArray | None:
    """Return the (3,) normal of the plane in which the current rays from (3,) `origin` lie, if they do."""
    rays = returns.points.compress(returns.age == 0, axis=0) - origin
    if len(rays) < _TUNING.min_return_count:
        return None
    second_moment = (rays.T / np.einsum("ni,ni->n", rays, rays)) @ rays / len(rays)
    eigenvalues, eigenvectors = np.linalg.eigh(second_moment)
    if not eigenvalues[0] < _TUNING.max_thickness_rad**2 < eigenvalues[1]:
        return None
    normal: FloatArray = eigenvectors[:, 0] * np.copysign(1, eigenvectors[:, 0] @ OPTICAL_UP)
    return normal


def inflate_planar_variance(returns: Returns, origin: FloatArray) -> Returns:
    """Add variance to the `returns` of a planar laser at (3,) `origin`; return any others as they are.

    Returns on one dense line share the prior's local error. As independent, nearly exact measurements they
    would be overfitted, and the fit extrapolated to the surfaces above and below the line.
    """
    if find_scan_normal(returns, origin) is None:
        return returns
    return replace(returns, drift_variance=returns.drift_variance + _TUNING.added_stddev**2)


def extrude_returns(posterior: DepthPosterior, up: FloatArray) -> PseudoMeasurements:
    """Return points along (3,) `up` from a planar laser's returns, as far as the prior is nearly vertical."""
    prior, grid = posterior.prior, posterior.prior.grid_camera
    bases = posterior.returns.points.compress(posterior.returns.age == 0, axis=0)
    bases = bases[np.linspace(0, len(bases) - 1, _TUNING.column_count).astype(np.intp)]
    rises_m = np.outer(np.arange(_TUNING.step_count + 1) * _TUNING.step_rad, bases[:, 2])
    points = bases + rises_m[..., None] * up  # (steps, columns, 3)
    points[..., 2] = np.maximum(points[..., 2], MIN_DEPTH_M)
    cells = grid.project(points)
    prior_log_depth = prior.maps[MEAN][grid.index(cells.reshape(-1, 2))].reshape(rises_m.shape)
    step_residuals = np.diff(np.log(points[..., 2]) - prior_log_depth, axis=0)
    is_vertical = (np.abs(step_residuals) < _TUNING.max_step_residual) & grid.contains(cells[1:])
    is_connected = np.logical_and.accumulate(is_vertical)
    extruded = points[2::2][is_connected[1::2]]
    return PseudoMeasurements(points=extruded, variance=np.full(len(extruded), _TUNING.extrusion_stddev**2))
