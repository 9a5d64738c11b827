"""The scenery beside the road: pavements, buildings, parked vehicles and vegetation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import objects
from .layout import (
    DISTRICTS,
    StreetLayout,
)
from .palettes import GREYS
from .solids import Material, Placement, Shape
from .vehicles import add_vehicle

_KERB_HEIGHT_M = 0.12


@dataclass(frozen=True, kw_only=True)
class RoadsideBuilder:
    """One `side` (1 left, -1 right) of the road, between two cross streets or block ends."""

    layout: StreetLayout
    placement: Placement
    side: int
    start_m: float
    end_m: float

    def build(self) -> None:
        district = self.placement.rng.choice(DISTRICTS, p=self.layout.district_probabilities)
        if district in ("city", "suburb"):
            self._add_pavement(is_busy=district == "city")
            self._add_houses(is_terraced=district == "city")
            self._add_parked_vehicles()
        else:
            self._add_countryside(is_wooded=district == "wood")
        for along_m in self._iter_positions_m(15, 60):
            objects.add_sign(self._create_placement(along_m, 0.5, np.pi / 2))
        self._add_background()

    def _create_placement(
        self, along_m: float, setback_m: float, heading_rad: float = 0.0, **motion: Any
    ) -> Placement:
        """Return a placement `setback_m` behind the kerb, with the road on its right."""
        left_m = self.layout.kerb_offsets_m[self.side > 0] + self.side * setback_m
        return self.placement.move_to(along_m, left_m, heading_rad + np.pi * (self.side < 0), **motion)

    def _iter_positions_m(self, min_gap_m: float, max_gap_m: float, margin_m: float = 0.5) -> Iterator[float]:
        """Yield positions along the street at random intervals."""
        along_m = self.start_m + margin_m + self.placement.sample_uniform(0, max_gap_m)
        while along_m < self.end_m - margin_m:
            yield along_m
            along_m += self.placement.sample_uniform(min_gap_m, max_gap_m)

    def _iter_lots(self, length_m: float, setback_m: float) -> Iterator[tuple[Placement, float]]:
        """Yield placements that tile the roadside, each with its length, corrected for curvature."""
        count = max(1, round((self.end_m - self.start_m) / length_m))
        step_m = (self.end_m - self.start_m) / count
        for index in range(count):
            placement = self._create_placement(self.start_m + (index + 0.5) * step_m, setback_m)
            yield placement, step_m * (1 - placement.left_m * self.layout.curvature_per_m)

    def _add_pavement(self, is_busy: bool) -> None:
        placement, layout, width_m = self.placement, self.layout, self.layout.pavement_width_m
        color = placement.sample_color([(0.56, 0.54, 0.51), (0.52, 0.44, 0.41), layout.asphalt_color])
        paved_width_m = width_m + 3 * is_busy
        for lot, length_m in self._iter_lots(9, paved_width_m / 2):
            lot.add_solid(
                Shape.BOX, (0, 0, 0), (length_m + 0.2, paved_width_m, _KERB_HEIGHT_M), color, Material.PAVING
            )
        height_m, lamp_color = placement.sample_uniform(4.5, 8), placement.sample_color(GREYS)
        for along_m in self._iter_positions_m(22, 30):
            objects.add_lamp(self._create_placement(along_m, 0.4), height_m, lamp_color)
        for along_m in self._iter_positions_m(4, 30):
            objects.add_street_furniture(
                self._create_placement(along_m, placement.sample_uniform(0.4, width_m))
            )
        for along_m in self._iter_positions_m(9, 16) if placement.sample_bool(0.4) else ():
            objects.add_tree(self._create_placement(along_m, 1.0), placement.sample_uniform(6, 12))
        for along_m in self._iter_positions_m(1, 22 if is_busy else 60):
            heading_rad = placement.rng.choice((0, np.pi))
            speed_m_s = placement.sample_uniform(0.8, 1.6) * bool(layout.traffic)
            # Each person is at their anchor when the camera passes it, at any distance along the street.
            timing_s = (along_m / layout.speed_m_s if layout.speed_m_s else 0.0, -4.0, 4.0)
            velocity_m_s = (self.side * np.cos(heading_rad) * speed_m_s, 0.0)
            setback_m = placement.sample_uniform(0.7, width_m - 0.4)
            person = self._create_placement(
                along_m, setback_m, heading_rad, velocity_m_s=velocity_m_s, timing_s=timing_s
            )
            objects.add_person(person, _KERB_HEIGHT_M)

    def _add_houses(self, is_terraced: bool) -> None:
        placement, front_m = self.placement, self.layout.pavement_width_m
        for lot, length_m in self._iter_lots(placement.sample_uniform(11, 20), front_m + 0.4):
            depth_m = placement.sample_uniform(8, 13)
            if is_terraced:
                height_m, setback_m = 3 * placement.rng.integers(2, 7) + 0.6, placement.sample_uniform(0, 2.5)
            else:
                height_m, setback_m = 3 * placement.rng.integers(1, 4) + 0.4, placement.sample_uniform(3, 12)
                if placement.sample_bool(0.8):
                    objects.add_boundary(lot, length_m - 3 * placement.sample_bool(0.5))
                if placement.sample_bool(0.6):
                    objects.add_tree(
                        self._create_placement(lot.along_m + length_m / 2 - 2, front_m + 3),
                        placement.sample_uniform(5, 13),
                    )
                if placement.sample_bool(0.6):
                    bush_placement = self._create_placement(
                        lot.along_m - placement.sample_uniform(0, 4), front_m + 2.2
                    )
                    objects.add_bush(bush_placement, placement.rng.uniform(1.4, 3, 3))
                length_m *= placement.sample_uniform(0.55, 0.8)
            if placement.sample_bool(0.9):
                building_placement = self._create_placement(lot.along_m, front_m + setback_m + depth_m / 2)
                objects.add_building(building_placement, length_m, depth_m, height_m)

    def _add_parked_vehicles(self) -> None:
        placement, has_parking = self.placement, self.layout.parking_width_m > 0
        for along_m in self._iter_positions_m(6, placement.sample_uniform(7, 30), 3) if has_parking else ():
            heading_rad = np.pi + placement.sample_uniform(-0.04, 0.04)
            add_vehicle(
                self._create_placement(along_m, -placement.sample_uniform(0.95, 1.1), heading_rad),
                large_probability=0.12,
            )

    def _add_countryside(self, is_wooded: bool) -> None:
        placement = self.placement
        if placement.sample_bool(0.4):
            for lot, length_m in self._iter_lots(9, 0.9):
                lot.add_solid(Shape.BOX, (0, 0, 0.42), (length_m, 0.08, 0.32), GREYS[2])
                for x in (-length_m / 4, length_m / 4):
                    lot.add_solid(Shape.BOX, (x, 0.09, 0), (0.08, 0.1, 0.7), GREYS[1])
        elif placement.sample_bool(0.4):
            for lot, length_m in self._iter_lots(14, 3):
                objects.add_boundary(lot, length_m)
        if placement.sample_bool(0.35):
            width_m = placement.sample_uniform(10, 24)
            for lot, length_m in self._iter_lots(25, 2.5 + width_m / 2):
                height_m = width_m * placement.sample_uniform(0.15, 0.3)
                mound_size_m = (length_m * 1.5, width_m, 2 * height_m)
                lot.add_solid(
                    Shape.ELLIPSOID, (0, 0, -height_m), mound_size_m, self.layout.grass_color, Material.GRASS
                )
        for along_m in self._iter_positions_m(2.5, 8) if is_wooded else self._iter_positions_m(10, 70):
            objects.add_tree(
                self._create_placement(along_m, placement.sample_uniform(2.5, 14)),
                placement.sample_uniform(7, 18),
                lobe_count=10,
            )
        for along_m in self._iter_positions_m(3, 10) if is_wooded else self._iter_positions_m(8, 50):
            objects.add_bush(
                self._create_placement(along_m, placement.sample_uniform(3.5, 9)),
                placement.rng.uniform((3, 2, 1.2), (7, 4, 4)),
            )

    def _add_background(self) -> None:
        placement = self.placement
        for along_m in self._iter_positions_m(8, 22):
            far_placement = self._create_placement(
                along_m, placement.sample_uniform(35, 110), placement.sample_uniform(-0.5, 0.5)
            )
            if placement.sample_bool(0.25):
                objects.add_building(
                    far_placement,
                    placement.sample_uniform(12, 40),
                    placement.sample_uniform(10, 16),
                    placement.sample_uniform(4, 20),
                )
            else:
                objects.add_bush(far_placement, placement.rng.uniform((12, 9, 7), (30, 16, 17)))
