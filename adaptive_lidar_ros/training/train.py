"""Training, top to bottom: the data, each stage in turn, export, scoring and the model card."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from ..model.backbone import count_blocks, load_backbone
from ..model.model import Model
from ..utils.exceptions import ConfigurationError, ModelError
from ..utils.files import check_path_available, write_atomically, write_json
from .checkpoint import get_trainable_state
from .data.corpus import Corpus
from .data.split import DatasetSplit, TrainingSource, split_sources
from .deeplidar.stages import train_deeplidar
from .distributed import get_rank, join_process_group, main_process_first
from .export import has_current_refiner, write_model
from .model_card import write_model_card
from .networks.model_networks import ModelNetworks
from .paper_recipe.networks import PaperNetworks
from .paper_recipe.stages import PAPER_BATCH_SIZE, create_paper_networks, train_paper_networks
from .recipe import RECIPES, Recipe
from .scoring import compare_models, fit_stddev_scales
from .stages.flow import create_flow_stage
from .stages.fusion import create_bilateral_stage, create_fusion_stage
from .stages.prior import create_prior_stage, create_refiner_stage
from .trainer import Trainer, select_torch_device

# Each stage in order, with its fraction of the steps and of the time. DeepLiDAR's stages get the rest.
SCHEDULE = (
    (create_prior_stage, 0.64),
    (create_refiner_stage, 0.04),
    (create_bilateral_stage, 0.03),
    (create_fusion_stage, 0.08),
    (create_flow_stage, 0.11),
)
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 4, 32
_DEFAULT_STEP_COUNT = 20_000
_FINE_TUNING_STEPS_PER_FRAME = 25  # bounds that default, as a few frames are soon overfitted
_FINE_TUNING_RATE_FACTOR = 0.3  # for a parent model of the same recipe
_FINE_TUNING_STREET_COUNT = 24  # enough to fit the sky probe
_CACHED_EXAMPLE_COUNT = 1200


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """The options that determine the weights. The field names are the keys of a run's `job.json`."""

    recipe: str | None = None  # by default `driving` or `indoor`, selected by the frames' depths
    parent: str | None = None  # the model to fine-tune
    steps: int | None = None
    minutes: float | None = None
    batch: int | None = None
    seed: int = 0
    streets: int | None = None
    hold_out: list[str] | None = None  # glob patterns of frame names


def train_model(
    sources: Sequence[TrainingSource],
    output_directory: Path,
    job: TrainingJob,
    *,
    device: str = "auto",
    worker_count: int = 0,
    command: str = "",
) -> str:
    """Write a new model directory, with its checkpoints beside it. Return its held-out scores on rank 0."""
    parent = _load_parent(job)
    check_path_available(output_directory)
    torch_device = select_torch_device(device)
    checkpoint_directory = output_directory.with_name(f"{output_directory.name}.checkpoints")
    with join_process_group(torch_device):
        with main_process_first():
            _record_job(checkpoint_directory, job, parent, sources)
            split = split_sources(sources, checkpoint_directory / "frames", job.hold_out or ())
        recipe = _select_recipe(job, split, torch_device, parent)
        corpus = Corpus(split=split, recipe=recipe, cache_directory=checkpoint_directory / "corpus")
        torch.manual_seed(job.seed)
        networks: ModelNetworks | PaperNetworks
        if job.recipe == "paper":
            networks, batch_size = create_paper_networks(corpus), PAPER_BATCH_SIZE
        else:
            networks = ModelNetworks(load_backbone(parent.directory if parent else None), recipe)
            batch_size = _CPU_BATCH_SIZE if torch_device.type == "cpu" else _GPU_BATCH_SIZE
        trainer = Trainer(
            networks=networks,
            training_batches=corpus.create_training_batches(job.batch or batch_size),
            checkpoint_directory=checkpoint_directory,
            device=torch_device,
            seed=job.seed,
            worker_count=worker_count,
        )
        if isinstance(networks, ModelNetworks):
            _train_networks(trainer, networks, corpus, job, parent)
        else:
            train_paper_networks(trainer, networks, job.steps or _DEFAULT_STEP_COUNT, job.minutes or math.inf)
        if get_rank() > 0:
            return ""

    with write_atomically(output_directory) as staging_path:
        staging_path.mkdir()
        write_model(networks, recipe, staging_path, parent)
        scores = fit_stddev_scales(staging_path, split.validation_frames, recipe)
        if parent:
            scores += "\n" + compare_models(parent.directory, staging_path, split.validation_frames, recipe)
        write_model_card(staging_path, output_directory.name, corpus, job.parent, command, scores)
    return scores


