"""`scan_view`: the angular extent of a frame's truth, which the simulated driver reports to the planner."""

from __future__ import annotations

import numpy as np

from ..utils.arrays import Array
from .builder import MessageBuilder
from .clouds import decode_cloud, extract_positions
from .headers import Message


def encode_field_of_view(builder: MessageBuilder, header: Message, extent_deg: Array | None) -> Message:
    """Return a PointCloud2 of the lower and the upper corner as (azimuth, elevation, 0); empty for None."""
    corners = np.empty((0, 3)) if extent_deg is None else np.pad(extent_deg, ((0, 0), (0, 1)))
    return builder.points(header, corners)


def decode_field_of_view(message: Message) -> Array | None:
    """Return the (2, 2) lower and upper [azimuth, elevation] in degrees, or None for no limits."""
    corners = extract_positions(decode_cloud(message))
    return corners[:, :2] if len(corners) == 2 else None
