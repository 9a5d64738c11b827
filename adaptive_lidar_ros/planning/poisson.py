"""`poisson`: Poisson-disc sampling, with the radius that fits the budget."""

import numpy as np
from scipy.spatial import KDTree

from ..utils.arrays import BoolArray, FloatArray
from .random import sample_uniform


def sample_poisson(allowed: BoolArray, ray_count: int, rng: np.random.Generator) -> FloatArray:
    """Return (ray_count, 2) positions in `allowed`, by dart throwing. The radius shrinks until all fit."""
    candidates = sample_uniform(allowed, 12 * ray_count, rng)
    tree = KDTree(candidates)
    radius = 0.8 * np.sqrt(allowed.sum() / ray_count)
    while True:
        available, selected = np.ones(len(candidates), bool), []
        for index in range(len(candidates)):
            if available[index]:
                selected.append(index)
                available[tree.query_ball_point(candidates[index], radius)] = False
        if len(selected) >= ray_count:
            return candidates[selected[:ray_count]]
        radius *= 0.98 * np.sqrt(len(selected) / ray_count)
