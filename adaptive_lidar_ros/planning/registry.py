"""The built-in planners by name."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..utils.arrays import BoolArray, FloatArray
from .farthest import sample_farthest
from .flow import plan_flow
from .grid import plan_grid
from .poisson import sample_poisson
from .protocol import Planner, PlanningContext
from .random import sample_uniform
from .variance import plan_variance


def _plan_with_sampler(
    sample: Callable[[BoolArray, int, np.random.Generator], FloatArray],
    context: PlanningContext,
    ray_count: int,
) -> FloatArray:
    return sample(context.allowed, ray_count, context.rng)


PLANNERS: dict[str, Planner] = {
    "variance": plan_variance,
    "flow": plan_flow,
    "grid": plan_grid,
    "poisson": partial(_plan_with_sampler, sample_poisson),
    "random": partial(_plan_with_sampler, sample_uniform),
    "farthest": partial(_plan_with_sampler, sample_farthest),
}
PLANNER_NETWORKS = {"flow": ("flow",)}
PROGRESSIVE_PLANNERS = {"variance", "farthest", "random", "poisson"}  # any prefix of theirs covers the view
