"""`grid`: evenly spaced rows of evenly spaced rays."""

import numpy as np

from ..utils.arrays import BoolArray, FloatArray, IntArray
from .protocol import PlanningContext


def plan_grid(context: PlanningContext, ray_count: int) -> FloatArray:
    """Return a grid, shifted at random after the first pattern so that it repeats no earlier ray."""
    is_first = context.round == 0 and not len(context.posterior.returns)
    return sample_grid(context.allowed, ray_count, None if is_first else context.rng)


def sample_grid(allowed: BoolArray, ray_count: int, rng: np.random.Generator | None = None) -> FloatArray:
    """Return (ray_count, 2) cells of `allowed`, row by row, each row with rays in proportion to its length.

    With `rng`, the lattice is shifted at random by less than its spacing.
    """
    row_phase, column_phase = (0.5, 0.5) if rng is None else rng.uniform(0.05, 0.95, 2)
    allowed_rows = np.flatnonzero(allowed.any(axis=1))
    spacing = float(np.sqrt(allowed.sum() / ray_count))
    row_count = min(max(round(len(allowed_rows) / spacing), 1), ray_count, len(allowed_rows))
    rows = _select_evenly(allowed_rows, row_count, row_phase)
    lengths = allowed[rows].sum(axis=1)
    counts = np.diff(np.rint(np.cumsum(lengths) / lengths.sum() * ray_count).astype(int), prepend=0)
    columns = [
        _select_evenly(np.flatnonzero(allowed[row]), count, column_phase)
        for row, count in zip(rows, counts, strict=True)
    ]
    return np.stack([np.concatenate(columns), np.repeat(rows, counts)], axis=1).astype(np.float64)


def _select_evenly(values: IntArray, count: int, phase: float) -> IntArray:
    return values[((np.arange(count) + phase) * len(values) / max(count, 1)).astype(int)]
