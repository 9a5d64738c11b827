"""The method, top to bottom: prior, plan, refine, complete."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from threadpoolctl import ThreadpoolController

from .completion.diagnosis import diagnose_frame
from .completion.estimation import estimate_depth
from .completion.floor_evidence import condition_on_floor
from .completion.planar_laser import inflate_planar_variance
from .completion.postprocessing import postprocess_depth
from .completion.protocol import Completer
from .completion.registry import COMPLETER_NETWORKS, COMPLETERS
from .core.command import Command
from .core.memory import Memory
from .core.plan import Pattern, Plan
from .core.prior import Prior
from .core.result import Result
from .core.returns import MIN_DEPTH_M, Returns
from .core.settings import DEFAULT_SETTINGS, MIN_RANGE_NOISE_M, validate_settings
from .core.validation import validate_image, validate_points, validate_vector
from .geometry.camera import Camera
from .geometry.floor import Floor, validate_floor
from .geometry.poses import deskew_points, transform_points, validate_rigid
from .geometry.roll import Roll
from .gp.confirmation import find_unconfirmed_returns
from .gp.posterior import get_posterior
from .model.model import get_shared_model
from .planning.aiming import RayAimer, apply_command
from .planning.protocol import Planner
from .planning.region import Corridor, compute_region_weights
from .planning.registry import PLANNER_NETWORKS, PLANNERS
from .scanning.budget import resolve_ray_count
from .scanning.clutter import find_clutter
from .scanning.commands import compute_base_spacing_rad
from .scanning.occlusion import crop_to_view, split_by_visibility
from .scanning.scanner import Scanner
from .temporal.consistency import drop_inconsistent_returns
from .temporal.propagation import propagate_returns
from .utils.arrays import BoolArray, FloatArray, ImageArray
from .utils.exceptions import ConfigurationError, InputError
from .utils.plugins import get_component_name, resolve_component

_MIN_VIEW_OVERLAP = 0.5  # with the last frame, for aiming ahead


class Pipeline:
    """Holds a model and settings, and no state: all that a frame needs travels in its Plan and Result."""

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_SETTINGS.model,
        *,
        planner: str | Planner = DEFAULT_SETTINGS.planner,
        objective: str = DEFAULT_SETTINGS.objective,
        completer: str | Completer = DEFAULT_SETTINGS.completer,
        scanner: str | os.PathLike[str] | Mapping[str, Any] | Scanner = DEFAULT_SETTINGS.scanner,
        device: str = DEFAULT_SETTINGS.device,
        fast: bool = DEFAULT_SETTINGS.fast,
        threads: int = DEFAULT_SETTINGS.threads,
        seed: int = DEFAULT_SETTINGS.seed,
    ) -> None:
        """`PipelineSettings` describes each argument. `planner` and `completer` may be a user's own."""
        self.settings = settings = validate_settings(
            model=str(model),
            planner=get_component_name(planner),
            objective=objective,
            completer=get_component_name(completer),
            device=device,
            fast=fast,
            threads=threads,
            seed=seed,
        )
        self._planner = resolve_component(planner, PLANNERS)
        self._completer = resolve_component(completer, COMPLETERS)
        self.scanner = Scanner.resolve(scanner)
        if self.scanner.selects_groups and settings.planner not in ("variance", "grid"):
            raise ConfigurationError(
                f"planner {settings.planner} aims single rays, which the scanner's steering_mode or "
                "fixed_patterns rule out: use variance or grid"
            )
        self.model = get_shared_model(settings.model, settings.device, settings.threads)
        if self.model.is_paper_recipe and (planner == "variance" or completer == "gp"):
            raise ConfigurationError(
                f"{model} holds only the paper's networks: use planner flow and completer fusion"
            )
        self.provider = self.model.provider
        self.timings: dict[str, float] = {}  # seconds that each stage last took
        self._thread_pools = ThreadpoolController()

    def load(self, *stages: str) -> None:
        """Load the networks of "plan" or "complete" now, so that the first frame does not wait for them."""
        refiner = () if self.model.is_paper_recipe else ("refiner",)
        networks = {
            "plan": ("encoder", *PLANNER_NETWORKS.get(self.settings.planner, ())),
            "complete": (*refiner, *COMPLETER_NETWORKS.get(self.settings.completer, ())),
        }
        for stage in stages:
            for name in networks[stage]:
                self.model.get_network(name)

    def prior(self, image: ImageArray, camera: Camera) -> Prior:
        """Encode the image. Passed as `prior=`, the result lets several plans share one encoding."""
        image, roll = validate_image(image, camera, copy=False), Roll(camera.roll_deg)
        with self._time_stage("encode"):
            upright_image, upright_camera = roll.rotate_image(image), roll.rotate_camera(camera)
            return replace(
                self.model.compute_prior(upright_image, upright_camera, self.settings.fast), roll=roll
            )

    def plan(
        self,
        image: ImageArray,
        camera: Camera,
        rays: int | None = None,
        *,
        budget_ms: float | None = None,
        region: ArrayLike | Corridor | None = None,
        previous: Result | Memory | None = None,
        motion: ArrayLike | None = None,
        prior: Prior | None = None,
        pattern: Pattern | Command | None = None,
        floor: Floor | None = None,
        lookahead_frames: float = 0.0,
    ) -> Plan:
        """Choose where to aim for an (H, W, 3) RGB image.

        `motion` is the 4x4 current from `previous`. Without it, it is estimated from the images.
        A `pattern` from `aim_ahead`, or an earlier command, is taken as the plan's rays.
        `floor` is the plane under the robot.
        `lookahead_frames` aims for the view after that many more repetitions of the motion.
        """
        image, ray_count = validate_image(image, camera), resolve_ray_count(rays, budget_ms, self.scanner)
        memory = None if previous is None else _get_memory(previous)
        prior = self._resolve_prior(image, camera, prior)
        image, floor = prior.roll.rotate_image(image), prior.roll.rotate_floor(validate_floor(floor))
        known, current_from_previous = self._recall_returns(memory, motion, image, prior)
        unconfirmed: FloatArray = np.empty((0, 3))
        if memory is not None and current_from_previous is not None:
            unconfirmed = transform_points(current_from_previous, _find_unconfirmed(memory))
        plan = replace(self._create_empty_plan(image, prior, known, region), floor=floor)
        if pattern is None:
            future_from_current = _predict_motion(prior, current_from_previous, lookahead_frames)
            return self._aim_rays(plan, ray_count, budget_ms, unconfirmed, future_from_current)
        if isinstance(pattern, Pattern) and pattern.command is not None:
            pattern = pattern.command
        if isinstance(pattern, Command):
            return apply_command(plan, self.scanner.rotate_mount(prior.roll), pattern)
        pixels = plan.camera.project(memory.camera.unproject(pattern.pixels)) if memory else pattern.pixels
        return replace(plan, directions=pattern.directions, times_s=pattern.times_s, pixels=pixels)

    def aim_ahead(
        self,
        previous: Result | Memory,
        motion: ArrayLike,
        rays: int | None = None,
        *,
        budget_ms: float | None = None,
        region: ArrayLike | Corridor | None = None,
    ) -> Pattern | None:
        """Choose the next frame's rays from the last one's posterior, to fire while `plan` encodes the image.

        Returns None if `motion` leaves less than half of the last view in the image.
        """
        memory = _get_memory(previous)
        next_from_previous = memory.prior.roll.rotate_motion(validate_rigid(motion, "motion"))
        ray_count, prior = resolve_ray_count(rays, budget_ms, self.scanner), memory.prior
        if (
            prior.model != self.model.identity
            or prior.compute_overlap(next_from_previous) < _MIN_VIEW_OVERLAP
        ):
            return None
        plan = self._create_empty_plan(memory.image, prior, memory.returns, region)
        plan = self._aim_rays(plan, ray_count, budget_ms, _find_unconfirmed(memory), next_from_previous)
        return Pattern(
            directions=plan.directions, times_s=plan.times_s, pixels=plan.pixels, command=plan.command
        )

    def refine(
        self,
        plan: Plan,
        points: ArrayLike,
        rays: int | None = None,
        *,
        budget_ms: float | None = None,
        times_s: ArrayLike | None = None,
        twist: ArrayLike | None = None,
    ) -> Plan:
        """Plan the next round. The new plan keeps the returns in `points`, and holds only the new rays."""
        ray_count = resolve_ray_count(rays, budget_ms, self.scanner)
        memory = self.remember(plan, points, times_s=times_s, twist=twist)
        plan = replace(
            plan,
            round=plan.round + 1,
            known=memory.returns,
            missed=memory.missed_pixels,
            hidden_points=memory.hidden_points,
        )
        return self._aim_rays(plan, ray_count, budget_ms, _find_unconfirmed(memory))

    def remember(
        self,
        plan: Plan,
        points: ArrayLike,
        *,
        times_s: ArrayLike | None = None,
        twist: ArrayLike | None = None,
    ) -> Memory:
        """Collect the frame's returns, deskewed to the time of the exposure, without completing it.

        `points` is (N, 3) in the scanner's frame, NaN for a miss. `times_s` is (N,) after the exposure, by
        default the plan's own. `twist` is the camera's (6,) velocity in its frame, m/s then rad/s.
        If the plan has a `command`, `points` is a cloud of any count and order, and `times_s` defaults to 0.
        """
        if not isinstance(plan, Plan):
            raise InputError(
                f"plan must be a Plan, not {type(plan).__name__}: pass a Pattern to `plan` first"
            )
        self._check_model(plan.prior, "plan")
        raw_points, times = plan.validate_returns(points, times_s)
        in_range = self._compute_in_range_mask(raw_points)
        if plan.command is None:
            missed_pixels = np.vstack([plan.missed, plan.pixels[~in_range]])
        else:  # A cloud does not tell which rays missed.
            missed_pixels = plan.missed
            spacing_rad = compute_base_spacing_rad(self.scanner, plan.command)
            in_range[in_range] = ~find_clutter(raw_points.compress(in_range, axis=0), spacing_rad)
        camera_from_scanner = plan.prior.roll.matrix @ self.scanner.camera_from_scanner
        optical = transform_points(camera_from_scanner, raw_points.compress(in_range, axis=0))
        origins = np.broadcast_to(camera_from_scanner[:3, 3], optical.shape)
        if twist is not None:
            velocity = plan.prior.roll.rotate_twist(validate_vector(twist, 6, "twist"))
            optical, origins = (deskew_points(each, velocity, times[in_range]) for each in (optical, origins))
        ahead = optical[:, 2] > MIN_DEPTH_M
        visible, hidden = split_by_visibility(
            optical[ahead], origins[ahead] if origins.any() else None, plan.prior
        )
        return Memory(
            returns=self._merge_returns(plan.prior, plan.known, visible),
            image=plan.image,
            prior=plan.prior,
            raw_points=raw_points,
            missed_pixels=missed_pixels,
            commanded_pixels=plan.commanded_pixels,
            hidden_points=np.vstack([plan.hidden_points, hidden]),
            lidar_origin=camera_from_scanner[:3, 3],
            floor=plan.floor,
        )

    def complete(
        self,
        plan: Plan,
        points: ArrayLike,
        *,
        times_s: ArrayLike | None = None,
        twist: ArrayLike | None = None,
    ) -> Result:
        """Compute dense depth from the plan's returns. The arguments are those of `remember`."""
        return self.complete_memory(self.remember(plan, points, times_s=times_s, twist=twist))

    def complete_memory(self, memory: Memory) -> Result:
        """Compute dense depth from the result of `remember`."""
        self._check_model(memory.prior, "memory")
        manifest, range_noise_m = self.model.manifest, max(self.scanner.range_noise_m, MIN_RANGE_NOISE_M)
        with self._time_stage("estimate"):
            returns = inflate_planar_variance(memory.returns, memory.lidar_origin)
            posterior = condition_on_floor(
                get_posterior(memory.prior, returns), memory.floor, memory.lidar_origin
            )
            estimate, relative_stddev = estimate_depth(
                self._completer, self.settings.completer, self.model, memory.image, posterior
            )
        with self._time_stage("finish"):
            result = postprocess_depth(estimate, relative_stddev, posterior, memory, range_noise_m)
        return replace(result, diagnosis=diagnose_frame(memory.raw_points, posterior, manifest.recipe))

    def densify(
        self,
        image: ImageArray,
        camera: Camera,
        points: ArrayLike,
        *,
        origin: ArrayLike | None = None,
        previous: Result | Memory | None = None,
        motion: ArrayLike | None = None,
        prior: Prior | None = None,
        floor: Floor | None = None,
    ) -> Result:
        """Compute dense depth from a fixed LiDAR's (N, 3) `points` in the camera's optical frame.

        `origin` is the LiDAR's (3,) position in that frame. It tells which returns the camera may not see.
        `previous` and `motion` are as in `plan`.
        `floor` is the plane under the robot.
        """
        image, raw_points = validate_image(image, camera), validate_points(points)
        position = np.zeros(3) if origin is None else validate_vector(origin, 3, "origin")
        prior = self._resolve_prior(image, camera, prior)
        image, floor = prior.roll.rotate_image(image), prior.roll.rotate_floor(validate_floor(floor))
        raw_points, position = prior.roll.rotate_vectors(raw_points), prior.roll.rotate_vectors(position)
        known, _ = self._recall_returns(
            None if previous is None else _get_memory(previous), motion, image, prior
        )
        visible, hidden = self._filter_cloud(raw_points, position, prior)
        memory = Memory(
            returns=self._merge_returns(prior, known, visible),
            image=image,
            prior=prior,
            raw_points=raw_points,
            missed_pixels=np.empty((0, 2)),
            hidden_points=hidden,
            lidar_origin=position,
            floor=floor,
        )
        return self.complete_memory(memory)

    def _filter_cloud(
        self, points: FloatArray, origin: FloatArray, prior: Prior
    ) -> tuple[FloatArray, FloatArray]:
        """Return the visible and the hidden of (N, 3) optical `points`, in range and without clutter."""
        # Single precision halves the memory traffic, which bounds the time of a dense cloud.
        with np.errstate(over="ignore"):
            points, origin = points.astype(np.float32), origin.astype(np.float32)
        points = crop_to_view(points, prior.image_camera)
        rays = points - origin
        is_valid = self._compute_in_range_mask(rays)
        is_valid[is_valid] = ~find_clutter(rays.compress(is_valid, axis=0))
        points = points.compress(is_valid, axis=0)
        visible, hidden = split_by_visibility(points, np.broadcast_to(origin, points.shape), prior)
        return visible.astype(np.float64), hidden.astype(np.float64)

    def _recall_returns(
        self, memory: Memory | None, motion: ArrayLike | None, image: ImageArray, prior: Prior
    ) -> tuple[Returns, FloatArray | None]:
        """Return the returns of `memory` that still hold, and the motion that moved them."""
        odometry = None if motion is None else prior.roll.rotate_motion(validate_rigid(motion, "motion"))
        if memory is None or memory.prior.roll != prior.roll:
            return Returns.create_empty(), None
        with self._time_stage("recall"):
            return propagate_returns(memory, odometry, image, prior.image_camera)

    def _merge_returns(self, prior: Prior, known: Returns, new_points: FloatArray) -> Returns:
        with self._time_stage("reconcile"):
            known = drop_inconsistent_returns(prior, known, new_points)
        return (known + Returns.from_points(new_points)).deduplicate_pixels(prior.image_camera)

    def _check_model(self, prior: Prior, name: str) -> None:
        if prior.model != self.model.identity:
            raise InputError(
                f"{name} was created with model {prior.model}, expected {self.model.identity}: "
                "set the same model on both pipelines"
            )

    def _resolve_prior(self, image: ImageArray, camera: Camera, prior: Prior | None) -> Prior:
        roll = Roll(camera.roll_deg)
        expected = roll, roll.rotate_camera(camera), self.model.identity
        if prior and (prior.roll, prior.image_camera, prior.model) != expected:
            raise InputError("prior must come from the same camera and model: omit it")
        return prior or self.prior(image, camera)

    def _create_empty_plan(
        self, image: ImageArray, prior: Prior, known: Returns, region: ArrayLike | Corridor | None
    ) -> Plan:
        if region is not None and self.settings.planner in PLANNERS.keys() - {"variance"}:
            raise ConfigurationError(
                f"the {self.settings.planner} planner cannot follow a region: use variance"
            )
        return Plan(
            directions=np.empty((0, 3)),
            times_s=np.empty(0),
            pixels=np.empty((0, 2)),
            round=0,
            image=image,
            prior=prior,
            known=known,
            missed=np.empty((0, 2)),
            hidden_points=np.empty((0, 3)),
            region=compute_region_weights(region, prior),
        )

    def _aim_rays(
        self,
        plan: Plan,
        ray_count: int,
        budget_ms: float | None,
        unconfirmed_points: FloatArray,
        motion: FloatArray | None = None,
    ) -> Plan:
        scanner = self.scanner.rotate_mount(plan.prior.roll)
        aimer = RayAimer(planner=self._planner, scanner=scanner, model=self.model, settings=self.settings)
        with self._time_stage("aim"):
            return aimer.aim_rays(plan, ray_count, budget_ms, unconfirmed_points, motion)

    def _compute_in_range_mask(self, points: FloatArray) -> BoolArray:
        range_m = np.sqrt(np.einsum("ni,ni->n", points, points))
        return np.asarray((range_m >= self.scanner.min_range_m) & (range_m <= self.scanner.max_range_m))

    @contextmanager
    def _time_stage(self, name: str) -> Iterator[None]:
        """Record a stage's duration. BLAS gets one thread, as more would spin on small matrices."""
        start_s = time.perf_counter()
        with self._thread_pools.limit(limits=1, user_api="blas"):
            yield
        self.timings[name] = time.perf_counter() - start_s


def _predict_motion(prior: Prior, motion: FloatArray | None, frame_count: float) -> FloatArray | None:
    """Return `motion` continued for `frame_count` frames, or fewer, to keep half of the view."""
    if not 0 <= frame_count < np.inf:
        raise InputError(f"lookahead_frames must be finite and at least 0, not {frame_count}")
    while motion is not None and frame_count >= 0.5:
        predicted = np.eye(4)
        predicted[:3, :3] = Rotation.from_rotvec(
            frame_count * Rotation.from_matrix(motion[:3, :3]).as_rotvec()
        ).as_matrix()
        predicted[:3, 3] = frame_count * motion[:3, 3]
        if prior.compute_overlap(predicted) >= _MIN_VIEW_OVERLAP:
            return predicted
        frame_count /= 2
    return None


def _find_unconfirmed(memory: Memory) -> FloatArray:
    return memory.returns.points[find_unconfirmed_returns(get_posterior(memory.prior, memory.returns))]


def _get_memory(previous: Result | Memory) -> Memory:
    memory = previous.memory if isinstance(previous, Result) else previous
    if not isinstance(memory, Memory):
        raise InputError(f"previous must be a Result or a Memory, not {type(previous).__name__}")
    return memory
