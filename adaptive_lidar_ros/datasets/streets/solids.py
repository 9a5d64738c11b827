"""The table of primitive solids that a street consists of, and their poses at a given time.

Street coordinates are metres along the ego lane's centre line, to its left, and up. The line is an arc.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...utils.arrays import FloatArray, StructuredArray

Shape = IntEnum("Shape", "BOX WEDGE ELLIPSOID CYLINDER WHEEL CROWN RAILING")
Material = IntEnum("Material", "PLAIN ROAD GRASS PAVING FACADE ROOF BODY CABIN TYRE LEAVES SIGN")
Vector3: TypeAlias = Sequence[float] | FloatArray

SOLID_DTYPE = np.dtype(
    [
        ("anchor_m", "f8", 2),  # the position, along and left, of the object that this solid belongs to
        ("velocity_m_s", "f8", 2),  # added to cruise_m_s during the interval of timing_s
        ("cruise_m_s", "f8"),  # speed along the street
        ("braking_m_s2", "f8"),  # reduces cruise_m_s to 0, from the first time of timing_s
        ("timing_s", "f8", 3),  # the time at the anchor, and the start and end of motion relative to it
        ("heading_rad", "f4"),
        ("center_m", "f4", 3),  # in the object's frame: forward, left, up
        ("half_size_m", "f4", 3),
        ("taper", "f4", 2),  # the fraction by which a wedge's length and width shrink towards its top
        ("density", "f4"),  # the opaque fraction of a crown or a railing
        ("style", "f4"),  # a sample from [0, 1) that varies the texture
        ("color", "f4", 3),
        ("shape", "u1"),
        ("material", "u1"),
    ]
)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """An object's position and motion. Placements derived by `move_to` share `rng` and `rows`."""

    rng: np.random.Generator
    along_m: float = 0.0
    left_m: float = 0.0
    heading_rad: float = 0.0
    velocity_m_s: tuple[float, float] = (0.0, 0.0)
    cruise_m_s: float = 0.0
    braking_m_s2: float = 0.0
    timing_s: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rows: list[tuple[Any, ...]] = field(default_factory=list)

    def move_to(self, along_m: float, left_m: float, heading_rad: float = 0.0, **motion: Any) -> Placement:
        return replace(self, along_m=along_m, left_m=left_m, heading_rad=heading_rad, **motion)

    def add_solid(
        self,
        shape: Shape,
        base_m: Vector3,
        size_m: Vector3,
        color: Vector3,
        material: Material = Material.PLAIN,
        taper: tuple[float, float] = (0.0, 0.0),
        density: float = 1.0,
    ) -> None:
        """Append a solid, given the centre of its base and its length, width and height."""
        half_size_m = [side / 2 for side in size_m]
        center_m = (base_m[0], base_m[1], base_m[2] + half_size_m[2])
        motion = (
            (self.along_m, self.left_m),
            self.velocity_m_s,
            self.cruise_m_s,
            self.braking_m_s2,
            self.timing_s,
            self.heading_rad,
        )
        appearance = (density, self.rng.random(), color, shape, material)
        self.rows.append((*motion, center_m, half_size_m, taper, *appearance))

    def sample_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sample_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def sample_color(self, palette: Sequence[Vector3]) -> FloatArray:
        """Return a random colour of `palette`, with jittered brightness and hue."""
        color = np.array(palette[int(self.rng.integers(len(palette)))])
        jittered: FloatArray = color * self.sample_uniform(0.85, 1.1) * self.rng.uniform(0.98, 1.02, 3)
        return jittered

    def build_table(self) -> StructuredArray:
        return np.array(self.rows, dtype=SOLID_DTYPE)


