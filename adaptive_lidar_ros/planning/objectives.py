"""What `variance` minimises. An objective gives the cost of unit variance of log-depth in each cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.prior import LOCAL, Prior
from ..core.settings import MAX_OBSTACLE_HEIGHT_M, MIN_OBSTACLE_HEIGHT_M
from ..geometry.ground_plane import fit_ground_plane, sample_surface
from ..utils.arrays import FloatArray

PATH_HALF_WIDTH_M = 1.8  # around the optical axis; the vehicle reaches it without turning


@dataclass(frozen=True, kw_only=True)
class ObjectiveTuning:
    near_fraction: float = 0.15  # of the maximum depth; nearer things count as that far, or would get no rays
    fade_fraction: float = 0.2  # of the maximum depth, over which squared error fades out before it
    horizon_fraction: float = 0.4  # of the model's range; the vehicle reaches farther things much later
    unseen_weight: float = 0.12  # of ground beside the path, and of sky, which may be a white trailer
    plane_grid_size: int = 48  # rows and columns sampled for the ground plane, which need not be exact
    body_fraction: float = 0.05  # of the model's range; a nearer surface may be the vehicle, not the ground
    path_weight: float = 4.0  # of anything on the path, the ground included, which may be debris
    rmse_weight: float = 0.2  # of the `rmse` objective within `obstacles`, which keeps the far scene usable


_TUNING = ObjectiveTuning()


@dataclass(frozen=True, kw_only=True)
class SceneEstimate:
    """The expected scene on the prior's (h, w) grid, before the next rays."""

    prior: Prior
    depth_m: FloatArray
    max_depth_m: float  # the scanner's range, or the model's if that is less
    model_depth_m: float  # the model's range, which stands for the size of the scene

    def compute_distance_m(self, fraction: float) -> float:
        """Return `fraction` of the model's range, but no more than the scanner reaches reliably."""
        return min(fraction * self.model_depth_m, (1 - _TUNING.fade_fraction) * self.max_depth_m)

    @cached_property
    def ground_plane(self) -> tuple[FloatArray, float] | None:
        is_body = self.depth_m < self.compute_distance_m(_TUNING.body_fraction)
        depth_m = np.where(is_body, np.float32(np.inf), self.depth_m)
        return fit_ground_plane(*sample_surface(depth_m, self.prior.grid_camera, _TUNING.plane_grid_size))

    def compute_obstacle_weights(self, points: FloatArray) -> FloatArray:
        """Return the weight of each of (N, 3) `points`: 1 if near and at driving height, more on the path."""
        weights = _compute_soft_window(points[:, 2], self.compute_distance_m(_TUNING.horizon_fraction))
        if self.ground_plane is not None:
            normal, camera_height_m = self.ground_plane
            heights_m = points @ normal.astype(np.float32) + camera_height_m
            on_path = _compute_soft_window(points[:, 0], PATH_HALF_WIDTH_M)
            standing = np.clip(heights_m / MIN_OBSTACLE_HEIGHT_M - 1, _TUNING.unseen_weight, 1)
            weights *= np.maximum(standing, _TUNING.path_weight * on_path)
            weights *= np.clip(2 * (MAX_OBSTACLE_HEIGHT_M - heights_m) + 0.5, 0, 1)
        return weights


def _compute_soft_window(values: FloatArray, limit: float) -> FloatArray:
    """Return 1 / (1 + (values / limit)^8): 1 well within +-`limit`, and 0 well outside."""
    fourth_power: FloatArray = np.square(np.square(values / limit))
    return 1 / (1 + np.square(fourth_power))


def weigh_squared_error(scene: SceneEstimate) -> FloatArray:
    """The `rmse` objective: squared error in metres, wherever the scanner reaches."""
    depth = scene.depth_m / scene.max_depth_m
    in_range = np.clip((1 - depth) / _TUNING.fade_fraction, 0.01, 1)
    squared_depth = np.minimum(depth, 1) ** 2 + _TUNING.near_fraction**2
    return np.asarray(squared_depth * in_range * (1.001 - scene.prior.sky))


def weigh_obstacle_error(scene: SceneEstimate) -> FloatArray:
    """The `obstacles` objective: absolute error at driving height, by how soon the vehicle would get there.

    The ground ahead counts too, as debris can look like it. A cell's area grows with the square of depth, and
    its urgency falls with depth. Dividing by stddev turns variance into absolute error, so that one very
    uncertain pole does not take the rays of ten pedestrians.
    """
    grid, is_sky = scene.prior.grid_camera, scene.prior.sky > 0.5
    depth_m = np.where(
        is_sky, np.float32(scene.compute_distance_m(_TUNING.horizon_fraction) / 2), scene.depth_m
    )
    points = grid.unproject(grid.pixels(), depth_m).reshape(-1, 3)
    weights = scene.compute_obstacle_weights(points).reshape(depth_m.shape)
    weights[is_sky] *= _TUNING.unseen_weight
    cost = weights * depth_m / scene.max_depth_m + _TUNING.rmse_weight * weigh_squared_error(scene)
    stddev = np.exp(scene.prior.maps[LOCAL.start])
    return np.asarray(cost / stddev)


OBJECTIVES: dict[str, Callable[[SceneEstimate], FloatArray]] = {
    "obstacles": weigh_obstacle_error,
    "rmse": weigh_squared_error,
}
