"""DeepLiDAR's ablations: variants trained with equal settings and seeds, then scored on held-out frames."""

import json
import multiprocessing
import shutil
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import cv2
import torch

from ...datasets.frames import Frame
from ...utils.exceptions import ConfigurationError, InputError
from ...utils.files import check_directory_empty, write_json
from ..data.batch_source import BatchSource
from ..data.corpus import Corpus
from ..data.split import DatasetSplit
from ..recipe import RECIPES
from ..trainer import Scores, Trainer, select_torch_device
from .completion_unit import UnitConfig
from .network import DeepLidar
from .stages import DepthLoss, train_deeplidar


@dataclass(frozen=True, kw_only=True)
class AblationVariant:
    config: UnitConfig = field(default_factory=UnitConfig)
    loss: DepthLoss = "l2"
    pretrain: bool = True


VARIANTS = {
    "full": AblationVariant(),
    "early_fusion": AblationVariant(config=UnitConfig(fusion="early")),
    "concatenation": AblationVariant(config=UnitConfig(fusion="concatenation")),
    "no_pretraining": AblationVariant(pretrain=False),
    "inverse_l1": AblationVariant(loss="inverse_l1"),
}
# Each metric's heading, and the factor that converts it to that unit.
_COLUMNS = {
    "rmse": ("RMSE (mm)", 1000),
    "mae": ("MAE (mm)", 1000),
    "irmse": ("iRMSE (1/km)", 1),
    "imae": ("iMAE (1/km)", 1),
    "normals_deg": ("Normals (deg)", 1),
}
_VALIDATION_BATCH_SIZE = 8
_CACHED_TRAINING_COUNT, _CACHED_VALIDATION_COUNT = 600, 400


@dataclass(frozen=True, kw_only=True)
class AblationSettings:
    """The settings of all runs in one directory. The field names are the keys of `training.json`."""

    frames: int
    steps: int
    batch: int
    tiles: int
    streets: int


@dataclass(frozen=True, kw_only=True)
class _AblationRunner:
    training_batches: BatchSource
    validation_batches: BatchSource
    directory: Path
    step_count: int
    device: str
    worker_count: int

    def train_variant(self, name: str, seed: int) -> None:
        variant, checkpoint_directory = VARIANTS[name], self.directory / "checkpoints" / f"{name}_{seed}"
        checkpoint_directory.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(seed)
        network = DeepLidar(variant.config)
        trainer = Trainer(
            networks=network,
            training_batches=self.training_batches,
            validation_batches=self.validation_batches,
            checkpoint_directory=checkpoint_directory,
            device=select_torch_device(self.device),
            seed=seed,
            worker_count=self.worker_count,
        )
        scores = train_deeplidar(
            trainer, network, self.step_count, loss=variant.loss, pretrain=variant.pretrain
        )
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        write_json(
            _get_run_path(self.directory, name, seed), {"parameters": parameter_count, "stages": scores}
        )
        shutil.rmtree(checkpoint_directory)


_worker_runner: _AblationRunner  # set once in each forked process, which shares the cached frames


def run_ablations(
    frames: Sequence[Frame],
    directory: Path,
    settings: AblationSettings,
    variants: Sequence[str],
    seeds: Sequence[int],
    device: str = "auto",
    job_count: int = 1,
    worker_count: int = 0,
) -> str:
    """Train the runs that `directory` lacks, write `results.json` and `results.md`, and return the table."""
    if unknown := sorted(set(variants) - set(VARIANTS)):
        raise ConfigurationError(f"variants are any of {', '.join(VARIANTS)}, not {', '.join(unknown)}")
    if len(frames) < 2:
        raise InputError("an ablation needs at least two frames: one to train on and one to score")
    _record_settings(directory, settings)
    runs = [
        (name, seed)
        for seed in seeds
        for name in variants
        if not _get_run_path(directory, name, seed).exists()
    ]
    if runs:
        training, validation = _create_batch_sources(frames, directory, settings, job_count * worker_count)
        runner = _AblationRunner(
            training_batches=training,
            validation_batches=validation,
            directory=directory,
            step_count=settings.steps,
            device=device,
            worker_count=worker_count,
        )
        if job_count == 1:
            for name, seed in runs:
                runner.train_variant(name, seed)
        else:
            context = multiprocessing.get_context("fork")
            with ProcessPoolExecutor(job_count, context, _initialize_worker, (runner,)) as pool:
                list(pool.map(_train_in_worker, runs))
    return _write_results(directory, settings)


