"""The networks against their exported graphs, the trainer, and whole training runs."""

# ruff: noqa: E402

import inspect
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_data import create_bag_entries

torch = pytest.importorskip("torch", reason="training needs the `train` extra")

from adaptive_lidar_ros import Camera, Pipeline
from adaptive_lidar_ros.core.settings import COMPLETERS
from adaptive_lidar_ros.datasets.bags.convert import write_bag
from adaptive_lidar_ros.datasets.frames import Frame
from adaptive_lidar_ros.datasets.lazy import LazySequence
from adaptive_lidar_ros.datasets.streets import Street
from adaptive_lidar_ros.model import backbone, network
from adaptive_lidar_ros.model.model import Model, find_model_directory
from adaptive_lidar_ros.training import distributed
from adaptive_lidar_ros.training import trainer as trainer_module
from adaptive_lidar_ros.training.checkpoint import get_trainable_state
from adaptive_lidar_ros.training.data.corpus import Corpus
from adaptive_lidar_ros.training.data.crop import Crop, crop_example
from adaptive_lidar_ros.training.data.example import LABEL_UNKNOWN, Example
from adaptive_lidar_ros.training.data.split import DatasetSplit
from adaptive_lidar_ros.training.export import create_example_inputs, has_current_refiner
from adaptive_lidar_ros.training.networks.flow import integrate_field
from adaptive_lidar_ros.training.networks.layers import compute_cell_centers, sample_maps
from adaptive_lidar_ros.training.networks.model_networks import ModelNetworks
from adaptive_lidar_ros.training.paper_recipe import densedepth
from adaptive_lidar_ros.training.paper_recipe.networks import PaperNetworks
from adaptive_lidar_ros.training.paper_recipe.stages import train_paper_networks
from adaptive_lidar_ros.training.recipe import RECIPES
from adaptive_lidar_ros.training.scoring import compare_models
from adaptive_lidar_ros.training.stages.fusion import create_fusion_stage
from adaptive_lidar_ros.training.stages.stage import TrainingStage
from adaptive_lidar_ros.training.train import TrainingJob, load_parent_weights, train_model
from adaptive_lidar_ros.training.trainer import Trainer

SMALL_RECIPE = replace(
    RECIPES["driving"], tile_count=48, token_count=32, street_count=2, aspects=(3.3,), ray_range=(10, 40)
)


@pytest.fixture(scope="module")
def frames():
    views = [Street(seed, camera=Camera(180, 180, 155, 45, 310, 94)).render() for seed in range(4)]
    return [
        Frame(name=str(i), image=v.image, camera=v.camera, depth_m=np.where(v.depth < 80, v.depth, 0))
        for i, v in enumerate(views)
    ]


def create_corpus(frames, directory):
    recipe = replace(SMALL_RECIPE, street_count=0)
    return Corpus(split=DatasetSplit.from_frames([frames]), recipe=recipe, cache_directory=directory)


def create_trainer(networks, corpus, **fields):
    return Trainer(
        networks=networks,
        training_batches=corpus.create_training_batches(2),
        checkpoint_directory=corpus.cache_directory,
        device=torch.device("cpu"),
        **fields,
    )


def assert_onnx_matches_torch(directory):
    model = Model(directory, device="cpu", reduced_precision=False)
    recipe = replace(SMALL_RECIPE, block_count=backbone.count_blocks(model.read_weights()))
    networks = ModelNetworks(backbone.load_backbone(), recipe).eval()
    load_parent_weights(networks, model)
    torch.manual_seed(0)
    for name, inputs in create_example_inputs(
        rows=40, columns=72, ray_count=23
    ).items():  # not the exported sizes
        if name == "refiner" and not has_current_refiner(model.read_weights()):
            continue  # It exists only as its graph.
        module = networks.get_submodule(name)
        with torch.no_grad():
            expected = module(*inputs)
        named_inputs = zip(inspect.signature(module.forward).parameters, inputs, strict=True)
        outputs = model.get_network(name)(**{key: value[0].numpy() for key, value in named_inputs})
        for actual, reference in zip(
            outputs, expected if isinstance(expected, tuple) else [expected], strict=True
        ):
            assert np.abs(actual - reference[0].numpy()).mean() < 2e-3, name


@pytest.mark.parametrize("name", ["driving", "indoor"])
def test_shipped_graphs_match_torch(name):
    assert_onnx_matches_torch(name)


def test_a_released_model_is_a_parent_but_for_its_refiner(released_model):
    assert not has_current_refiner(Model(released_model).read_weights())
    assert_onnx_matches_torch(released_model)


