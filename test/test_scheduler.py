"""`FrameScheduler`: its state machine, and its example in the manual."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from adaptive_lidar_ros import Budget, Camera, Floor, FrameScheduler, Pipeline, ScannedFrame
from adaptive_lidar_ros.utils.exceptions import AdaptiveLidarError

CAMERA = Camera(60.0, 60.0, 47.5, 31.5, 96, 64)
IMAGE = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)
PERIOD_NS, MAX_GAP_NS = 100_000_000, 1_000_000_000
RAY_TIME_S, TIMEOUT_S = 0.01, 0.5
BUDGETS = st.builds(Budget, rays=st.integers(4, 12), rounds=st.integers(1, 3))


@cache
def compute_prior():
    return Pipeline().prior(IMAGE, CAMERA)


class RecordingPipeline(Pipeline):
    """Records its calls, and encodes `IMAGE` once. The scheduler's shallow copies share the records."""

    def __init__(self, completer="interpolate"):
        super().__init__(planner="random", completer=completer, scanner={"ray_time_ms": 1000 * RAY_TIME_S})
        self.calls, self.motions, self.memories = [], [], []

    def prior(self, image, camera):
        self.calls.append("prior")
        return compute_prior()

    def plan(self, *arguments, previous, motion, **keywords):
        self.memories.append(previous)
        self.motions.append(motion)
        return super().plan(*arguments, previous=previous, motion=motion, **keywords)

    def remember(self, *arguments, **keywords):
        self.calls.append("remember")
        return super().remember(*arguments, **keywords)


@pytest.fixture(scope="module", autouse=True)
def _keep_model_loaded(street_prior):
    pass


def create_pose(right_m):
    pose = np.eye(4)
    pose[0, 3] = right_m
    return pose


def compute_wall_returns(request):
    return 10 * request.directions / request.directions[:, 2:]


def scan_frame(scheduler, stamp_ns=0, **keywords):
    step = scheduler.add_image(IMAGE, CAMERA, stamp_ns, **keywords)
    while not isinstance(step, ScannedFrame):
        step = scheduler.add_returns(step.id, compute_wall_returns(step))
    return step


