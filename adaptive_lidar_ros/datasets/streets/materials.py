"""The albedo of the ground and of each `Material`. Colours are (3, N) RGB, about 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...utils.arrays import BoolArray, FloatArray
from .layout import BLOCK_LENGTH_M, CROSSING_SPAN_M, LANE_WIDTH_M, StreetLayout
from .noise import NOISE_PERIOD, sample_noise_2d
from .solids import Material, PosedSolid, Vector3

_GLASS_COLOR = (0.09, 0.11, 0.14)


@dataclass(frozen=True, kw_only=True)
class Texture:
    """(N,) surface coordinates, and a pixel's footprint along each, all in metres."""

    u: FloatArray
    v: FloatArray
    footprint_u: FloatArray
    footprint_v: FloatArray

    def sample_noise(self, texels_per_m: float) -> FloatArray:
        """Return unit-variance noise, attenuated where it would alias."""
        attenuation = 1 + np.sqrt(self.footprint_u * self.footprint_v) * (texels_per_m / 3)
        noise: FloatArray = sample_noise_2d(self.u * texels_per_m, self.v * texels_per_m) / attenuation
        return noise


@dataclass(frozen=True, kw_only=True)
class ShadingPoints:
    """N points on solids. `point` and `normal` are (3, N), in each solid's local frame."""

    solid: PosedSolid
    point: FloatArray
    normal: FloatArray
    color: FloatArray
    texture: Texture


def compute_ground_albedo(
    layout: StreetLayout,
    origin_m: float,
    ahead_m: FloatArray,
    left_m: FloatArray,
    footprint: tuple[FloatArray, FloatArray],
) -> FloatArray:
    """Return the albedo of road, markings and grass, at street coordinates relative to `origin_m`."""
    footprint_along, footprint_left = footprint
    texture = Texture(
        u=ahead_m + (origin_m + layout.seed * 37) % NOISE_PERIOD,
        v=left_m + layout.seed * 101 % NOISE_PERIOD,
        footprint_u=footprint_along,
        footprint_v=footprint_left,
    )
    blocks = layout.get_visible_blocks(origin_m)
    from_first_m = ahead_m + (origin_m - layout.get_block_start_m(blocks[0]))
    block = np.floor(from_first_m / BLOCK_LENGTH_M)
    block_has_crossing = np.array([layout.has_crossing(index) for index in blocks])
    has_crossing = block_has_crossing.take(block.astype(np.intp), mode="clip")
    from_crossing_m = from_first_m - block * BLOCK_LENGTH_M - sum(CROSSING_SPAN_M) / 2
    crossing_width_m = CROSSING_SPAN_M[1] - CROSSING_SPAN_M[0]
    crossing = has_crossing * _cover_band(from_crossing_m, crossing_width_m, footprint_along)

    right_kerb_m, left_kerb_m = layout.kerb_offsets_m
    coarse_noise, medium_noise = texture.sample_noise(1), texture.sample_noise(8)
    across_m = left_m - (right_kerb_m + left_kerb_m) / 2
    road = _cover_band(across_m + 0.04 * medium_noise, left_kerb_m - right_kerb_m + 0.4, footprint_left)
    tracks = 0.035 * np.cos(left_m * (4 * np.pi / LANE_WIDTH_M))
    patches = -0.13 * (sample_noise_2d(np.floor(texture.u / 4) * 28, np.floor(texture.v / 1.7) * 37) > 1.3)
    fine_noise = texture.sample_noise(64)
    brightness = 1 + 0.05 * coarse_noise + 0.04 * medium_noise + 0.06 * fine_noise + tracks + patches
    color = _to_column(layout.asphalt_color) * brightness
    if layout.has_markings:
        lanes_width_m = layout.lane_count * LANE_WIDTH_M
        lane_lines = _cover_stripes(left_m, LANE_WIDTH_M, 0.13, footprint_left)
        dashes = lane_lines * _cover_stripes(texture.u, 8, 3.2, footprint_along)
        edges = _cover_band(np.abs(across_m) - lanes_width_m / 2, 0.13, footprint_left)
        zebra_band = has_crossing * _cover_band(from_crossing_m + 8, 3, footprint_along)
        zebra = zebra_band * _cover_stripes(left_m, 1, 0.5, footprint_left)
        in_lanes = np.abs(across_m) < lanes_width_m / 2 - 0.3
        lane_paint = np.maximum(dashes, zebra) * in_lanes
        paint = np.maximum(lane_paint, edges) * (1 - crossing)
        color = _blend(color, (0.88, 0.88, 0.85), paint * np.clip(0.85 + 0.15 * fine_noise, 0, 1))
    grass = _apply_grass_noise(_to_column(layout.grass_color), coarse_noise, medium_noise, fine_noise)
    return _blend(grass, color, np.maximum(road, crossing))


