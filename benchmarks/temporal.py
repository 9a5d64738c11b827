"""Measure what memory gives over time: error, stability, moving objects, debris and faulty odometry.

The pipeline has its default settings, under the strict rule. A SOURCE is a recording, or `street:SEED`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Annotated

import numpy as np
import temporal_streets as streets
import typer
from common import print_table
from temporal_drive import DriveScore, ParkedScore, score_parked
from temporal_map import draw_maps, select_map_points
from temporal_sequences import (
    JUMP_PERIOD_FRAMES,
    WARM_UP_FRAME_COUNT,
    WITH_MEMORY,
    WITHOUT_MEMORY,
    EncodedFrame,
    Variant,
    add_odometry_jumps,
    convert_to_lidar_truth,
    encode_frames,
    iter_parked_frames,
    iter_results,
    scale_odometry,
)

from adaptive_lidar_ros import Pipeline
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.datasets.sources import open_source
from adaptive_lidar_ros.evaluation.obstacles import ObstacleTruth
from adaptive_lidar_ros.evaluation.stability import match_static_truths
from adaptive_lidar_ros.obstacles import find_obstacles
from adaptive_lidar_ros.utils.files import check_path_available, write_atomically

VARIANTS = (WITHOUT_MEMORY, WITH_MEMORY)
FIRST_PARKED_REPEAT = 7  # the first whose change from the previous repeat is scored
REPORTED_REPEATS = (1, 2, 5, 10, 30, 100)
TRAFFIC_COLUMNS = {
    "Vehicles found": "vehicles",
    "People found": "people",
    "Trail": "trail",
    "In 2 stddev": "coverage",
    "In 2 stddev, moving": "moving_coverage",
}

FrameCount = Annotated[
    int, typer.Option(min=WARM_UP_FRAME_COUNT + 2, help="Frames to read from each source.")
]
SceneCount = Annotated[int, typer.Option(min=1, help="Streets for each case.")]
FirstSeed = Annotated[int, typer.Option(min=0, help="The first street's seed.")]

app = typer.Typer(help=__doc__, add_completion=False)
pipeline_options = {}


@app.callback()
def set_options(
    model: str = "driving",
    scanner: Annotated[
        str | None,
        typer.Option(
            help="By default the source's. With `kitti`, a street SOURCE has a 64-beam scan as truth."
        ),
    ] = None,
    threads: int = 2,
    planner_seed: int = 0,
) -> None:
    pipeline_options.update(model=model, scanner=scanner, threads=threads, seed=planner_seed)


def create_pipeline(default_scanner: str = "ideal") -> Pipeline:
    return Pipeline(**pipeline_options | {"scanner": pipeline_options["scanner"] or default_scanner})


def open_frames(source: str, frame_count: int) -> tuple[Pipeline, Iterator[Frame]]:
    """Return the pipeline for `source`, and its first `frame_count` frames."""
    frame_source = open_source(source, street_frames=frame_count)
    frames = islice(frame_source, frame_count)
    if pipeline_options["scanner"] == "kitti":
        frames = map(convert_to_lidar_truth, frames)
    return create_pipeline(frame_source.scanner), frames


def load_drive(source: str, frame_count: int) -> tuple[Pipeline, list[EncodedFrame]]:
    pipeline, frames = open_frames(source, frame_count)
    sequence = list(encode_frames(pipeline, frames))
    if len(sequence) < WARM_UP_FRAME_COUNT + 2 or any(
        frame.world_from_camera is None for frame, _ in sequence
    ):
        raise typer.BadParameter(
            f"{source} needs at least {WARM_UP_FRAME_COUNT + 2} frames, each with a pose"
        )
    return pipeline, sequence


def print_drive_scores(scores: Mapping[str, DriveScore]) -> None:
    """Print each variant's errors, their ratios to those of the first variant, and its stability."""
    first_score = next(iter(scores.values()))
    baseline, rows = first_score.compute_mean(), []
    for name, score in scores.items():
        mean = score.compute_mean()
        fractions = (mean.within_two_stddev, *score.stability.compute_metrics().values())
        rows.append(
            [name, f"{mean.mae_mm:.0f}", f"{mean.mae_mm / baseline.mae_mm:.3f}"]
            + [f"{mean.rmse_mm:.0f}", f"{mean.rmse_mm / baseline.rmse_mm:.3f}"]
            + [f"{fraction:.1%}" for fraction in fractions]
        )
    titles = ["MAE mm", "Ratio", "RMSE mm", "Ratio", "In 2 stddev", "Points jumping", "Cells blinking"]
    print_table([f"{len(first_score.depth_scores)} frames", *titles], rows)