class PosedSolid(NamedTuple):
    """One solid (scalars) or many (arrays) in a Cartesian frame with z up."""

    x: FloatArray
    y: FloatArray
    z: FloatArray
    cos: FloatArray
    sin: FloatArray
    half_x: FloatArray
    half_y: FloatArray
    half_z: FloatArray
    taper_x: FloatArray
    taper_y: FloatArray
    density: FloatArray
    style: FloatArray

    def to_local_vector(
        self, vector: Sequence[FloatArray] | FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Express `vector` in the solid's unit frame, in which the solid spans -1 to 1 on each axis."""
        x, y, z = vector
        return (
            (self.cos * x + self.sin * y) / self.half_x,
            (self.cos * y - self.sin * x) / self.half_y,
            z / self.half_z,
        )

    def to_local_point(
        self, point: Sequence[FloatArray] | FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self.to_local_vector((point[0] - self.x, point[1] - self.y, point[2] - self.z))


@dataclass(frozen=True)
class CenterLine:
    """Conversion between street coordinates and the frame tangent to the centre line at `origin_m`."""

    curvature_per_m: float
    origin_m: float = 0.0

    def to_cartesian(
        self, along_m: FloatArray, left_m: FloatArray | float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return x, y and the street's heading. With sinc, zero curvature needs no special case."""
        ahead_m = along_m - self.origin_m
        heading_rad = ahead_m * self.curvature_per_m
        chord_m = ahead_m * np.sinc(heading_rad / (2 * np.pi))
        x = chord_m * np.cos(heading_rad / 2) - left_m * np.sin(heading_rad)
        return x, chord_m * np.sin(heading_rad / 2) + left_m * np.cos(heading_rad), heading_rad

    def to_street(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the metres ahead of `origin_m` and left of the centre line."""
        curvature = self.curvature_per_m
        if curvature == 0:
            return x, y
        sine_term, cosine_term = curvature * x, 1 - curvature * y
        radius_ratio = np.sqrt(sine_term * sine_term + cosine_term * cosine_term)
        left_m = (2 * y - curvature * (x * x + y * y)) / (1 + radius_ratio)
        return np.arctan2(sine_term, cosine_term) / curvature, left_m

    def pose_solids(self, solids: StructuredArray, times_s: FloatArray | float) -> FloatArray:
        """Return the (12, M) float32 fields of `PosedSolid` for (M,) `solids`, at one time or (M,) times."""
        along_m, left_m = compute_anchors_m(solids, times_s)
        x, y, street_heading_rad = self.to_cartesian(along_m, left_m)
        relative_heading_rad: FloatArray = solids["heading_rad"]
        heading_rad = street_heading_rad + relative_heading_rad
        cos, sin = np.cos(heading_rad), np.sin(heading_rad)
        forward_m, side_m, up_m = solids["center_m"].T
        center = (x + cos * forward_m - sin * side_m, y + sin * forward_m + cos * side_m, up_m)
        shape_fields = (*solids["half_size_m"].T, *solids["taper"].T, solids["density"], solids["style"])
        return np.array([*center, cos, sin, *shape_fields], dtype=np.float32)


def compute_anchors_m(solids: StructuredArray, times_s: FloatArray | float) -> FloatArray:
    """Return the (2, M) street coordinates, along and left, of each solid's anchor at `times_s`."""
    epoch_s, start_s, end_s = solids["timing_s"].T
    elapsed_s = np.clip(times_s - epoch_s, start_s, end_s)
    along_m, left_m = solids["anchor_m"].T + solids["velocity_m_s"].T * elapsed_s
    cruise_m_s, braking_m_s2 = solids["cruise_m_s"], solids["braking_m_s2"]
    since_epoch_s = np.maximum(times_s - epoch_s, 0)
    stop_s = np.divide(cruise_m_s, braking_m_s2, out=np.zeros(len(solids)), where=braking_m_s2 > 0)
    braked_s = np.minimum(since_epoch_s, stop_s)
    braking_offset_m = braking_m_s2 * braked_s * (since_epoch_s - braked_s / 2)
    return np.array([along_m + cruise_m_s * times_s - braking_offset_m, left_m])