class SchedulerMachine(RuleBasedStateMachine):
    """Compares the scheduler with a model of its state, under any order of events."""

    @initialize(budget=BUDGETS, mode=st.sampled_from(["memory", "aim_ahead", "stateless"]))
    def create_scheduler(self, budget, mode):
        self.pipeline, self.mode = RecordingPipeline(), mode
        self.scheduler = FrameScheduler(
            self.pipeline,
            budget,
            use_memory=mode != "stateless",
            aim_ahead=mode == "aim_ahead",
            first_frame=2**32 - 2,
        )
        self.stamp_ns, self.now_s, self.deadline_s = 100 * MAX_GAP_NS, 0.0, 0.0
        self.request, self.issued_ids = None, []
        self.has_pose = self.is_timed_out = False
        self.memory, self.remembered_frame_count = None, 0
        self.right_m = 0.0

    def record_request(self, request, round_index):
        assert request.id not in self.issued_ids
        assert 0 <= request.id.frame < 2**32
        assert (request.id.round, request.is_last) == (round_index, round_index == self.budget.rounds - 1)
        self.issued_ids.append(request.id)
        self.request, self.ray_count = request, self.ray_count + len(request.directions)
        self.deadline_s = self.now_s + RAY_TIME_S * (len(request.directions) - 1) + TIMEOUT_S
        assert not self.scheduler.check_timeout(self.now_s, TIMEOUT_S)

    @rule(
        gap_ns=st.sampled_from([PERIOD_NS, MAX_GAP_NS, MAX_GAP_NS + 1, 0, -PERIOD_NS]),
        has_pose=st.sampled_from([True, True, True, False]),
    )
    def add_image(self, gap_ns, has_pose):
        self.expected_memory = self.memory if 0 < gap_ns <= MAX_GAP_NS else None
        has_motion = self.expected_memory is not None and self.has_pose and has_pose
        self.expected_motion = create_pose(-0.01) if has_motion else None
        self.stamp_ns, self.right_m = self.stamp_ns + gap_ns, self.right_m + 0.01
        self.memory, self.has_pose = None, has_pose
        self.budget, self.ray_count = self.scheduler.budget, 0
        self.pipeline.calls.clear()
        pose = create_pose(self.right_m) if has_pose else None
        self.record_request(self.scheduler.add_image(IMAGE, CAMERA, self.stamp_ns, world_from_camera=pose), 0)
        assert self.pipeline.calls == ([] if has_motion and self.mode == "aim_ahead" else ["prior"])

    @precondition(lambda self: self.request)
    @rule()
    def add_returns(self):
        request, points = self.request, compute_wall_returns(self.request)
        step = self.scheduler.add_returns(request.id, points)
        self.request, self.is_timed_out = None, False
        if not request.is_last:
            assert step.id.frame == request.id.frame
            return self.record_request(step, request.id.round + 1)
        self.memory = None if self.mode == "stateless" else step.memory
        self.remembered_frame_count += bool(step.memory.returns.age.any())
        assert self.ray_count == self.budget.rays
        assert np.array_equal(step.points, points)
        assert np.array_equal(step.plan.directions, request.directions)
        assert step.memory is step.memory
        assert self.pipeline.calls == ["prior"] + ["remember"] * self.budget.rounds
        assert self.pipeline.memories[-1] is self.expected_memory
        if self.expected_memory is None:
            assert not step.memory.returns.age.any()
        if self.expected_motion is None:
            assert self.pipeline.motions[-1] is None
        else:
            np.testing.assert_allclose(self.pipeline.motions[-1], self.expected_motion)

    @rule()
    def scan_consecutive_frame(self):
        """Makes the states with memory frequent."""
        self.add_image(PERIOD_NS, True)
        while self.request:
            self.add_returns()

    @rule(data=st.data())
    def add_stale_returns(self, data):
        stale_ids = [
            request_id for request_id in self.issued_ids if not self.request or request_id != self.request.id
        ]
        with pytest.raises(AdaptiveLidarError, match="late, twice, or for an unknown frame"):
            self.scheduler.add_returns(data.draw(st.sampled_from([(2**31, 0), *stale_ids])), np.ones((4, 3)))
        self.is_timed_out = False

    @precondition(lambda self: self.request)
    @rule()
    def add_truncated_returns(self):
        with pytest.raises(AdaptiveLidarError, match="a row for each"):
            self.scheduler.add_returns(self.request.id, compute_wall_returns(self.request)[1:])
        self.request, self.is_timed_out = None, False

    @rule()
    def add_invalid_image(self):
        with pytest.raises(AdaptiveLidarError, match="image must be"):
            self.scheduler.add_image(IMAGE[1:], CAMERA, self.stamp_ns + PERIOD_NS)
        self.request, self.memory = None, None

    @precondition(lambda self: self.request)
    @rule()
    def resolve_plan(self):
        assert np.array_equal(self.scheduler.resolve_plan().directions, self.request.directions)
        assert self.pipeline.calls.count("prior") == 1

    @rule()
    def cancel_frame(self):
        self.scheduler.cancel_frame()
        self.request, self.is_timed_out = None, False

    @rule(budget=BUDGETS)
    def set_budget(self, budget):
        self.scheduler.budget = budget

    @rule(elapsed_s=st.sampled_from([5.0, TIMEOUT_S + RAY_TIME_S / 7, 0.1013]))
    def advance_time(self, elapsed_s):
        self.now_s += elapsed_s
        expires = self.request is not None and not self.is_timed_out and self.now_s >= self.deadline_s
        assert self.scheduler.check_timeout(self.now_s, TIMEOUT_S) == expires
        self.is_timed_out |= expires

    @invariant()
    def check_state(self):
        assert self.scheduler.pending_request is self.request
        assert self.scheduler.is_timed_out == self.is_timed_out
        assert self.scheduler.remembered_frame_count == self.remembered_frame_count
        assert self.scheduler.is_ready == (self.request is None or self.is_timed_out)


TestSchedulerMachine = SchedulerMachine.TestCase
TestSchedulerMachine.settings = settings(max_examples=40, stateful_step_count=25)