def test_int8_quantization_barely_changes_the_depth(street_view, scan):
    pipeline = Pipeline(planner="grid")
    plan, points = scan(pipeline)
    exact = Model("driving", device="cpu", reduced_precision=False).compute_prior(
        street_view.image, street_view.camera
    )
    actual, reference = (pipeline.complete(item, points).depth for item in (plan, replace(plan, prior=exact)))
    near = (street_view.depth < 60) & np.isfinite(reference)
    assert np.median(np.abs(actual[near] / reference[near] - 1)) < 0.01


def test_a_gpus_half_precision_and_bound_buffers_barely_change_the_prior(street_view, monkeypatch):
    """The same graph and the same calls as on a GPU, run by the CPU."""
    exact = Model("driving", device="cpu", reduced_precision=False).compute_prior(
        street_view.image, street_view.camera, fast=True
    )
    monkeypatch.setattr(network, "quantize_to_int8", network.convert_to_fp16)
    model = Model("driving", device="cpu")
    model.get_network("encoder")._device = "cpu"
    fp16_prior = model.compute_prior(street_view.image, street_view.camera, fast=True)
    assert np.abs(fp16_prior.depth_m / exact.depth_m - 1).max() < 0.01


def test_equation_1_is_a_gaussian_mean_over_one_spacing():
    torch.manual_seed(0)
    field, start, spacing = (
        torch.randn(1, 2, 20, 30),
        torch.tensor([[[0.1, -0.3]]]),
        torch.tensor([[[0.3, 0.4]]]),
    )
    x, y = (
        (compute_cell_centers(30, "cpu") - 0.1) / 0.3,
        (compute_cell_centers(20, "cpu")[:, None] + 0.3) / 0.4,
    )
    weights = torch.exp(-(x**2 + y**2) / (2 * (2 / 3) ** 2)) * (x.abs() <= 1) * (y.abs() <= 1)
    expected = (field[0] * weights).sum((1, 2)) / weights.sum()
    assert torch.allclose(integrate_field(field, start, spacing)[0, 0], expected, atol=1e-5)


def test_equation_2_gives_a_position_the_slope_of_the_depth():
    position = torch.tensor([[[0.13, 0.2]]], requires_grad=True)
    sample_maps((3 * compute_cell_centers(16, "cpu")).expand(1, 1, 8, 16), position).sum().backward()
    assert torch.allclose(position.grad, torch.tensor([[[3.0, 0.0]]]), atol=1e-4)


@given(st.integers(0, 2**31))
def test_truth_follows_the_image_through_any_crop(seed):
    camera = Camera(200, 200, 120, 40, 240, 80)
    image = np.dstack([camera.pixels(), np.zeros((80, 240))]).astype(np.uint8)
    example = Example.from_depth(image, camera, 1 + camera.pixels()[..., 0] / 10, 100)
    cropped = crop_example(example, Crop.draw_random(np.random.default_rng(seed)), 160, 64)
    rows, columns = ((cropped.truth[:, 1::-1] + 1) / 2 * (64, 160)).astype(int).clip(0, (63, 159)).T
    assert np.abs(1 + cropped.image[rows, columns, 0] / 10 - np.exp(cropped.truth[:, 2])).max() < 0.25


def test_missing_truth_is_not_sky():
    example = Example.from_depth(np.zeros((2, 2, 3), np.uint8), Camera(1, 1, 0, 0, 2, 2), np.eye(2), 100)
    assert example.sky_labels[0, 1] == LABEL_UNKNOWN != example.sky_labels[0, 0]


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_stage_ends_with_the_weights_that_validated_best(tmp_path, frames, interrupt, monkeypatch):
    corpus = create_corpus(frames, tmp_path)
    layer, history = torch.nn.Conv2d(16, 16, 1), []
    trainer = create_trainer(
        layer, corpus, validation_batches=corpus.create_validation_batches(2), keep_best=True
    )

    def compute_metrics(batch):
        if not layer.training:
            history.append(layer.bias.clone())
        return {"loss": layer.bias.sum() + layer.weight.sum(), "error": torch.tensor(abs(len(history) - 2))}

    def interrupt_after_third_step(batch):
        if len(history) == 3:
            raise KeyboardInterrupt
        return compute_metrics(batch)

    monkeypatch.setattr(trainer_module, "_CHECKPOINT_INTERVAL_S", 0)
    stage = TrainingStage(
        name="stage", parameter_groups=[(layer, 0.1)], compute_metrics=compute_metrics, criterion="error"
    )
    if interrupt:
        with pytest.raises(KeyboardInterrupt):
            trainer.run_stage(replace(stage, compute_metrics=interrupt_after_third_step), step_count=5)
    trainer.run_stage(stage, step_count=5)
    curve = [json.loads(line) for line in (tmp_path / "stage.jsonl").read_text().splitlines()]
    assert [row["error"] for row in curve] == [1, 0, 1, 2, 3]
    assert torch.equal(layer.bias, history[1]) and not torch.equal(layer.bias, history[4])


