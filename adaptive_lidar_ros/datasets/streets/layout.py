"""The layout of an infinite street: its lanes, kerbs, blocks and cross streets."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .solids import Placement

BLOCK_LENGTH_M = 80.0
CROSSING_SPAN_M = (36.0, 45.0)  # the start and end of a cross street within its block
LANE_WIDTH_M = 3.4
MAX_AHEAD_M, MAX_BEHIND_M = 280.0, 40.0

_PARKING_WIDTH_M = 2.1
_ASPHALT_COLORS = [(0.33, 0.33, 0.34), (0.42, 0.41, 0.4), (0.52, 0.5, 0.48)]
_GRASS_COLORS = [(0.3, 0.42, 0.17), (0.36, 0.44, 0.2), (0.48, 0.46, 0.26)]
DISTRICTS = ("city", "suburb", "wood", "field")
# Each part of the street has its own random stream, so that changing the traffic leaves the rest unchanged.
RandomStream = IntEnum(
    "RandomStream", "ROAD CROSSINGS SCENERY ONCOMING CROSS_TRAFFIC LEADING PEDESTRIAN", start=0
)


def create_placement(seed: int, stream: RandomStream, block: int = 0) -> Placement:
    """Return an empty placement with the random generator of this `stream` and `block`."""
    return Placement(rng=np.random.default_rng([seed, stream, block % 2**32]))


@dataclass(frozen=True, kw_only=True)
class StreetLayout:
    """The parameters of a whole street. The ego lane is the rightmost; lateral offsets are to its left."""

    seed: int
    curvature_per_m: float
    speed_m_s: float
    traffic: frozenset[str]
    lane_count: int
    parking_width_m: float
    pavement_width_m: float
    district_probabilities: tuple[float, ...]  # in the order of DISTRICTS
    asphalt_color: tuple[float, ...]
    grass_color: tuple[float, ...]
    has_markings: bool
    start_m: float  # the start of block 0

    @classmethod
    def sample(
        cls, seed: int, curvature_per_m: float, speed_m_s: float, traffic: frozenset[str]
    ) -> StreetLayout:
        placement = create_placement(seed, RandomStream.ROAD)
        lane_count = 2 + placement.sample_bool(0.3)
        return cls(
            seed=seed,
            curvature_per_m=curvature_per_m,
            speed_m_s=speed_m_s,
            traffic=traffic,
            lane_count=3 if "cut_in" in traffic else lane_count,
            parking_width_m=_PARKING_WIDTH_M * placement.sample_bool(0.7),
            pavement_width_m=placement.sample_uniform(1.8, 4),
            district_probabilities=tuple(placement.rng.dirichlet((1.2, 1.2, 0.6, 0.5))),
            asphalt_color=tuple(placement.sample_color(_ASPHALT_COLORS)),
            grass_color=tuple(placement.sample_color(_GRASS_COLORS)),
            has_markings=placement.sample_bool(0.8),
            start_m=placement.sample_uniform(-1, 1) * (10 if "crossing" in traffic else BLOCK_LENGTH_M / 2),
        )

    @property
    def kerb_offsets_m(self) -> tuple[float, float]:
        """The lateral offsets of the road's right and left edges."""
        right_m = -LANE_WIDTH_M / 2 - 0.2 - self.parking_width_m
        left_m = LANE_WIDTH_M * (self.lane_count - 0.5) + 0.2 + self.parking_width_m
        return right_m, left_m

    def has_crossing(self, block: int) -> bool:
        is_required = block == 0 and "crossing" in self.traffic
        return is_required or create_placement(self.seed, RandomStream.CROSSINGS, block).sample_bool(0.45)

    def get_block_start_m(self, block: int) -> float:
        return self.start_m + block * BLOCK_LENGTH_M

    def get_visible_blocks(self, along_m: float) -> range:
        along_m -= self.start_m
        return range(
            int((along_m - MAX_BEHIND_M) // BLOCK_LENGTH_M),
            int((along_m + MAX_AHEAD_M) // BLOCK_LENGTH_M) + 1,
        )