@app.command("drive")
def measure_drive(sources: list[str], frames: FrameCount = 20, low_rays: int = 39) -> None:
    """Error and stability from the sixth frame: without memory, with it, and with it on fewer rays."""
    scores = defaultdict(DriveScore)
    for source in sources:
        pipeline, sequence = load_drive(source, frames)
        static_truths = match_static_truths(frame for frame, _ in sequence[WARM_UP_FRAME_COUNT:])
        for variant in (*VARIANTS, Variant(low_rays)):
            scores[str(variant)].add_drive(pipeline, variant, sequence, static_truths)
    print_drive_scores(scores)


@app.command("odometry")
def measure_odometry(sources: list[str], frames: FrameCount = 20) -> None:
    """Error and stability with odometry that is 10% off in speed, jumps, or is absent."""
    scores = defaultdict(DriveScore)
    for source in sources:
        pipeline, sequence = load_drive(source, frames)
        static_truths = match_static_truths(frame for frame, _ in sequence[WARM_UP_FRAME_COUNT:])
        cases = {
            "Memory off": (WITHOUT_MEMORY, sequence),
            "Exact odometry": (WITH_MEMORY, sequence),
            "Speed 10% high": (WITH_MEMORY, scale_odometry(sequence, 1.1)),
            "Speed 10% low": (WITH_MEMORY, scale_odometry(sequence, 0.9)),
        }
        for distance_m, yaw_deg in ((0.5, 1), (3, 5)):
            name = f"Jumps of {distance_m} m and {yaw_deg}° every {JUMP_PERIOD_FRAMES} frames"
            cases[name] = WITH_MEMORY, add_odometry_jumps(sequence, distance_m, yaw_deg)
        cases["No odometry"] = Variant(odometry=False), sequence
        for name, (variant, case_sequence) in cases.items():
            scores[name].add_drive(pipeline, variant, case_sequence, static_truths)
    print_drive_scores(scores)


@app.command("parked")
def measure_parked(
    sources: list[str],
    index: Annotated[list[int], typer.Option(min=0, help="The frames of each source to repeat.")] = (
        0,
        10,
        19,
    ),
    repeats: Annotated[int, typer.Option(min=FIRST_PARKED_REPEAT)] = 100,
) -> None:
    """Convergence and stability on one frame, repeated with Gaussian noise of one grey level."""
    scores = []
    for source in sources:
        pipeline, frames = open_frames(source, max(index) + 1)
        for frame_index, frame in enumerate(frames):
            if frame_index in index and frame.truth.depth.any():
                sequence = encode_frames(pipeline, iter_parked_frames(frame, repeats, frame_index))
                scores.append(score_parked(pipeline, sequence, frame.truth.depth))
    if not scores:
        raise typer.BadParameter(f"no source has a frame with truth at --index {index}")

    means = np.mean(scores, axis=0)
    windows = {str(repeat): means[repeat - 1] for repeat in REPORTED_REPEATS if repeat <= repeats}
    for last in sorted({min(30, repeats), repeats}):
        windows[f"{FIRST_PARKED_REPEAT}-{last}"] = means[FIRST_PARKED_REPEAT - 1 : last].mean(axis=0)
    first_mae_mm, rows = ParkedScore(*means[0]).mae_mm, []
    for name, (mae_mm, rmse_mm, *fractions) in windows.items():
        errors = f"{mae_mm:.0f}", f"{mae_mm / first_mae_mm:.3f}", f"{rmse_mm:.0f}"
        rows.append([name, *errors, *("-" if np.isnan(value) else f"{value:.1%}" for value in fractions)])
    titles = [
        "MAE mm",
        "Ratio",
        "RMSE mm",
        "In 2 stddev",
        "Depth change p95",
        "Whole image",
        "Scan bins changed",
    ]
    print_table([f"Repeat, mean of {len(scores)} frames", *titles], rows)


@app.command("traffic")
def measure_traffic(
    kind: list[str] = ("crossing", "braking", "cut_in", "pedestrian"),
    speed_m_s: list[float] = (5, 25),
    scenes: SceneCount = 1,
    seed: FirstSeed = 0,
) -> None:
    """Moving road users found in each frame, without and with memory.

    The trail is the fraction of their points of three frames ago, now visible free space, that the obstacle
    cloud still matches.
    """
    pipeline, counts = create_pipeline(), defaultdict(Counter)
    for traffic, speed, street_seed in product(kind, speed_m_s, range(seed, seed + scenes)):
        frames = streets.render_traffic(street_seed, traffic, speed)
        sequence, truths = list(encode_frames(pipeline, frames)), streets.extract_traffic_truths(frames)
        for variant in VARIANTS:
            outcomes = streets.count_traffic_outcomes(pipeline, variant, sequence, truths)
            counts[f"{traffic}, {speed:g} m/s", variant].update(outcomes)
    for (_, variant), outcomes in list(counts.items()):
        counts["All", variant].update(outcomes)

    def format_cell(case: str, name: str) -> str:
        total = counts[case, WITH_MEMORY][f"{name}_total"]
        if not total:
            return "-"
        fractions = " / ".join(f"{counts[case, variant][name] / total:.1%}" for variant in VARIANTS)
        return fractions + (f" of {total}" if name in ("vehicles", "people") else "")

    cases = dict.fromkeys(case for case, _ in counts)
    rows = [[case, *(format_cell(case, name) for name in TRAFFIC_COLUMNS.values())] for case in cases]
    print_table(["Memory off / on", *TRAFFIC_COLUMNS], rows)