def _load_parent(job: TrainingJob) -> Model | None:
    """Validate the job's recipe, and return the model that it starts from."""
    if job.recipe not in (None, *RECIPES, "paper"):
        raise ConfigurationError(f"the recipe must be {', '.join(RECIPES)} or paper, not {job.recipe!r}")
    parent = Model(job.parent, "cpu") if job.parent else None
    if parent and (job.recipe == "paper" or parent.is_paper_recipe):
        raise ConfigurationError("the paper's recipe starts from ImageNet weights alone: omit --from")
    return parent


def _record_job(
    directory: Path, job: TrainingJob, parent: Model | None, sources: Sequence[TrainingSource]
) -> None:
    """Create `directory` with a record of the job, or check that an existing one records the same job."""
    descriptions = [[getattr(source, "description", ""), len(source)] for source in sources]
    record = asdict(job) | {"parent": parent and parent.identity, "sources": descriptions}
    path = directory / "job.json"
    if not path.exists():
        if get_rank() > 0:
            raise ConfigurationError(f"rank {get_rank()} cannot see {directory}: all machines must share it")
        with write_atomically(directory) as staging_path:
            write_json(staging_path / path.name, record)
        return
    stored = json.loads(path.read_text())
    if changed := [name for name, value in record.items() if stored.get(name) != value]:
        raise ConfigurationError(
            f"{directory} holds a run with other {', '.join(changed)}: repeat its command, or remove it"
        )


def _select_recipe(
    job: TrainingJob, split: DatasetSplit, device: torch.device, parent: Model | None
) -> Recipe:
    recipe = RECIPES.get(job.recipe or "") or RECIPES["driving" if split.is_outdoors else "indoor"]
    if job.recipe == "paper":
        return recipe.adapt_to_paper()
    recipe = recipe.adapt_to_cpu() if device.type == "cpu" else recipe
    if parent:
        recipe = replace(
            recipe,
            block_count=count_blocks(parent.read_weights()),
            street_count=min(recipe.street_count, _FINE_TUNING_STREET_COUNT),
        )
    return recipe if job.streets is None else replace(recipe, street_count=job.streets)


def _train_networks(
    trainer: Trainer, networks: ModelNetworks, corpus: Corpus, job: TrainingJob, parent: Model | None
) -> None:
    recipe, minutes = corpus.recipe, job.minutes or math.inf
    with main_process_first():
        corpus.render_streets(trainer.worker_count)
        corpus.label_sky(parent.directory if parent else None, trainer.device)
    trainer = replace(
        trainer,
        training_batches=trainer.training_batches.cache_examples(_CACHED_EXAMPLE_COUNT),
        validation_batches=corpus.create_validation_batches(
            min(_CPU_BATCH_SIZE, len(corpus.held_out_examples))
        ),
        keep_best=True,
    )
    step_count = job.steps or _DEFAULT_STEP_COUNT
    if parent:
        load_parent_weights(networks, parent)
        step_count = job.steps or min(
            step_count, _FINE_TUNING_STEPS_PER_FRAME * len(corpus.training_examples)
        )
        rate_factor = _FINE_TUNING_RATE_FACTOR if parent.manifest.recipe == recipe.name else 1
        trainer = replace(trainer, rate_factor=rate_factor, stop_early=True)
    for create_stage, fraction in SCHEDULE:
        trainer.run_stage(
            create_stage(networks, recipe), math.ceil(step_count * fraction), minutes * fraction
        )
    remainder = 1 - sum(fraction for _, fraction in SCHEDULE)
    train_deeplidar(trainer, networks.deeplidar, math.ceil(step_count * remainder), minutes * remainder)


def load_parent_weights(networks: ModelNetworks, parent: Model) -> None:
    """Load all of the parent's networks but a refiner of one depth a pixel, which is trained anew."""
    weights = {name: torch.from_numpy(value) for name, value in parent.read_weights().items()}
    expected = get_trainable_state(networks)
    if not has_current_refiner(weights):
        weights = {name: value for name, value in weights.items() if not name.startswith("refiner.")}
        weights |= {name: value for name, value in expected.items() if name.startswith("refiner.")}
    if {name: value.shape for name, value in weights.items()} != {
        name: value.shape for name, value in expected.items()
    }:
        raise ModelError(f"{parent.directory} holds other networks than this release trains: omit --from")
    networks.load_state_dict(weights, strict=False)
