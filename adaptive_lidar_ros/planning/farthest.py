"""`farthest`: farthest point sampling."""

import numpy as np

from ..utils.arrays import BoolArray, FloatArray
from .random import sample_uniform


def sample_farthest(allowed: BoolArray, ray_count: int, rng: np.random.Generator) -> FloatArray:
    """Return (ray_count, 2) positions in `allowed`, each as far as possible from those before it."""
    candidates = sample_uniform(allowed, 2000 + 4 * ray_count, rng)
    x, y = np.ascontiguousarray(candidates.T, dtype=np.float32)
    squared_distances, selected = np.full(len(x), np.inf, np.float32), []
    for _ in range(ray_count):
        selected.append(index := int(squared_distances.argmax()))
        np.minimum(squared_distances, (x - x[index]) ** 2 + (y - y[index]) ** 2, out=squared_distances)
    return candidates[selected]
