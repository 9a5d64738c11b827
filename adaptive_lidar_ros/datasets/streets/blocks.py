"""The solids of a street. Each block is generated on demand from the seed and its index, and cached."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...utils.arrays import StructuredArray
from . import objects
from .layout import (
    BLOCK_LENGTH_M,
    CROSSING_SPAN_M,
    LANE_WIDTH_M,
    RandomStream,
    StreetLayout,
    create_placement,
)
from .roadside import RoadsideBuilder
from .vehicles import add_vehicle


def collect_solids(layout: StreetLayout, along_m: float, time_s: float) -> StructuredArray:
    """Return the solids that may be visible from `along_m` at `time_s`."""
    tables = [_build_block(layout, block) for block in layout.get_visible_blocks(along_m)]
    if "oncoming" in layout.traffic:
        speed_m_s = create_placement(layout.seed, RandomStream.ONCOMING).sample_uniform(8, 14)
        blocks = layout.get_visible_blocks(along_m + speed_m_s * time_s)
        tables += [_build_oncoming_traffic(layout, block, speed_m_s) for block in blocks]
    if "pedestrian" in layout.traffic:
        tables.append(_build_pedestrian(layout))
    return np.concatenate([*tables, _build_leading_traffic(layout)])


@lru_cache(maxsize=16)
def _build_block(layout: StreetLayout, block: int) -> StructuredArray:
    placement = create_placement(layout.seed, RandomStream.SCENERY, block)
    block_start_m = layout.get_block_start_m(block)
    breaks_m = (0, *CROSSING_SPAN_M, BLOCK_LENGTH_M) if layout.has_crossing(block) else (0, BLOCK_LENGTH_M)
    for side in (-1, 1):
        for start_m, end_m in zip(breaks_m[::2], breaks_m[1::2], strict=True):
            RoadsideBuilder(
                layout=layout,
                placement=placement,
                side=side,
                start_m=block_start_m + start_m,
                end_m=block_start_m + end_m,
            ).build()
    if placement.sample_bool(0.1):
        right_m, left_m = layout.kerb_offsets_m
        along_m = block_start_m + placement.sample_uniform(52, 78)
        objects.add_overpass(placement.move_to(along_m, (right_m + left_m) / 2), left_m - right_m + 2)
    if "crossing" not in layout.traffic or not layout.has_crossing(block):
        return placement.build_table()
    return np.concatenate([placement.build_table(), _build_cross_traffic(layout, block)])


@lru_cache(maxsize=16)
def _build_oncoming_traffic(layout: StreetLayout, block: int, speed_m_s: float) -> StructuredArray:
    placement = create_placement(layout.seed, RandomStream.ONCOMING, block)
    for slot in range(4):
        if placement.sample_bool(0.35):
            along_m = (
                layout.get_block_start_m(block) + slot * BLOCK_LENGTH_M / 4 + placement.sample_uniform(0, 9)
            )
            left_m = LANE_WIDTH_M * (layout.lane_count - 1) + placement.sample_uniform(-0.3, 0.3)
            add_vehicle(placement.move_to(along_m, left_m, np.pi, cruise_m_s=-speed_m_s))
    return placement.build_table()


def _build_cross_traffic(layout: StreetLayout, block: int) -> StructuredArray:
    """Return one vehicle in each direction of a cross street, timed to pass just before the camera."""
    placement = create_placement(layout.seed, RandomStream.CROSS_TRAFFIC, block)
    speed_m_s = max(layout.speed_m_s, 10)
    for direction, offset_m in ((1, CROSSING_SPAN_M[1] - 2.3), (-1, CROSSING_SPAN_M[0] + 2.3)):
        along_m = layout.get_block_start_m(block) + offset_m
        timing_s = (along_m / speed_m_s - placement.sample_uniform(1.4, 2.6), -8.0, 8.0)
        velocity_m_s = (0.0, direction * placement.sample_uniform(6, 10))
        add_vehicle(
            placement.move_to(along_m, 0, direction * np.pi / 2, velocity_m_s=velocity_m_s, timing_s=timing_s)
        )
    return placement.build_table()


@lru_cache(maxsize=4)
def _build_leading_traffic(layout: StreetLayout) -> StructuredArray:
    """Return the leading, cut-in and braking vehicles, which start at the camera's speed."""
    placement, speed_m_s = create_placement(layout.seed, RandomStream.LEADING), layout.speed_m_s
    if "leading" in layout.traffic:
        gap_m = placement.sample_uniform(26 if "cut_in" in layout.traffic else 10, 45)
        left_m = placement.sample_uniform(-0.4, 0.4)
        add_vehicle(placement.move_to(gap_m, left_m, cruise_m_s=speed_m_s), large_probability=0.4)
    if "cut_in" in layout.traffic:
        lane_change: dict[str, Any] = {
            "velocity_m_s": (0.0, -LANE_WIDTH_M / 1.5),
            "timing_s": (0.5, 0.0, 1.5),
        }
        gap_m = placement.sample_uniform(11, 15)
        add_vehicle(placement.move_to(gap_m, LANE_WIDTH_M, cruise_m_s=speed_m_s, **lane_change))
    if "braking" in layout.traffic:
        braking: dict[str, Any] = {"braking_m_s2": 7.0, "timing_s": (0.6, 0.0, 0.0)}
        add_vehicle(placement.move_to(placement.sample_uniform(16, 25), 0, cruise_m_s=speed_m_s, **braking))
    return placement.build_table()


@lru_cache(maxsize=4)
def _build_pedestrian(layout: StreetLayout) -> StructuredArray:
    """Return a person at the ego lane's right edge, who crosses it from 0.6 s, about 10 m ahead at 2 s."""
    placement = create_placement(layout.seed, RandomStream.PEDESTRIAN)
    along_m = 2 * layout.speed_m_s + placement.sample_uniform(8, 12)
    walk: dict[str, Any] = {"velocity_m_s": (0.0, 1.5), "timing_s": (0.6, 0.0, LANE_WIDTH_M / 1.5)}
    objects.add_person(placement.move_to(along_m, -LANE_WIDTH_M / 2, np.pi / 2, **walk), ground_height=0)
    return placement.build_table()