def _initialize_worker(runner: _AblationRunner) -> None:
    global _worker_runner
    torch.set_num_threads(1)
    _worker_runner = runner


def _train_in_worker(run: tuple[str, int]) -> None:
    _worker_runner.train_variant(*run)


def _get_run_path(directory: Path, name: str, seed: int) -> Path:
    return directory / "runs" / name / f"{seed}.json"


def _record_settings(directory: Path, settings: AblationSettings) -> None:
    """Write `settings` to a new directory, or check that an existing one has the same."""
    path = directory / "training.json"
    if not path.exists():
        check_directory_empty(directory)
        write_json(path, asdict(settings))
    if (stored := json.loads(path.read_bytes())) != asdict(settings):
        raise ConfigurationError(
            f"the runs in {directory} were trained with {stored}: repeat that, or use a new directory"
        )


def _create_batch_sources(
    frames: Sequence[Frame], directory: Path, settings: AblationSettings, worker_count: int
) -> tuple[BatchSource, BatchSource]:
    driving = RECIPES["driving"]
    recipe = replace(
        driving,
        tile_count=settings.tiles,
        aspects=driving.aspects[:1],
        street_count=settings.streets,
        street_probability=0.0,  # only pretraining uses streets, so `no_pretraining` never sees one
    )
    cv2.setNumThreads(0)  # its thread pool does not survive a fork
    corpus = Corpus(
        split=DatasetSplit.from_frames([frames]), recipe=recipe, cache_directory=directory / "streets"
    )
    corpus.render_streets(worker_count)
    validation = BatchSource(
        frames=corpus.held_out_examples, recipe=recipe, batch_size=_VALIDATION_BATCH_SIZE, augment=False
    )
    return (
        corpus.create_training_batches(settings.batch).cache_examples(_CACHED_TRAINING_COUNT),
        validation.cache_examples(_CACHED_VALIDATION_COUNT),
    )


def _write_results(directory: Path, settings: AblationSettings) -> str:
    """Summarize every finished run by the mean and the standard deviation over its variant's seeds."""
    headings = ["Variant", "Seeds", *(heading for heading, _ in _COLUMNS.values())]
    rows, results = [headings, ["---"] * len(headings)], {}
    for name in VARIANTS:
        paths = sorted(directory.glob(f"runs/{name}/*.json"))
        if runs := {path.stem: json.loads(path.read_bytes()) for path in paths}:
            values = {key: [run["stages"]["deeplidar_all"][key] for run in runs.values()] for key in _COLUMNS}
            mean = {key: statistics.mean(values[key]) for key in _COLUMNS}
            stddev = {key: statistics.stdev(values[key]) for key in _COLUMNS} if len(runs) > 1 else {}
            results[name] = {"mean": mean, "stddev": stddev, "runs": runs}
            rows.append([name, str(len(runs)), *(_format_cell(key, mean, stddev) for key in _COLUMNS)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    summary = json.dumps({"training": asdict(settings), "variants": results}, indent=1)
    for path, text in ((directory / "results.md", table), (directory / "results.json", summary + "\n")):
        staging_path = path.with_suffix(".partial")
        staging_path.write_text(text, encoding="utf-8")
        staging_path.replace(path)
    return table


def _format_cell(key: str, mean: Scores, stddev: Scores) -> str:
    factor = _COLUMNS[key][1]
    decimals = 2 if factor == 1 else 0
    return " ± ".join(f"{factor * scores[key]:.{decimals}f}" for scores in (mean, stddev) if scores)
