"""Cars, vans and trucks, each built from solids at a `Placement`. Sizes are in metres."""

from .palettes import BLACK, BRIGHT_COLORS, GREYS, PAINT_COLORS, SKY_BLUE, WHITE
from .solids import Material, Placement, Shape


def add_vehicle(placement: Placement, large_probability: float = 0.3) -> None:
    """Add a car or, with `large_probability`, a van or a truck. None is longer than 9 m."""
    if not placement.sample_bool(large_probability):
        _add_car(placement)
    elif placement.sample_bool(0.6):
        _add_van(placement)
    else:
        _add_truck(placement)


def _add_car(placement: Placement) -> None:
    length = placement.sample_uniform(3.7, 4.8)
    width = placement.sample_uniform(1.65, 1.85)
    body_height = placement.sample_uniform(0.85, 1.05)
    paint, cabin_length = placement.sample_color(PAINT_COLORS), length * placement.sample_uniform(0.6, 0.76)
    cabin_offset = -(length * 0.95 - cabin_length) / 2 * placement.sample_uniform(0.4, 1)
    _add_chassis(placement, length, width, 0.64)
    placement.add_solid(Shape.BOX, (0, 0, 0.24), (length, width, 0.3), paint * 0.8)
    placement.add_solid(
        Shape.WEDGE, (0, 0, 0.54), (length, width, body_height - 0.54), paint, Material.BODY, (0.06, 0.06)
    )
    size = (cabin_length, width * 0.94, placement.sample_uniform(0.48, 0.62))
    placement.add_solid(
        Shape.WEDGE,
        (cabin_offset, 0, body_height),
        size,
        paint,
        Material.CABIN,
        (placement.sample_uniform(0.3, 0.45), 0.22),
    )


def _add_van(placement: Placement) -> None:
    length = placement.sample_uniform(4.7, 5.8)
    width = placement.sample_uniform(1.85, 2.0)
    paint = placement.sample_color([WHITE] * 5 + PAINT_COLORS)
    _add_chassis(placement, length, width, 0.7)
    placement.add_solid(Shape.WEDGE, (0, 0, 0.3), (length, width, 0.9), paint, Material.BODY, (0.02, 0.02))
    size = (length * 0.86, width * 0.98, placement.sample_uniform(0.7, 1.1))
    placement.add_solid(Shape.WEDGE, (-length * 0.06, 0, 1.2), size, paint, Material.CABIN, (0.14, 0.14))


def _add_truck(placement: Placement) -> None:
    length, paint = placement.sample_uniform(6.5, 9), placement.sample_color(PAINT_COLORS)
    cab_position = (length / 2 - 0.9, 0)
    _add_chassis(placement, length, 2.3, 0.95)
    placement.add_solid(Shape.BOX, (*cab_position, 0.5), (1.8, 2.3, 1.1), paint, Material.BODY)
    placement.add_solid(
        Shape.WEDGE, (*cab_position, 1.6), (1.8, 2.3, 1.1), paint, Material.CABIN, (0.15, 0.06)
    )
    placement.add_solid(Shape.BOX, (0.1 - length / 2, 0, 0.55), (0.2, 2.3, 0.4), GREYS[0], Material.BODY)
    cargo_color = placement.sample_color([WHITE, WHITE, WHITE, SKY_BLUE, SKY_BLUE, *BRIGHT_COLORS])
    placement.add_solid(
        Shape.BOX, (-1, 0, 1.05), (length - 2, 2.45, placement.sample_uniform(2, 2.8)), cargo_color
    )


def _add_chassis(placement: Placement, length: float, width: float, wheel_diameter: float) -> None:
    # A dark patch on the road approximates the vehicle's ambient occlusion.
    placement.add_solid(Shape.BOX, (0, 0, 0), (length * 0.92, width * 0.92, 0.004), (0.12, 0.12, 0.13))
    placement.add_solid(
        Shape.BOX, (0, 0, wheel_diameter * 0.28), (length * 0.9, width * 0.8, wheel_diameter * 0.5), BLACK
    )
    for x in (-0.31 * length, 0.31 * length):
        for y in (0.1 - width / 2, width / 2 - 0.1):
            placement.add_solid(
                Shape.WHEEL, (x, y, 0), (wheel_diameter, 0.23, wheel_diameter), BLACK, Material.TYRE
            )
