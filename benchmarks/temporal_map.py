"""Obstacle clouds accumulated by the poses and drawn from above, for temporal.py."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.geometry.poses import transform_points
from adaptive_lidar_ros.utils.arrays import FloatArray, IntArray

CELL_SIZE_M = 0.2
MAX_RANGE_M = 25.0
MAX_HEIGHT_M = 2.0


def select_map_points(frame: Frame, points: FloatArray, heights_m: FloatArray) -> FloatArray:
    """Return the (M, 2) world x and y of the (N, 3) optical `points` within the map's range and height."""
    mask = (np.hypot(points[:, 0], points[:, 2]) < MAX_RANGE_M) & (heights_m <= MAX_HEIGHT_M)
    return transform_points(frame.world_from_camera, points[mask])[:, :2]


def count_occupied_frames(clouds: Sequence[FloatArray]) -> tuple[IntArray, IntArray]:
    """Return the (K, 2) occupied cells of (N, 2) `clouds`, and the count of clouds that occupy each."""
    cells = [np.unique(np.floor(cloud / CELL_SIZE_M).astype(int), axis=0) for cloud in clouds]
    return np.unique(np.concatenate(cells), axis=0, return_counts=True)


def draw_maps(clouds_by_title: Mapping[str, Sequence[FloatArray]], path_m: FloatArray) -> Figure:
    """Return one panel for each title, with the camera's (N, 2) `path_m`. The world's z must point up."""
    maps = {title: count_occupied_frames(clouds) for title, clouds in clouds_by_title.items()}
    all_cells = np.concatenate(
        [np.floor(path_m / CELL_SIZE_M).astype(int), *(cells for cells, _ in maps.values())]
    )
    lower, upper = all_cells.min(axis=0) - 5, all_cells.max(axis=0) + 6
    extent_m = np.column_stack([lower, upper]).ravel() * CELL_SIZE_M
    width, height = upper - lower
    panel_height_in = np.clip(4 * height / width, 2, 8)
    figure = Figure(figsize=(4 * len(maps) + 1, panel_height_in + 0.6), dpi=110, constrained_layout=True)
    panels = figure.subplots(1, len(maps), sharex=True, sharey=True)
    norm = LogNorm(0.4, max(len(path_m), 2))  # below 1, so that a cell of one frame is visible
    for panel, (title, (cells, frame_counts)) in zip(panels, maps.items(), strict=True):
        grid = np.zeros((width, height))
        grid[tuple((cells - lower).T)] = frame_counts
        image = panel.imshow(grid.T, "Greys", norm, origin="lower", extent=extent_m, interpolation="nearest")
        panel.plot(*path_m.T, color="tab:red", linewidth=1.5)
        panel.set(title=title, xlabel="x (m)")
    panels[0].set_ylabel("y (m)")
    label = f"Frames with an obstacle in the {CELL_SIZE_M} m cell"
    figure.colorbar(image, ax=panels, label=label, shrink=0.8, ticks=[1, 3, 10, 30, 100], format="%d")
    return figure
