"""`flow`: Deep Adaptive LiDAR's sampler, which moves a start pattern along a learnt vector field."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from ..core.prior import MEAN, Prior
from ..model.inputs import denormalize_positions, normalize_pixels
from ..model.model import Model
from ..utils.arrays import BoolArray, FloatArray
from .grid import plan_grid
from .protocol import PlanningContext


def plan_flow(context: PlanningContext, ray_count: int) -> FloatArray:
    return apply_flow(context.model, context.posterior.prior, context.allowed, plan_grid(context, ray_count))


def apply_flow(model: Model, prior: Prior, allowed: BoolArray, start_cells: FloatArray) -> FloatArray:
    """Return where (N, 2) `start_cells`, in any pattern, move to inside `allowed`."""
    grid = prior.grid_camera
    spacing = np.sqrt(allowed.sum() / len(start_cells)) * 2 / np.array([[grid.width, grid.height]])
    positions, _ = model.get_network("flow")(
        monocular=prior.maps[MEAN, None],
        allowed=allowed[None],
        start=normalize_pixels(start_cells, grid),
        spacing=spacing,
    )
    cells = denormalize_positions(positions, grid)
    rows, columns = grid.index(cells)
    outside = ~(grid.contains(cells) & allowed[rows, columns])
    if outside.any():
        nearest = distance_transform_edt(~allowed, return_distances=False, return_indices=True)
        cells[outside] = nearest[::-1, rows[outside], columns[outside]].T
    return cells