def _shade_plain(surface: ShadingPoints) -> FloatArray:
    albedo: FloatArray = surface.color * (1 + 0.025 * surface.texture.sample_noise(16))
    return albedo


def _shade_road(surface: ShadingPoints) -> FloatArray:
    albedo: FloatArray = surface.color * (
        1 + 0.04 * surface.texture.sample_noise(8) + 0.06 * surface.texture.sample_noise(64)
    )
    return albedo


def _shade_grass(surface: ShadingPoints) -> FloatArray:
    return _apply_grass_noise(
        surface.color,
        surface.texture.sample_noise(1),
        surface.texture.sample_noise(8),
        surface.texture.sample_noise(64),
    )


def _apply_grass_noise(
    color: FloatArray, coarse_noise: FloatArray, medium_noise: FloatArray, fine_noise: FloatArray
) -> FloatArray:
    albedo: FloatArray = (
        color * (1 + 0.1 * medium_noise + 0.22 * fine_noise) + _to_column((0.05, 0.025, 0.015)) * coarse_noise
    )
    return albedo


def _shade_paving(surface: ShadingPoints) -> FloatArray:
    texture = surface.texture
    joints = np.maximum(
        _cover_stripes(texture.u, 0.5, 0.025, texture.footprint_u),
        _cover_stripes(texture.v, 0.5, 0.025, texture.footprint_v),
    )
    is_kerb = (surface.point[1] + 1) * surface.solid.half_y < 0.16
    color = _blend(surface.color, (0.66, 0.65, 0.62), is_kerb)
    albedo: FloatArray = color * (1 - 0.3 * joints + 0.06 * texture.sample_noise(24))
    return albedo


def _shade_facade(surface: ShadingPoints) -> FloatArray:
    texture, style = surface.texture, surface.solid.style
    pitch_m, height_m = 2.1 + 1.5 * _derive_sample(style, 7), texture.v + surface.solid.half_z
    is_shop = (height_m < 3) & (_derive_sample(style, 13) < 0.3)
    window_width_m = np.where(is_shop, pitch_m - 0.5, pitch_m * (0.32 + 0.4 * _derive_sample(style, 29) ** 2))
    window_height_m = 1.2 + 0.5 * _derive_sample(style, 53) + is_shop * np.float32(0.7)
    # Some end walls and a few whole buildings have no windows, so that they resemble sky.
    windowless_probability = np.where(np.abs(surface.normal[0]) > 0.5, 0.4, 0.08)
    has_windows = (style > windowless_probability) & (np.abs(surface.point[2]) < 0.97)

    def cover_windows(margin_m: float) -> FloatArray:
        columns = _cover_stripes(texture.u, pitch_m, window_width_m + margin_m, texture.footprint_u)
        rows = _cover_stripes(height_m - 0.2, 3, window_height_m + margin_m, texture.footprint_v)
        coverage: FloatArray = has_windows * columns * rows
        return coverage

    stains = 0.03 * texture.sample_noise(6) + 0.025 * texture.sample_noise(48)
    has_ledges = _derive_sample(style, 97) < 0.4
    ledges = 0.2 * _cover_stripes(height_m, 3, 0.12, texture.footprint_v, 0) * has_ledges
    wall = surface.color * (1 + stains - ledges - (height_m < 0.7) * np.float32(0.3))
    window_noise = sample_noise_2d(
        np.floor(texture.u / pitch_m) * 61 + style * NOISE_PERIOD, np.floor(height_m / 3) * 47
    )
    reflection = 0.3 * np.maximum(window_noise, 0)
    glass = _to_column(_GLASS_COLOR) * (1.5 + 0.4 * texture.sample_noise(12)) + reflection
    panes = cover_windows(0) * (1 - _cover_stripes(texture.u, pitch_m, 0.07, texture.footprint_u))
    frame_color = 0.35 + 0.6 * _derive_sample(style, 3) ** 0.4
    return _blend(_blend(wall, frame_color, cover_windows(0.2)), glass, panes)


def _shade_roof(surface: ShadingPoints) -> FloatArray:
    texture = surface.texture
    tile_rows = _cover_stripes(texture.v, 0.25, 0.06, texture.footprint_v)
    albedo: FloatArray = surface.color * (1 - 0.25 * tile_rows + 0.08 * texture.sample_noise(16))
    return albedo


def _shade_body(surface: ShadingPoints) -> FloatArray:
    """Return glossy paint with doors, and with lights and a number plate at each end."""
    (x, y, z), texture = surface.point, surface.texture
    is_end = np.abs(surface.normal[0]) > 0.7
    doors = (np.abs(surface.normal[1]) > 0.7) * _cover_stripes(texture.u, 1.1, 0.02, texture.footprint_u, 0)
    color = (
        surface.color * (1 - 0.6 * doors)
        + 0.05 * (z + 1)
        + 0.03 * texture.sample_noise(10)
        + 0.12 * surface.normal[2]
    )
    color = _blend(color, _GLASS_COLOR, is_end & (x > 0) & (np.abs(y) < 0.45) & (np.abs(z - 0.1) < 0.35))
    lamp_offset = np.abs(y) - 0.73
    is_lamp = is_end & (np.abs(lamp_offset) < 0.18) & (np.abs(texture.v - 0.04) < 0.08)
    color = _blend(_blend(color, (0.7, 0.06, 0.05), is_lamp), (1.1, 1.1, 1.0), is_lamp & (x > 0))
    return _blend(color, (0.95, 0.95, 0.92), is_end & (np.abs(y) < 0.28) & (np.abs(texture.v + 0.09) < 0.055))