def test_several_completers_share_one_remember_call():
    pipeline, other = RecordingPipeline(), RecordingPipeline("gp")
    scanned = scan_frame(FrameScheduler(pipeline, Budget(20)))

    _, result = scanned.complete(), scanned.complete(other)

    assert (pipeline.calls, other.calls) == (["prior", "remember"], [])
    assert np.array_equal(result.depth, other.complete(scanned.plan, scanned.points).depth)


def test_a_pose_lookup_supplies_the_previous_pose_even_if_it_arrived_late():
    scheduler, poses = FrameScheduler(RecordingPipeline(), Budget(8)), {}
    scan_frame(scheduler, PERIOD_NS, world_from_camera=poses.get)
    poses |= {PERIOD_NS: create_pose(1), 2 * PERIOD_NS: create_pose(1.5)}

    for index in (2, 3):
        scan_frame(scheduler, index * PERIOD_NS, world_from_camera=poses.get)

    np.testing.assert_allclose(scheduler.pipeline.motions[1], create_pose(-0.5))
    assert scheduler.pipeline.motions[2] is None
    assert scheduler.history.motion_source == "images"


def test_unstamped_frames_are_consecutive_and_the_pose_buffer_may_be_reused():
    scheduler, pose = FrameScheduler(RecordingPipeline(), Budget(8)), np.eye(4)
    for pose[0, 3] in (0, 0.5):
        scan_frame(scheduler, world_from_camera=pose)

    np.testing.assert_allclose(scheduler.pipeline.motions[1], create_pose(-0.5))


@pytest.mark.parametrize("aim_ahead", [False, True])
def test_the_floor_applies_to_every_round_of_one_frame(aim_ahead):
    scheduler = FrameScheduler(RecordingPipeline(), Budget(8, rounds=2), aim_ahead=aim_ahead)
    floors = [Floor.from_height(1.5), Floor.from_height(1.4), None]

    scanned = [scan_frame(scheduler, world_from_camera=np.eye(4), floor=floor) for floor in floors]

    assert [frame.memory.floor for frame in scanned] == floors


def test_extent_deg_limits_every_round_of_one_frame():
    scheduler = FrameScheduler(RecordingPipeline(), Budget(40, rounds=2))

    limited = scan_frame(scheduler, extent_deg=np.array([[5, -90], [90, 90]]))
    unlimited = scan_frame(scheduler)

    assert limited.memory.returns.points[:, 0].min() > 0 > unlimited.memory.returns.points[:, 0].min()


def test_an_error_in_deferred_planning_discards_only_that_frame():
    scheduler = FrameScheduler(RecordingPipeline(), Budget(8), aim_ahead=True)
    scan_frame(scheduler, world_from_camera=np.eye(4))
    other_prior = Pipeline().prior(IMAGE[:32], CAMERA.resized(96, 32))
    scheduler.add_image(IMAGE, CAMERA, world_from_camera=np.eye(4), prior=other_prior)

    with pytest.raises(AdaptiveLidarError, match="same camera"):
        scheduler.resolve_plan()

    assert scheduler.is_ready
    assert len(scan_frame(scheduler).points) == 8


def test_invalid_use_names_its_cause():
    with pytest.raises(AdaptiveLidarError, match="rounds must be at least 1, not 0"):
        Budget(10, rounds=0)
    with pytest.raises(AdaptiveLidarError, match="turn memory on"):
        FrameScheduler(Pipeline(), use_memory=False, aim_ahead=True)
    with pytest.raises(AdaptiveLidarError, match="call add_image first"):
        FrameScheduler(Pipeline()).resolve_plan()
    with pytest.raises(AdaptiveLidarError, match="world_from_camera must be"):
        FrameScheduler(Pipeline()).add_image(IMAGE, CAMERA, world_from_camera=np.eye(3))


def test_the_manuals_example_gives_depth_with_memory():
    manual = (Path(__file__).parents[1] / "docs" / "scheduler.md").read_text()
    (listing,), variables = re.findall(r"```python\n(.*?)```", manual, re.DOTALL), {}

    exec(listing, variables)

    result, truth_m = variables["result"], variables["frame"].depth_m
    assert result.memory.returns.age.max() == 2
    assert np.median(np.abs(result.depth[truth_m < 50] / truth_m[truth_m < 50] - 1)) < 0.1