def test_tuning_stops_when_validation_stalls_and_keeps_the_initial_weights(tmp_path, frames):
    corpus, layer = create_corpus(frames, tmp_path), torch.nn.Conv2d(16, 16, 1)
    initial = layer.bias.detach().clone()
    trainer = create_trainer(
        layer, corpus, validation_batches=corpus.create_validation_batches(2), keep_best=True, stop_early=True
    )

    def compute_metrics(batch):
        return {"loss": layer.bias.sum() + layer.weight.sum(), "error": (layer.bias - initial).abs().sum()}

    stage = TrainingStage(
        name="stage", parameter_groups=[(layer, 0.1)], compute_metrics=compute_metrics, criterion="error"
    )
    assert trainer.run_stage(stage, step_count=10) == {"steps": 3}
    assert torch.equal(layer.bias, initial)


def test_batch_statistics_are_frozen_for_the_end_of_a_stage(tmp_path, frames):
    layer = torch.nn.BatchNorm2d(3)
    layers = torch.nn.Sequential(layer, torch.nn.Conv2d(3, 16, 1), torch.nn.Conv2d(16, 16, 1))
    stage = TrainingStage(
        name="stage",
        parameter_groups=[(layers, 0.1)],
        compute_metrics=lambda batch: {"loss": layers(batch.image).mean()},
        norm_freeze_progress=0.5,
    )
    create_trainer(layers, create_corpus(frames, tmp_path)).run_stage(stage, step_count=6)
    assert layer.num_batches_tracked == 3


def test_worker_processes_make_the_same_batches_as_the_main_process(tmp_path, frames):
    corpus, images = create_corpus(frames, tmp_path), []
    layer = torch.nn.Conv2d(16, 16, 1)

    def compute_metrics(batch):
        images.append(batch.image)
        return {"loss": layer.weight.sum()}

    for worker_count in (0, 1):
        trainer = create_trainer(layer, corpus, worker_count=worker_count)
        trainer.run_stage(
            TrainingStage(name="stage", parameter_groups=[(layer, 0.1)], compute_metrics=compute_metrics),
            step_count=1,
        )
        (tmp_path / "stage.safetensors").unlink()
    assert torch.equal(*images)


