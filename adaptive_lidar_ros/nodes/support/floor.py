"""A node's floor: from the `camera_height_m` parameter, or else from TF."""

from typing import Any

from ...geometry.floor import Floor
from ...geometry.floor_lookup import lookup_floor
from ...geometry.transform_buffer import TransformBuffer
from ...utils.exceptions import TransformError
from .base_node import BaseNode


def resolve_floor(
    node: BaseNode[Any], transforms: TransformBuffer, camera_frame: str, stamp_ns: int
) -> Floor | None:
    """Return the floor of one frame, and name its source in the `floor` diagnostic."""
    settings, diagnostics = node.settings, node.diagnostics
    floor: Floor | None = None
    if settings.camera_height_m:
        floor, source = Floor.from_height(settings.camera_height_m), "camera_height_m"
    else:
        source = f"TF {settings.floor_frame}"
        try:
            floor = lookup_floor(transforms, settings.floor_frame, camera_frame, stamp_ns)
        except TransformError as error:
            diagnostics.report_degraded(
                f"the floor is not used: {error}; correct TF or floor_frame, or set camera_height_m"
            )
    diagnostics.values["floor"] = f"{source}, {floor.camera_height_m:.2f} m" if floor else "none"
    return floor
