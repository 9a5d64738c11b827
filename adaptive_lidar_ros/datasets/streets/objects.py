"""People, plants and structures, each built from solids at a `Placement`. Sizes are in metres."""

import numpy as np

from .palettes import (
    BLACK,
    BRIGHT_COLORS,
    GREYS,
    LEAF_COLORS,
    PAINT_COLORS,
    ROOF_COLORS,
    SKIN_COLORS,
    SKY_BLUE,
    WALL_COLORS,
    WHITE,
    WOOD_COLORS,
)
from .solids import Material, Placement, Shape, Vector3


def add_person(placement: Placement, ground_height: float) -> None:
    min_scale = 0.7 if placement.sample_bool(0.2) else 0.9
    scale = placement.sample_uniform(min_scale, 1.08)
    stride = placement.sample_uniform(0, 0.17)
    coat_color = placement.sample_color(PAINT_COLORS + BRIGHT_COLORS)
    trousers_color = placement.sample_color([BLACK, PAINT_COLORS[5], *GREYS])
    skin_color = placement.sample_color(SKIN_COLORS)
    parts: list[tuple[Shape, Vector3, Vector3, Vector3]] = [
        (Shape.CYLINDER, (0, 0, 0.8), (0.25, 0.38, 0.58), coat_color),
        (Shape.ELLIPSOID, (0, 0, 1.24), (0.26, 0.5, 0.27), coat_color),
        (Shape.ELLIPSOID, (0.01, 0, 1.49), (0.19, 0.17, 0.25), skin_color),
        (Shape.ELLIPSOID, (-0.02, 0, 1.57), (0.2, 0.19, 0.2), placement.sample_color([BLACK, *WOOD_COLORS])),
    ]
    for side in (-1, 1):
        parts.append(
            (Shape.CYLINDER, (side * stride * 0.6, side * 0.1, 0), (0.16, 0.15, 0.85), trousers_color)
        )
        parts.append(
            (Shape.ELLIPSOID, (-side * stride * 0.5, side * 0.24, 0.72), (0.12, 0.11, 0.72), coat_color)
        )
    for shape, (x, y, z), size, color in parts:
        placement.add_solid(
            shape, (x * scale, y * scale, z * scale + ground_height), np.multiply(size, scale), color
        )


def add_tree(placement: Placement, height: float, lobe_count: int = 14) -> None:
    leaf_color, leaf_density = placement.sample_color(LEAF_COLORS), placement.sample_uniform(0.3, 0.55)
    trunk_height = max(2.3, height * placement.sample_uniform(0.2, 0.35))
    crown_height = height - trunk_height
    crown_width = min(height * placement.sample_uniform(0.4, 0.7), 9)
    trunk_width = 0.12 + height * 0.025
    placement.add_solid(
        Shape.CYLINDER,
        (0, 0, 0),
        (trunk_width, trunk_width, trunk_height + crown_height / 2),
        placement.sample_color(WOOD_COLORS),
    )
    core_size = (crown_width * 0.62, crown_width * 0.62, crown_height * 0.75)
    placement.add_solid(
        Shape.CROWN,
        (0, 0, trunk_height + crown_height * 0.1),
        core_size,
        leaf_color * 0.8,
        Material.LEAVES,
        density=0.8,
    )
    for angle_rad in placement.rng.uniform(0, 1) + np.arange(lobe_count) * 2.4:
        height_fraction, scale = placement.sample_uniform(0, 1), placement.sample_uniform(0.25, 0.5)
        radius = crown_width * placement.sample_uniform(0.25, 0.42) * np.sqrt(1 - height_fraction**2)
        base = (
            radius * np.cos(angle_rad),
            radius * np.sin(angle_rad),
            trunk_height + height_fraction * crown_height * (1 - scale),
        )
        lobe_size = (crown_width * scale, crown_width * scale, crown_height * scale)
        placement.add_solid(
            Shape.CROWN,
            base,
            lobe_size,
            placement.sample_color([leaf_color]),
            Material.LEAVES,
            density=leaf_density,
        )


def add_bush(placement: Placement, size: Vector3) -> None:
    leaf_color = placement.sample_color(LEAF_COLORS)
    for scale, density in ((0.85, 0.9), (1.0, 0.45)):
        shell_size = np.multiply(size, (scale, scale, 1.4 * scale))
        placement.add_solid(
            Shape.CROWN,
            (0, 0, -shell_size[2] * 0.28),
            shell_size,
            leaf_color * scale,
            Material.LEAVES,
            density=density,
        )


def add_boundary(placement: Placement, length: float) -> None:
    """Add a hedge, a fence or a garden wall along the street."""
    height, kind = placement.sample_uniform(0.8, 2.0), placement.sample_uniform(0, 1)
    if kind < 0.4:
        leaf_color = placement.sample_color(LEAF_COLORS)
        placement.add_solid(Shape.BOX, (0, 0, 0), (length, 0.8, height), leaf_color, Material.LEAVES)
        top_size = (length * 1.05, 1.1, 0.9)
        placement.add_solid(
            Shape.CROWN, (0, 0, height - 0.55), top_size, leaf_color, Material.LEAVES, density=0.5
        )
    elif kind < 0.8:
        color = placement.sample_color([WHITE, BLACK, *WOOD_COLORS, *GREYS])
        placement.add_solid(
            Shape.RAILING,
            (0, 0, 0),
            (length, 0.03, height),
            color,
            density=placement.sample_uniform(0.15, 0.75),
        )
    else:
        placement.add_solid(Shape.BOX, (0, 0, 0), (length, 0.3, height), placement.sample_color(WALL_COLORS))


