"""The albedo and the normal of the surface at each pixel."""

import numpy as np

from ...utils.arrays import FloatArray, IntArray, StructuredArray
from .intersection import compute_normals
from .layout import StreetLayout
from .materials import MATERIAL_SHADERS, ShadingPoints, Texture, compute_ground_albedo
from .solids import CenterLine, PosedSolid


def shade_ground(
    layout: StreetLayout,
    center_line: CenterLine,
    points: FloatArray,
    rays: FloatArray,
    pixel_size_m: FloatArray,
) -> FloatArray:
    """Return the (3, N) albedo of (3, N) ground `points`, viewed along (3, N) `rays`."""
    ahead_m, left_m = center_line.to_street(points[0], points[1])
    # A pixel's footprint is elongated along the ray, which has a component across the street.
    footprint_m = pixel_size_m / np.abs(rays[2])
    lateral_fraction = np.abs(rays[1] - center_line.curvature_per_m * ahead_m * rays[0])
    footprint = (footprint_m, pixel_size_m + footprint_m * lateral_fraction)
    return compute_ground_albedo(layout, center_line.origin_m, ahead_m, left_m, footprint)


def shade_solids(
    solids: StructuredArray,
    poses: FloatArray,
    solid_indices: IntArray,
    points: FloatArray,
    rays: FloatArray,
    pixel_size_m: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the (3, N) albedo and normals of `points` on solids that share one shape and material."""
    first_solid, solid = solids[solid_indices[0]], PosedSolid(*poses.take(solid_indices, axis=1))
    point = np.array(solid.to_local_point(points))
    local_normals = compute_normals(first_solid["shape"], solid, point)
    normals = np.array(
        [
            solid.cos * local_normals[0] - solid.sin * local_normals[1],
            solid.sin * local_normals[0] + solid.cos * local_normals[1],
            local_normals[2],
        ]
    )
    ray_cosine = (normals * rays).sum(axis=0)
    normals *= np.where(ray_cosine > 0, np.float32(-1), np.float32(1))  # a crown's back face

    x, y, z = point[0] * solid.half_x, point[1] * solid.half_y, point[2] * solid.half_z
    is_horizontal = np.abs(local_normals[2]) > 0.85
    u = np.where(~is_horizontal & (np.abs(local_normals[0]) > np.abs(local_normals[1])), y, x)
    v = np.where(is_horizontal, y, z)
    footprint_m = pixel_size_m / np.abs(ray_cosine).clip(min=0.05)
    texture = Texture(u=u, v=v, footprint_u=footprint_m, footprint_v=pixel_size_m)
    color = np.ascontiguousarray(solids["color"].T).take(solid_indices, axis=1)
    shade_material = MATERIAL_SHADERS[first_solid["material"]]
    return shade_material(
        ShadingPoints(solid=solid, point=point, normal=local_normals, color=color, texture=texture)
    ), normals
