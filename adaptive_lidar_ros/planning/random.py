"""`random`: uniform sampling."""

import numpy as np

from ..utils.arrays import BoolArray, FloatArray


def sample_uniform(allowed: BoolArray, ray_count: int, rng: np.random.Generator) -> FloatArray:
    """Return (ray_count, 2) positions inside the cells of the (h, w) mask `allowed`."""
    rows, columns = np.divmod(rng.choice(np.flatnonzero(allowed), ray_count), allowed.shape[1])
    return np.asarray(np.stack([columns, rows], axis=1) + rng.uniform(-0.49, 0.49, (ray_count, 2)))