def add_building(placement: Placement, length: float, depth: float, height: float) -> None:
    """Add a building whose front is on the placement's right."""
    wall_color = placement.sample_color(WALL_COLORS)
    placement.add_solid(Shape.BOX, (0, 0, 0), (length, depth, height), wall_color, Material.FACADE)
    if placement.sample_bool(0.75):
        roof_height = placement.sample_uniform(2, 4.5)
        hip_taper = placement.sample_uniform(0.3, 0.7) * placement.sample_bool(0.4)
        taper = (hip_taper, 1.0) if placement.sample_bool(0.65) else (1.0, hip_taper)
        roof_size = (length + 0.7, depth + 0.9, roof_height)
        placement.add_solid(
            Shape.WEDGE, (0, 0, height), roof_size, placement.sample_color(ROOF_COLORS), Material.ROOF, taper
        )
        placement.add_solid(
            Shape.BOX,
            (placement.sample_uniform(-0.3, 0.3) * length, 0, height),
            (0.6, 0.6, roof_height + 0.8),
            wall_color * 0.7,
        )
    else:
        placement.add_solid(
            Shape.BOX, (0, 0, height), (length + 0.3, depth + 0.3, 0.3), placement.sample_color(GREYS)
        )
    offset = placement.sample_uniform(-0.25, 0.25) * length
    if placement.sample_bool(0.3):
        color = placement.sample_color([wall_color, *GREYS])
        for floor_height in np.arange(3, height - 2, 3):
            placement.add_solid(Shape.BOX, (offset, -depth / 2 - 0.55, floor_height), (3, 1.1, 1), color)
    elif placement.sample_bool(0.3):
        awning_size = (length * 0.45, 3.2, 0.6)
        placement.add_solid(
            Shape.WEDGE,
            (offset, -depth / 2, 2.5),
            awning_size,
            placement.sample_color([WHITE, *BRIGHT_COLORS]),
            taper=(0, 0.9),
        )


def add_lamp(placement: Placement, height: float, color: Vector3) -> None:
    """Add a street lamp whose arm extends to the placement's right."""
    placement.add_solid(Shape.CYLINDER, (0, 0, 0), (0.13, 0.13, height), color)
    placement.add_solid(Shape.BOX, (0, -0.7, height - 0.07), (0.07, 1.4, 0.07), color)
    placement.add_solid(Shape.ELLIPSOID, (0, -1.5, height - 0.15), (0.3, 0.75, 0.2), GREYS[2])


def add_sign(placement: Placement) -> None:
    """Add a traffic sign or light that faces the placement's left and right."""
    height = placement.sample_uniform(2, 2.8)
    size = placement.sample_uniform(0.5, 0.8)
    kind = placement.sample_uniform(0, 1)
    placement.add_solid(Shape.CYLINDER, (0, 0, 0), (0.07, 0.07, height + 0.1), placement.sample_color(GREYS))
    color = placement.sample_color(BRIGHT_COLORS[:3])
    if kind < 0.4:
        placement.add_solid(Shape.WHEEL, (0, 0, height), (size, 0.08, size), color, Material.SIGN)
    elif kind < 0.55:
        placement.add_solid(
            Shape.WEDGE, (0, 0, height), (size * 1.2, 0.08, size), BRIGHT_COLORS[0], Material.SIGN, (1, 0)
        )
    elif kind < 0.85:
        placement.add_solid(
            Shape.BOX,
            (0, 0, height),
            (size * placement.sample_uniform(0.8, 2.2), 0.08, size),
            color,
            Material.SIGN,
        )
    else:
        placement.add_solid(Shape.BOX, (0, 0, height), (0.3, 0.25, 0.95), BLACK)
        placement.add_solid(Shape.WHEEL, (0, 0, height + 0.08), (0.2, 0.27, 0.2), (0.3, 1.6, 0.9))


def add_street_furniture(placement: Placement) -> None:
    """Add a bollard, a bin or a cabinet."""
    color = placement.sample_color(GREYS + BRIGHT_COLORS)
    if placement.sample_bool(0.5):
        placement.add_solid(
            Shape.CYLINDER, (0, 0, 0), (0.12, 0.12, placement.sample_uniform(0.8, 1.2)), color
        )
    else:
        size = placement.rng.uniform((0.4, 0.4, 0.7), (1.3, 0.6, 1.5))
        placement.add_solid(
            Shape.CYLINDER if placement.sample_bool(0.3) else Shape.BOX, (0, 0, 0), size, color
        )


def add_overpass(placement: Placement, span: float) -> None:
    """Add a bridge or a sign gantry over the road, with clearance for a truck."""
    clearance, color = placement.sample_uniform(4.2, 6), placement.sample_color([WHITE, SKY_BLUE, *GREYS])
    if placement.sample_bool(0.5):
        deck_width, length, pillar_width = placement.sample_uniform(4, 12), span + 50, 1.0
        placement.add_solid(Shape.BOX, (0, 0, clearance), (deck_width, length, 1.3), color)
        placement.add_solid(Shape.BOX, (-deck_width / 2, 0, clearance + 2.2), (0.08, length, 0.08), GREYS[0])
    else:
        deck_width = pillar_width = 0.3
        placement.add_solid(Shape.BOX, (0, 0, clearance + 0.7), (deck_width, span, 0.3), color)
        board_color = placement.sample_color([WHITE, *BRIGHT_COLORS[1:]])
        placement.add_solid(
            Shape.BOX,
            (-0.2, placement.sample_uniform(-2, 2), clearance),
            (0.1, 3.5, 1.8),
            board_color,
            Material.SIGN,
        )
    for pillar_offset in (-span / 2, span / 2):
        placement.add_solid(
            Shape.BOX, (0, pillar_offset, 0), (deck_width, pillar_width, clearance + 1), color
        )
