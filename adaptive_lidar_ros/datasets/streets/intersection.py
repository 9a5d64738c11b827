"""Ray intersections and normals for each `Shape`. Vectors are (x, y, z) tuples of arrays."""

from collections.abc import Sequence
from itertools import product
from typing import TypeAlias, cast

import numpy as np

from ...utils.arrays import BoolArray, FloatArray
from .noise import sample_noise_3d
from .solids import PosedSolid, Shape

Vector: TypeAlias = Sequence[FloatArray] | FloatArray
_Interval: TypeAlias = tuple[FloatArray, FloatArray]

_LEAVES_PER_M = 11
_INF = np.float32(np.inf)


def intersect_solid(shape: int, solid: PosedSolid, origin: Vector, direction: Vector) -> FloatArray:
    """Return the ray parameter of each ray's first intersection with `solid`; +Inf for a miss."""
    origin, direction = solid.to_local_point(origin), solid.to_local_vector(direction)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        near, far = _intersect_convex(shape, solid, origin, direction)
        is_hit = (near <= far) & (near > 0)
        if shape not in (Shape.CROWN, Shape.RAILING):
            return np.where(is_hit, near, _INF)
        # These shapes are perforated shells: a ray may pass through the front face, and the back face too.
        is_opaque = _is_on_leaf if shape == Shape.CROWN else _is_on_bar
        hits_front, hits_back = (is_opaque(solid, _evaluate_ray(origin, direction, t)) for t in (near, far))
        return np.where(is_hit & hits_front, near, np.where((near <= far) & (far > 0) & hits_back, far, _INF))


def compute_normals(shape: int, solid: PosedSolid, point: Vector) -> FloatArray:
    """Return (3, N) outward unit normals along the solid's axes, at surface points in its unit frame."""
    half_size_m = np.array([solid.half_x, solid.half_y, solid.half_z])
    local_point = np.array(point)
    if shape in (Shape.ELLIPSOID, Shape.CROWN):
        gradient = local_point
    elif shape in (Shape.CYLINDER, Shape.WHEEL):
        axis = 2 if shape == Shape.CYLINDER else 1
        gradient = local_point.copy()
        gradient[axis] = 0
        on_cap = np.abs(local_point[axis]) > np.linalg.norm(gradient, axis=0)
        gradient *= ~on_cap
        gradient[axis] = local_point[axis] * on_cap
    else:
        height_fraction = (local_point[2] + 1) / 2
        x = np.abs(local_point[0]) + solid.taper_x * height_fraction
        y = np.abs(local_point[1]) + solid.taper_y * height_fraction
        on_z = np.abs(local_point[2]) > np.maximum(x, y)
        on_x, on_y = ~on_z & (x >= y), ~on_z & (x < y)
        gradient = np.sign(local_point) * np.array([on_x, on_y, on_z])
        gradient[2] += (on_x * solid.taper_x + on_y * solid.taper_y) / 2
    gradient = gradient / half_size_m
    normals: FloatArray = gradient / np.sqrt((gradient * gradient).sum(axis=0))
    return normals


def _intersect_convex(shape: int, solid: PosedSolid, origin: Vector, direction: Vector) -> _Interval:
    """Return the parameters at which rays enter and exit a convex shape; NaN or reversed for a miss."""
    if shape in (Shape.ELLIPSOID, Shape.CROWN):
        return _intersect_sphere(origin, direction)
    if shape == Shape.CYLINDER:
        return _intersect_intervals(
            _intersect_sphere(origin[:2], direction[:2]), _intersect_slab(origin[2], direction[2])
        )
    if shape == Shape.WHEEL:
        return _intersect_intervals(
            _intersect_sphere(origin[::2], direction[::2]), _intersect_slab(origin[1], direction[1])
        )
    if shape == Shape.WEDGE:
        side_intervals = []
        for (axis, taper), sign in product(enumerate((solid.taper_x, solid.taper_y)), (-1, 1)):
            side_origin = sign * origin[axis] + taper * (origin[2] + 1) / 2
            side_direction = sign * direction[axis] + taper / 2 * direction[2]
            side_intervals.append(_intersect_half_space(side_origin, side_direction))
        return _intersect_intervals(_intersect_slab(origin[2], direction[2]), *side_intervals)
    return _intersect_intervals(*map(_intersect_slab, origin, direction))


def _intersect_slab(origin: FloatArray, direction: FloatArray) -> _Interval:
    first, second = (-1 - origin) / direction, (1 - origin) / direction
    return np.minimum(first, second), np.maximum(first, second)


def _intersect_half_space(origin: FloatArray, direction: FloatArray) -> _Interval:
    crossing, is_entering = (1 - origin) / direction, np.signbit(direction)
    return np.where(is_entering, crossing, -_INF), np.where(is_entering, _INF, crossing)


def _intersect_sphere(origin: Vector, direction: Vector) -> _Interval:
    """Intersect rays with the unit sphere, or the unit circle for two-dimensional vectors."""
    # Solved from the point of closest approach: in float32, the discriminant misses a far, thin pole.
    squared_length = sum(q * q for q in direction)
    closest = -sum(p * q for p, q in zip(origin, direction, strict=True)) / squared_length
    squared_distance = sum(p**2 for p in _evaluate_ray(origin, direction, closest))
    half_chord = cast(FloatArray, np.sqrt((1 - squared_distance) / squared_length))
    return closest - half_chord, closest + half_chord


def _evaluate_ray(origin: Vector, direction: Vector, t: FloatArray | float) -> list[FloatArray]:
    return [p + t * q for p, q in zip(origin, direction, strict=True)]


def _intersect_intervals(first: _Interval, *others: _Interval) -> _Interval:
    near, far = first
    for other_near, other_far in others:
        near, far = np.maximum(near, other_near), np.minimum(far, other_far)
    return near, far


def _is_on_leaf(solid: PosedSolid, point: Vector) -> BoolArray:
    x, y, z = point
    noise = sample_noise_3d(
        x * (solid.half_x * _LEAVES_PER_M) + solid.style * 64,
        y * (solid.half_y * _LEAVES_PER_M),
        z * (solid.half_z * _LEAVES_PER_M),
    )
    is_opaque: BoolArray = noise < (solid.density - 0.5) * 3.4
    return is_opaque


def _is_on_bar(solid: PosedSolid, point: Vector) -> BoolArray:
    bar_phase = point[0] * (solid.half_x / (0.12 + 0.15 * solid.style))
    is_opaque: BoolArray = (bar_phase - np.floor(bar_phase) < solid.density) | (
        np.abs(np.abs(point[2]) - 0.7) < 0.06
    )
    return is_opaque