@app.command("intrusion")
def measure_intrusion(
    speed_m_s: list[float] = (5, 25), scenes: SceneCount = 8, seed: FirstSeed = 0, aim_ahead: bool = False
) -> None:
    """Frames until a box that appears in remembered free space is found, and is gone after it disappears.

    The boxes have the size of a person and of a car, and stay for four frames. 0 is immediate; 4 is never.
    `--aim-ahead` applies to the variant with memory.
    """
    pipeline, delays = create_pipeline(), defaultdict(list)
    for speed, street_seed in product(speed_m_s, range(seed, seed + scenes)):
        frames, boxes = streets.render_intrusion(street_seed, speed)
        sequence = list(encode_frames(pipeline, frames))
        detections = [
            streets.detect_boxes(pipeline, variant, sequence, boxes, WARM_UP_FRAME_COUNT)
            for variant in (WITHOUT_MEMORY, Variant(aim_ahead=aim_ahead))
        ]
        for name in boxes:
            scene_delays = [streets.compute_intrusion_delays(entry[name]) for entry in detections]
            delays[f"{name}, {speed:g} m/s"].append(scene_delays)
    rows = []
    for name, case_delays in delays.items():
        found_delays, gone_delays = np.transpose(case_delays)  # each (variants, scenes)
        added_delays = found_delays[1] - found_delays[0]
        mean_gone_delays = np.ma.masked_invalid(gone_delays).mean(axis=1).filled(np.nan)
        rows.append(
            [
                name,
                "{:.2f} / {:.2f}".format(*found_delays.mean(axis=1)),
                (added_delays > 0).sum(),
                (added_delays < 0).sum(),
                "{:.2f} / {:.2f}".format(*mean_gone_delays),
                "{} / {}".format(*(gone_delays > 2).sum(axis=1)),
            ]
        )
    titles = ["Frames until found", "Later with memory", "Earlier", "Frames until gone", "Gone after over 2"]
    print_table([f"{scenes} streets, memory off / on", *titles], rows)


@app.command("debris")
def measure_debris(
    scenes: SceneCount = 10,
    seed: FirstSeed = 0,
    road_colored: Annotated[
        bool, typer.Option(help="Give the debris the road's colour, not a random one.")
    ] = False,
) -> None:
    """Approaches to a 0.3 m cube on the path, from 35 to 15 m at 10 m/s, in which the obstacle cloud has it.

    The empty road 4 m before it shows the rate of false positives.
    """
    pipeline, detections = create_pipeline(), defaultdict(list)
    for street_seed in range(seed, seed + scenes):
        frames, boxes = streets.render_debris(street_seed, road_colored)
        sequence = list(encode_frames(pipeline, frames))
        for variant in VARIANTS:
            for name, found_mask in streets.detect_boxes(pipeline, variant, sequence, boxes).items():
                detections[f"{name}, {variant}"].append(found_mask)
    rows = []
    for name, found_masks in sorted(detections.items()):
        found = np.array(found_masks)
        rows.append([name, *(f"{mask.mean():.0%}" for mask in (found.any(axis=1), found[:, -1], found))])
    print_table([f"{scenes} approaches", "In any frame", "In the last frame", "Of all frames"], rows)


@app.command("map")
def draw_map(source: str, output: Path, frames: FrameCount = 20) -> None:
    """Draw the obstacle clouds from above, accumulated by the poses, beside the LiDAR's own."""
    check_path_available(output)
    pipeline, sequence = load_drive(source, frames)
    clouds_by_title = defaultdict(list)
    for variant in VARIANTS:
        for frame, result in iter_results(pipeline, variant, sequence, WARM_UP_FRAME_COUNT):
            obstacles = find_obstacles(result)
            points = select_map_points(frame, obstacles.cloud.points, obstacles.heights_m)
            clouds_by_title[str(variant)].append(points)
    scored_frames = [frame for frame, _ in sequence[WARM_UP_FRAME_COUNT:] if frame.truth.depth.any()]
    for frame in scored_frames:
        points = ObstacleTruth(frame.truth.depth, frame.camera).obstacle_points
        clouds_by_title["The full scan"].append(select_map_points(frame, points, np.zeros(len(points))))
    path_m = np.array([frame.world_from_camera[:2, 3] for frame in scored_frames])
    with write_atomically(output) as staging_path:
        draw_maps(clouds_by_title, path_m).savefig(staging_path)


if __name__ == "__main__":
    app()
