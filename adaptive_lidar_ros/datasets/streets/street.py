"""A synthetic street: rendered images, exact depth and normals, and truth for a scanner."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from ...geometry.camera import Camera
from ...geometry.poses import deskew_points, transform_points
from ...scanning.truth import Truth
from ...utils.arrays import BoolArray, FloatArray, ImageArray, IntArray, StructuredArray
from ...utils.exceptions import ConfigurationError
from .blocks import collect_solids
from .layout import MAX_AHEAD_M, MAX_BEHIND_M, StreetLayout
from .shading import shade_ground, shade_solids
from .solids import CenterLine, Material, Placement, Shape, compute_anchors_m
from .tracing import GROUND_INDEX, compute_sunlit_fraction, trace_image, trace_rays
from .weather import SKIES, Weather

KITTI_CAMERA = Camera(721.5377, 721.5377, 609.5593, 172.854, 1242, 375)
TRAFFIC = ("oncoming", "crossing", "leading", "cut_in", "braking", "pedestrian")
MAX_CURVATURE_PER_M = 1 / 200
MAX_SCORED_DEPTH_M = 80  # the range of KITTI's truth; rays and rendered depth are not limited

_BODY_FROM_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_TRAINING_TRAFFIC_PROBABILITIES = {"oncoming": 0.8, "crossing": 0.2, "leading": 0.35, "cut_in": 0.1}
_MIN_ANGULAR_SIZE_RAD = 0.004  # smaller solids are culled, for both the camera and the scanner
_PIXEL_BATCH_SIZE = 1 << 15  # shading is much faster in batches that fit the CPU cache


@dataclass(frozen=True)
class Box:
    """An obstacle, positioned relative to the camera at time 0. Without `colour`, it looks like the road."""

    ahead_m: float
    left_m: float = 0.0
    size_m: tuple[float, float, float] = (0.5, 0.5, 0.5)  # Length, width, height.
    above_m: float = 0.0
    colour: tuple[float, float, float] | None = None  # RGB, 0 to 1.

    def __post_init__(self) -> None:
        numbers = (self.ahead_m, self.left_m, self.above_m, *self.size_m)
        if len(self.size_m) != 3 or not np.isfinite(numbers).all() or min(self.size_m) <= 0:
            raise ConfigurationError(f"{self} needs a finite position and a size_m of three lengths above 0")


@dataclass(frozen=True, kw_only=True)
class StreetFrame:
    image: ImageArray  # (H, W, 3) uint8 RGB.
    depth: FloatArray  # (H, W) float32 z-depth in metres, +Inf on sky.
    normals: FloatArray  # (H, W, 3) float32 unit vectors in the optical frame that face the camera; 0 on sky.
    camera: Camera
    world_from_camera: FloatArray  # (4, 4). The world has z up, and starts on the road under the camera.


@dataclass(frozen=True, kw_only=True)
class TrafficObject:
    is_vehicle: bool  # Otherwise a person.
    mask: BoolArray  # (H, W) the pixels that show it.


class Street:
    """An infinite street, generated from `seed`, and a camera that drives along its right lane.

    Pitch is upwards, yaw to the right and roll clockwise. `traffic` is any subset of TRAFFIC; with `none`,
    only the camera moves. `curvature_per_m` (positive bends left) and `sky` default to samples from `seed`.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        camera: Camera = KITTI_CAMERA,
        height_m: float = 1.65,
        pitch_deg: float = 0.0,
        yaw_deg: float = 0.0,
        roll_deg: float = 0.0,
        speed_m_s: float = 10.0,
        traffic: str | Iterable[str] = ("oncoming", "crossing"),
        boxes: Iterable[Box] = (),
        curvature_per_m: float | None = None,
        sky: str | None = None,
    ) -> None:
        _check_range("seed", seed, 0, np.inf)
        rng = np.random.default_rng([seed, 0, 0, 1])
        sampled_curvature = rng.uniform(-1, 1) ** 3 * MAX_CURVATURE_PER_M
        sampled_sky = rng.choice(list(SKIES))
        curvature_per_m = sampled_curvature if curvature_per_m is None else curvature_per_m
        sky = sampled_sky if sky is None else sky
        traffic_kinds = frozenset([traffic] if isinstance(traffic, str) else traffic) - {"none"}
        _check_range("height_m", height_m, 0.2, 4)
        _check_range("speed_m_s", speed_m_s, 0, 70)
        _check_range("curvature_per_m", curvature_per_m, -MAX_CURVATURE_PER_M, MAX_CURVATURE_PER_M)
        for name, angle_deg in (("pitch_deg", pitch_deg), ("yaw_deg", yaw_deg), ("roll_deg", roll_deg)):
            _check_range(name, angle_deg, -90, 90)
        if not traffic_kinds <= set(TRAFFIC):
            raise ConfigurationError(
                f"traffic must be none or any of {', '.join(TRAFFIC)}, not {sorted(traffic_kinds)}"
            )
        if sky not in SKIES:
            raise ConfigurationError(f"sky must be one of {', '.join(SKIES)}, not {sky!r}")

        self.seed, self.camera, self.speed_m_s = seed, camera, speed_m_s
        self._layout = StreetLayout.sample(seed, float(curvature_per_m), speed_m_s, traffic_kinds)
        self._weather = Weather.sample(rng, sky)
        # The vehicle's frame lies on the road under the camera: x forward, y left, z up.
        self._vehicle_from_camera = np.eye(4)
        rotation = Rotation.from_euler("YXZ", (yaw_deg, pitch_deg, roll_deg), degrees=True).as_matrix()
        self._vehicle_from_camera[:3, :3] = _BODY_FROM_OPTICAL @ rotation
        self._vehicle_from_camera[2, 3] = height_m
        self._boxes = _build_boxes(boxes, self._layout, rng)

    @property
    def twist(self) -> FloatArray:
        """(6,) the camera's constant velocity in its own optical frame: m/s, then rad/s."""
        forward, _, up = self._vehicle_from_camera[:3, :3]
        twist: FloatArray = np.concatenate([forward, up * self._layout.curvature_per_m]) * self.speed_m_s
        return twist

    def compute_camera_pose(self, time_s: float) -> FloatArray:
        """Return the (4, 4) pose of the camera's optical frame at `time_s`."""
        center_line = CenterLine(self._layout.curvature_per_m)
        x, y, heading_rad = center_line.to_cartesian(np.asarray(self.speed_m_s * time_s), 0.0)
        world_from_vehicle = np.eye(4)
        world_from_vehicle[:3, :3] = Rotation.from_rotvec([0, 0, heading_rad]).as_matrix()
        world_from_vehicle[:2, 3] = x, y
        pose: FloatArray = world_from_vehicle @ self._vehicle_from_camera
        return pose

    def truth(self, time_s: float = 0.0) -> StreetSnapshot:
        """Return the scene for an exposure at `time_s`. Each ray is cast from its own origin and time."""
        return StreetSnapshot(self, time_s)

    def render(self, time_s: float = 0.0) -> StreetFrame:
        """Render the image, depth and normals of an exposure at `time_s`."""
        return self.truth(time_s).render_frame()

    @cached_property
    def _pixel_rays(self) -> FloatArray:
        """(3, H, W) float32: each pixel's ray in the vehicle's frame, scaled to a z-depth of 1."""
        rays = self.camera.unproject(self.camera.pixels()) @ self._vehicle_from_camera[:3, :3].T
        return np.ascontiguousarray(np.moveaxis(rays, -1, 0), dtype=np.float32)


