"""Extends the outcome of per-point tests to the other points of the same object."""

from dataclasses import dataclass

import numpy as np

from ..utils.arrays import FloatArray


@dataclass(frozen=True, kw_only=True)
class VotingTuning:
    radius_m: float = 1.1  # across the line of sight, at which a vote counts a quarter: most of a car's rear
    depth_radius_m: float = 2.0  # likewise along it, as outdated points trail their object
    max_voter_count: int = 200  # a sample of this size stands for the rest


_TUNING = VotingTuning()


def average_votes(
    points: FloatArray, voters: FloatArray, votes: FloatArray, pseudo_count: float
) -> FloatArray:
    """Return, at (N, 3) `points`, the local mean of (M, 3) `voters`' `votes` and of `pseudo_count` zeros."""
    step = len(voters) // _TUNING.max_voter_count + 1
    radii_m = np.array([_TUNING.radius_m, _TUNING.radius_m, _TUNING.depth_radius_m])
    first, second = points / radii_m, voters[::step] / radii_m
    left = np.column_stack([first, np.square(first).sum(axis=1), np.ones(len(first))])
    right = np.column_stack([-2 * second, np.ones(len(second)), 1 + np.square(second).sum(axis=1)])
    weights = left.astype(np.float32) @ right.astype(np.float32).T  # 1 + squared distance
    np.reciprocal(np.square(weights, out=weights), out=weights)
    sums, counts = (weights @ np.column_stack([votes[::step], np.ones(len(second))]).astype(np.float32)).T
    return np.asarray(sums / (counts + pseudo_count / step))
