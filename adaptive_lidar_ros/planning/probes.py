"""Follow-up rays around a return that neither the image nor the other returns predicted."""

from dataclasses import dataclass

import numpy as np

from ..utils.arrays import FloatArray
from .objectives import SceneEstimate
from .protocol import PlanningContext

_DIRECTIONS = np.array([[0, 0, 0], [-1, 0, 0], [1, 0, 0], [0, -1, 0]])  # on, left of, right of and above


@dataclass(frozen=True, kw_only=True)
class ProbeTuning:
    spacing_m: float = 0.3  # half a pedestrian's width
    max_ray_fraction: float = 0.25  # of a pattern, so that rain cannot take the whole budget


_TUNING = ProbeTuning()


def select_probe_cells(context: PlanningContext, scene: SceneEstimate, ray_count: int) -> FloatArray:
    """Return (M, 2) cells beside and above each unconfirmed point at driving height.

    A point from the last frame also gets a ray of its own, as it may have been a raindrop.
    """
    grid, points = scene.prior.grid_camera, context.unconfirmed_points
    points = points[scene.compute_obstacle_weights(points) > 0.5]
    offsets_m = _TUNING.spacing_m * (_DIRECTIONS[1:] if context.round else _DIRECTIONS)
    cells = grid.project((points[:, None] + offsets_m).reshape(-1, 3))
    cells = cells[grid.contains(cells)]
    return np.asarray(cells[context.allowed[grid.index(cells)]][: int(_TUNING.max_ray_fraction * ray_count)])