class StreetSnapshot(Truth):
    """The street at one exposure, in the vehicle's frame, where float32 precision is sufficient."""

    def __init__(self, street: Street, time_s: float) -> None:
        _check_range("time_s", time_s, -1e7, 1e7)
        self.street, self.camera, self.time_s = street, street.camera, float(time_s)
        self.center_line = CenterLine(street._layout.curvature_per_m, float(street.speed_m_s * time_s))
        solids = collect_solids(street._layout, self.center_line.origin_m, time_s)
        min_half_size_m = np.abs(self._compute_ahead_m(solids)) * _MIN_ANGULAR_SIZE_RAD / 2
        is_large = solids["half_size_m"].max(axis=1) > min_half_size_m
        solids = np.concatenate([solids[is_large], street._boxes])
        ahead_m = self._compute_ahead_m(solids)
        self.solids = solids[(ahead_m > -MAX_BEHIND_M) & (ahead_m < MAX_AHEAD_M)]
        self.poses = self.center_line.pose_solids(self.solids, time_s)

    def _compute_ahead_m(self, solids: StructuredArray) -> FloatArray:
        ahead_m: FloatArray = compute_anchors_m(solids, self.time_s)[0] - self.center_line.origin_m
        return ahead_m

    @cached_property
    def depth_and_solids(self) -> tuple[FloatArray, IntArray]:
        """(H, W) z-depth, +Inf on sky, and (H, W) indices into `solids`."""
        street = self.street
        return trace_image(
            self.solids["shape"], self.poses, self.camera, street._vehicle_from_camera, street._pixel_rays
        )

    @cached_property
    def depth(self) -> FloatArray:
        depth_m, _ = self.depth_and_solids
        return np.where(depth_m <= MAX_SCORED_DEPTH_M, depth_m, np.float32(0))

    def cast_rays(
        self,
        camera_from_scanner: FloatArray,
        directions: FloatArray,
        times_s: FloatArray,
        tolerance_deg: float,
    ) -> FloatArray:
        def transform_to_vehicle(points: FloatArray) -> FloatArray:
            optical = deskew_points(transform_points(camera_from_scanner, points), self.street.twist, times_s)
            return transform_points(self.street._vehicle_from_camera, optical)

        origins, endpoints = transform_to_vehicle(np.zeros_like(directions)), transform_to_vehicle(directions)
        ranges_m = trace_rays(
            self.solids, self.center_line, self.time_s, origins, endpoints - origins, times_s
        )
        hits: FloatArray = directions * np.where(np.isfinite(ranges_m), ranges_m, np.nan)[:, None]
        return hits

    def find_traffic_objects(self) -> list[TrafficObject]:
        """Return the visible vehicles and people that move at any time. Parked vehicles are excluded."""
        solid_indices = self.depth_and_solids[1]
        is_moving = self.solids["velocity_m_s"].any(axis=1) | (self.solids["cruise_m_s"] != 0)
        # The solids of one object share its anchor. The appended label is that of GROUND_INDEX.
        _, object_indices = np.unique(self.solids["anchor_m"], axis=0, return_inverse=True)
        solid_labels = np.where(is_moving, object_indices.ravel() + 1, 0)
        pixel_labels = np.append(solid_labels, 0)[solid_indices]
        vehicle_labels = solid_labels[self.solids["shape"] == Shape.WHEEL]
        return [
            TrafficObject(is_vehicle=label in vehicle_labels, mask=pixel_labels == label)
            for label in np.unique(pixel_labels[pixel_labels > 0])
        ]

    def render_frame(self) -> StreetFrame:
        image, normals = self._render_image()
        return StreetFrame(
            image=image,
            depth=self.depth_and_solids[0],
            normals=normals,
            camera=self.camera,
            world_from_camera=self.street.compute_camera_pose(self.time_s),
        )

    def _render_image(self) -> tuple[ImageArray, FloatArray]:
        """Return the (H, W, 3) image and the (H, W, 3) normals in the optical frame."""
        street, weather, image_shape = self.street, self.street._weather, self.depth_and_solids[0].shape
        heading_rad = self.center_line.origin_m * self.center_line.curvature_per_m
        rays = street._pixel_rays.reshape(3, -1)
        depth_m = np.nan_to_num(self.depth_and_solids[0], posinf=0).ravel()
        points = rays * depth_m
        points[2] += float(street._vehicle_from_camera[2, 3])
        albedo, normals = self._shade_surfaces(points, rays, depth_m)

        sun_direction = weather.compute_sun_direction(heading_rad)
        sun_fraction = np.maximum(sun_direction @ normals, 0)
        if weather.sunlight.any():
            # The offset along the normal prevents self-shadowing by the coarse shadow map.
            offset_points = points + normals * np.array([[0.2], [0.2], [0.14]], dtype=np.float32)
            sun_fraction *= compute_sunlit_fraction(
                self.solids["shape"], self.poses, sun_direction, offset_points.reshape(3, *image_shape)
            ).ravel()
        radiance = weather.compute_radiance(albedo, normals[2], sun_fraction, depth_m)
        sky_indices = np.flatnonzero(depth_m == 0)
        radiance[:, sky_indices] = weather.render_sky(rays[:, sky_indices], heading_rad)
        noise_rng = np.random.default_rng([street.seed, round(abs(self.time_s) * 1000)])
        normals_optical = normals.T @ street._vehicle_from_camera[:3, :3].astype(np.float32)
        image = weather.apply_camera_model(radiance.reshape(3, *image_shape), noise_rng)
        return image, normals_optical.reshape(*image_shape, 3)

    def _shade_surfaces(
        self, points: FloatArray, rays: FloatArray, depth_m: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return (3, N) albedo and normals, 0 on sky. Pixels are batched by shape and material."""
        solid_indices = self.depth_and_solids[1].ravel()
        materials: IntArray = self.solids["material"]
        shapes: IntArray = self.solids["shape"]
        solid_keys = np.append(materials * (len(Shape) + 1) + shapes, np.uint8(1))
        pixel_keys = solid_keys[solid_indices] * (depth_m > 0)
        albedo, normals = np.zeros_like(points), np.zeros_like(points)
        for key in np.unique(solid_keys):
            pixels = np.flatnonzero(pixel_keys == key)
            for start in range(0, len(pixels), _PIXEL_BATCH_SIZE):
                batch = pixels[start : start + _PIXEL_BATCH_SIZE]
                pixel_size_m = depth_m[batch] / self.camera.fx
                geometry = points.take(batch, axis=1), rays.take(batch, axis=1), pixel_size_m
                if solid_indices[batch[0]] == GROUND_INDEX:
                    albedo[:, batch] = shade_ground(self.street._layout, self.center_line, *geometry)
                    normals[2, batch] = 1
                else:
                    albedo[:, batch], normals[:, batch] = shade_solids(
                        self.solids, self.poses, solid_indices[batch], *geometry
                    )
        return albedo, normals


def _build_boxes(boxes: Iterable[Box], layout: StreetLayout, rng: np.random.Generator) -> StructuredArray:
    origin = Placement(rng=rng)
    for box in boxes:
        color = layout.asphalt_color if box.colour is None else box.colour
        material = Material.ROAD if box.colour is None else Material.PLAIN
        placement = origin.move_to(box.ahead_m, box.left_m)
        placement.add_solid(Shape.BOX, (0, 0, box.above_m), box.size_m, color, material)
    return origin.build_table()


def _convert_to_tuple(vector: FloatArray) -> tuple[float, float, float]:
    x, y, z = vector
    return x, y, z


def random_street(seed: int) -> Street:
    """Create a training street at KITTI's image size, with random mount, lens, traffic and boxes."""
    rng = np.random.default_rng([seed, 0, 0, 2])
    focal_px = float(np.exp(rng.uniform(np.log(480), np.log(1100))))
    center_px = rng.normal((620, 180), (12, 10))
    boxes = [
        Box(
            ahead_m=rng.uniform(7, 45),
            left_m=rng.uniform(-2, 4),
            size_m=_convert_to_tuple(rng.uniform(0.3, 1.2, 3)),
            colour=_convert_to_tuple(rng.uniform(0.1, 0.8) * rng.uniform(0.6, 1.2, 3)),
        )
        for _ in range(rng.poisson(0.3))
    ]
    return Street(
        seed,
        camera=Camera(focal_px, focal_px, float(center_px[0]), float(center_px[1]), 1242, 375),
        height_m=rng.triangular(0.9, 1.65, 2.6),
        pitch_deg=rng.triangular(-8, 0, 5),
        yaw_deg=float(np.clip(rng.laplace(0, 5), -45, 45)),
        roll_deg=rng.normal(0, 1),
        speed_m_s=rng.uniform(5, 18),
        traffic=[
            kind
            for kind, probability in _TRAINING_TRAFFIC_PROBABILITIES.items()
            if rng.random() < probability
        ],
        boxes=boxes,
    )


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ConfigurationError(f"{name} must be between {minimum:g} and {maximum:g}, not {value}")