def _shade_cabin(surface: ShadingPoints) -> FloatArray:
    x, y, z = surface.point
    is_end = np.abs(surface.normal[0]) > np.abs(surface.normal[1])
    edge_offset = np.where(
        is_end,
        np.abs(y) + surface.solid.taper_y * (z + 1) / 2,
        np.abs(x) + surface.solid.taper_x * (z + 1) / 2,
    )
    is_window = (edge_offset < 0.9) & (np.abs(z + 0.05) < 0.78) & (is_end | (np.abs(x) > 0.04))
    brightness = 1 + 1.2 * (z + 1) * surface.solid.style + 0.35 * surface.texture.sample_noise(12)
    glass = _to_column(_GLASS_COLOR) * brightness
    return _blend(surface.color + 0.14 * surface.normal[2], glass, is_window)


def _shade_tyre(surface: ShadingPoints) -> FloatArray:
    x, _, z = surface.point
    is_spoke = np.cos(5 * np.arctan2(z, x)) > -0.4
    return _blend(surface.color, (0.55, 0.56, 0.58), (x * x + z * z < 0.38) & is_spoke)


def _shade_leaves(surface: ShadingPoints) -> FloatArray:
    clumps = 0.3 * surface.texture.sample_noise(22) + 0.35 * surface.texture.sample_noise(90)
    albedo: FloatArray = surface.color * np.maximum(0.95 + clumps + 0.15 * surface.point[2], 0.15)
    return albedo


def _shade_sign(surface: ShadingPoints) -> FloatArray:
    texture = surface.texture
    squared_radius = (surface.point * surface.point).sum(axis=0)
    is_center = squared_radius + surface.solid.taper_x * (surface.point[2] + 0.55) < 1.5
    symbol_noise = sample_noise_2d(texture.u * 25 + surface.solid.style * NOISE_PERIOD, texture.v * 25)
    is_symbol = is_center & (symbol_noise > 0.5)
    return _blend(_blend(surface.color, (0.95, 0.95, 0.95), is_center), _GLASS_COLOR, is_symbol)


MATERIAL_SHADERS: dict[int, Callable[[ShadingPoints], FloatArray]] = {
    Material.PLAIN: _shade_plain,
    Material.ROAD: _shade_road,
    Material.GRASS: _shade_grass,
    Material.PAVING: _shade_paving,
    Material.FACADE: _shade_facade,
    Material.ROOF: _shade_roof,
    Material.BODY: _shade_body,
    Material.CABIN: _shade_cabin,
    Material.TYRE: _shade_tyre,
    Material.LEAVES: _shade_leaves,
    Material.SIGN: _shade_sign,
}


def _to_column(color: Vector3) -> FloatArray:
    return np.asarray(color, dtype=np.float32)[:, None]


def _blend(
    base: FloatArray, overlay: tuple[float, ...] | FloatArray, alpha: FloatArray | BoolArray
) -> FloatArray:
    overlay_color = _to_column(overlay) if isinstance(overlay, tuple) else overlay
    blended: FloatArray = base + (overlay_color - base) * alpha
    return blended


def _derive_sample(style: FloatArray, factor: int) -> FloatArray:
    """Derive another sample in [0, 1) from the low digits of `style`."""
    sample: FloatArray = style * factor - np.floor(style * factor)
    return sample


def _cover_band(offset: FloatArray, width: FloatArray | float, footprint: FloatArray) -> FloatArray:
    """Return the fraction of a pixel's `footprint` that a band of `width` around offset 0 covers."""
    edge_overlap, max_overlap = (width + footprint) / 2 - np.abs(offset), np.minimum(footprint, width)
    overlap = np.minimum(edge_overlap, max_overlap)
    coverage: FloatArray = np.maximum(overlap, 0) / footprint
    return coverage


def _cover_stripes(
    position: FloatArray,
    period: FloatArray | float,
    width: FloatArray | float,
    footprint: FloatArray,
    phase: float = 0.5,
) -> FloatArray:
    """Return the fraction of a pixel's `footprint` that periodic bands cover; at a distance, their mean."""
    cycles = position / period - phase
    offset, max_footprint = (cycles - np.rint(cycles)) * period, period - width
    return _cover_band(offset, width, np.minimum(footprint, max_footprint))