def test_an_interrupted_stage_resumes_to_the_same_weights(tmp_path, frames, monkeypatch):
    def train_fusion(directory, interrupt_at=None):
        torch.manual_seed(3)
        directory.mkdir(exist_ok=True)
        corpus = create_corpus(frames, directory)
        trainer = create_trainer(ModelNetworks(backbone.load_backbone(), SMALL_RECIPE), corpus, seed=3)
        stage, calls = create_fusion_stage(trainer.networks, SMALL_RECIPE), []

        def compute_metrics(batch):
            calls.append(batch)
            if len(calls) == interrupt_at:
                raise KeyboardInterrupt
            return stage.compute_metrics(batch)

        trainer.run_stage(replace(stage, compute_metrics=compute_metrics), step_count=4)
        return get_trainable_state(trainer.networks.fusion), len(calls)

    monkeypatch.setattr(trainer_module, "_CHECKPOINT_INTERVAL_S", 0)
    uninterrupted, uninterrupted_count = train_fusion(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train_fusion(tmp_path / "parts", interrupt_at=3)
    resumed, calls = train_fusion(tmp_path / "parts")
    assert calls == uninterrupted_count - 2
    assert uninterrupted["sharpen.correction.weight"].any()
    assert all(torch.allclose(uninterrupted[name], resumed[name], atol=1e-6) for name in uninterrupted)


def test_train_writes_a_whole_model_that_matches_torch(tmp_path, frames, monkeypatch):
    monkeypatch.setitem(RECIPES, "driving", SMALL_RECIPE)
    job, output = TrainingJob(steps=12, batch=2), tmp_path / "my model"
    table = train_model([frames], output, job, device="cpu", command="adaptive-lidar train <b>")
    assert table in (output / "README.md").read_text()
    assert set(Pipeline(output).model.manifest.stddev_scale) == set(COMPLETERS)
    assert b"adaptive_lidar_ros" not in (output / "encoder.onnx").read_bytes()
    assert_onnx_matches_torch(output)
    with pytest.raises(ValueError, match="exists"):
        train_model([frames], output, job, device="cpu")
    with pytest.raises(ValueError, match="other seed"):
        train_model(
            [frames],
            output.rename(tmp_path / "moved").with_name("my model"),
            replace(job, seed=1),
            device="cpu",
        )
    assert "WORSE" in compare_models(
        find_model_directory("driving"), tmp_path / "moved", frames, SMALL_RECIPE
    )
    assert "cut RMSE" in compare_models(
        tmp_path / "moved", find_model_directory("driving"), frames, SMALL_RECIPE
    )


def test_two_processes_under_torchrun_tune_a_model_on_a_bag(tmp_path):
    write_bag(tmp_path / "my bag", create_bag_entries(4))
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command = [
        "-m",
        "adaptive_lidar_ros.cli.main",
        "train",
        "my bag",
        "--from",
        "driving",
        "--output",
        "mine",
    ]
    options = [
        "--recipe",
        "driving",
        "--streets",
        "0",
        "--steps",
        "3",
        "--batch",
        "2",
        "--workers",
        "0",
        "--device",
        "cpu",
    ]
    process = subprocess.run([*launcher, *command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    assert process.stdout.count("Before") == process.stdout.count("After") == 1
    before, after = (
        Model(name).read_weights()["encoder.fine.weight"] for name in ("driving", tmp_path / "mine")
    )
    assert np.abs(after - before).max() < 0.01 < np.abs(before).max()
    assert len((tmp_path / "mine.checkpoints/prior.jsonl").read_text().splitlines()) > 1
    assert "non-commercial" in (tmp_path / "mine/README.md").read_text()


def test_gradients_are_averaged_even_where_a_process_has_none(monkeypatch):
    shared, local, remote, unused = parameters = [torch.zeros(2, requires_grad=True) for _ in range(4)]
    shared.grad, local.grad = torch.ones(2), torch.full((2,), 4.0)
    other_process = torch.tensor([3, 3, 0, 0, 6, 6, 0, 0, 1, 0, 1, 0])
    monkeypatch.setattr(distributed.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed.distributed, "all_reduce", lambda flat: flat.add_(other_process))
    distributed.average_gradients(parameters)
    assert [item.grad.tolist() for item in (shared, local, remote)] == [[2, 2], [2, 2], [3, 3]]
    assert unused.grad is None


def test_densedepth_has_its_published_size():
    assert sum(item.numel() for item in densedepth.DenseDepth(80).parameters()) == pytest.approx(
        42.6e6, rel=0.005
    )


@pytest.mark.parametrize("is_outdoors", [True, False])
def test_each_stage_of_the_paper_recipe_trains_on_its_own_third(tmp_path, frames, is_outdoors, monkeypatch):
    monkeypatch.setattr(densedepth, "LAYER_COUNTS", (2, 2, 2, 2))
    recipe = replace(
        RECIPES["driving" if is_outdoors else "indoor"].adapt_to_paper(), tile_count=16, ray_range=(5, 20)
    )
    read_indices = []
    split = DatasetSplit(
        frames=LazySequence(lambda index: read_indices.append(index) or frames[index], range(4)),
        training_indices=[0, 1, 2],
        held_out_indices=[3],
    )
    networks, corpus = (
        PaperNetworks(recipe.max_depth_m, is_outdoors),
        Corpus(split=split, recipe=recipe, cache_directory=tmp_path),
    )
    trainer, run_stage, indices_by_stage = create_trainer(networks, corpus), Trainer.run_stage, {}

    def record_stage(self, stage, *budget):
        read_indices.clear()
        before = [item.detach().clone() for item in stage.parameter_groups[0][0].parameters()]
        run_stage(self, stage, *budget)
        assert not all(map(torch.equal, before, stage.parameter_groups[0][0].parameters())), stage.name
        indices_by_stage[stage.name] = set(read_indices)

    monkeypatch.setattr(Trainer, "run_stage", record_stage)
    train_paper_networks(trainer, networks, 6, np.inf)
    assert [indices_by_stage[name] for name in ("monocular", "fusion", "flow")] == [{0}, {1}, {2}]
    assert indices_by_stage["bilateral"]
