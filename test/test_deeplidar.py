"""DeepLiDAR: its unit against the paper's table, its fill, its training, its export and its commands."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.cli.main import main
from adaptive_lidar_ros.completion.deeplidar import run_deeplidar
from adaptive_lidar_ros.datasets.frames import FrameDirectory
from adaptive_lidar_ros.model.inputs import compute_lens, normalize_pixels
from adaptive_lidar_ros.model.model import find_model_directory
from adaptive_lidar_ros.model.network import CPU, OnnxNetwork
from adaptive_lidar_ros.training.data.batch_source import BatchSource
from adaptive_lidar_ros.training.data.crop import Crop, crop_example
from adaptive_lidar_ros.training.data.example import Example
from adaptive_lidar_ros.training.deeplidar.completion_unit import AttentionBlock, CompletionUnit, UnitConfig
from adaptive_lidar_ros.training.deeplidar.fill import accumulate_moments, fill_depth
from adaptive_lidar_ros.training.deeplidar.network import DeepLidar
from adaptive_lidar_ros.training.deeplidar.normals import compute_true_normals
from adaptive_lidar_ros.training.deeplidar.scan_simulation import LidarParameters, simulate_scan
from adaptive_lidar_ros.training.deeplidar.stages import (
    compute_benchmark_metrics,
    create_stages,
    train_deeplidar,
)
from adaptive_lidar_ros.training.recipe import RECIPES
from adaptive_lidar_ros.training.trainer import Trainer
from adaptive_lidar_ros.utils.image_files import read_depth_m

CAMERA = Camera(100.0, 100.0, 60.0, 30.0, 128, 64)
IMAGE = torch.zeros(1, 3, 64, 128)
PIXELS = np.random.default_rng(0).permutation(CAMERA.pixels().reshape(-1, 2))
NORMAL = np.array([0.36, -0.48, -0.8])

# Each row of Table 1: our layer, its stride, and its channels.
TABLE_1 = {
    "Res1.1": ("image.0.0", 1, 32),
    "Res1.2": ("image.0.1", 1, 64),
    "Res2.1": ("image.1.0", 2, 128),
    "Res2.2": ("image.1.1", 2, 128),
    "Res3.1": ("image.2.0", 4, 256),
    "Res3.2": ("image.2.1", 4, 256),
    "Res4.1": ("image.3.0", 8, 256),
    "Res4.2": ("image.3.1", 8, 256),
    "Res5.1": ("image.4.0", 16, 512),
    "Res5.2": ("image.4.1", 16, 512),
    "ResS1": ("sparse.0.0", 1, 32),
    "ResS2": ("sparse.0.1", 1, 97),
    "ResS3": ("sparse.1.0", 2, 193),
    "ResS4": ("sparse.2.0", 4, 385),
    "ResS5": ("sparse.3.0", 8, 513),
    "ResS6": ("sparse.4.0", 16, 512),
    "sum_1": ("into up.3", 16, 512),
    "up_1": ("up.3", 8, 257),
    "sum_2": ("into up.2", 8, 513),
    "up_2": ("up.2", 4, 129),
    "sum_3": ("into up.1", 4, 385),
    "up_3": ("up.1", 2, 65),
    "sum_4": ("into up.0", 2, 193),
    "up_4": ("up.0", 1, 33),
    "sum_5": ("into out", 1, 97),
    "convD5": ("out", 1, 1),
}


def create_batch_tensor(array):
    return torch.from_numpy(np.asarray(array, np.float32))[None]


def compute_plane_depth_m(pixels):
    return -8 / (CAMERA.unproject(pixels) @ NORMAL)


def compute_pole_depth_m(pixels):
    return np.where(abs(pixels[..., 0] - 64) <= 10, 4.0, 40.0)


def create_returns(pixels, depth_m):
    return create_batch_tensor(
        np.column_stack([normalize_pixels(pixels, CAMERA), np.log(depth_m), np.ones(len(pixels))])
    )


def test_every_layer_of_a_full_width_unit_has_the_shape_in_table_1():
    with torch.no_grad():
        unit, shapes = CompletionUnit(3, 2, 1, UnitConfig(width=1)), {}
        for name, layer in unit.named_modules():
            layer.register_forward_hook(
                lambda _, inputs, out, name=name: shapes.update({name: out, f"into {name}": inputs[0]})
            )
        unit(torch.zeros(1, 3, 32, 48), torch.zeros(1, 2, 32, 48))
        attention = AttentionBlock(unit.feature_count, UnitConfig(width=1))
    assert {row: tuple(shapes[layer].shape[1:]) for row, (layer, _, _) in TABLE_1.items()} == {
        row: (channels, 32 // stride, 48 // stride) for row, (_, stride, channels) in TABLE_1.items()
    }
    assert sum(len(level) for level in (*unit.image, *unit.sparse)) == 16
    assert [m.out_channels for m in attention.modules() if isinstance(m, torch.nn.Conv2d)] == [97, 97, 1]


def test_the_shipped_width_is_small_and_the_ablations_change_the_fusion():
    sizes = {
        fusion: sum(p.numel() for p in DeepLidar(UnitConfig(fusion=fusion)).parameters())
        for fusion in ("early", "sum", "concatenation")
    }
    assert sizes["early"] < sizes["sum"] < sizes["concatenation"]
    assert sizes["sum"] <= 3_500_000


@pytest.mark.parametrize(("count", "tolerance"), [(3000, 0.001), (100, 0.005)])
def test_the_fill_recovers_a_plane_and_its_normal(count, tolerance):
    filled = fill_depth(
        accumulate_moments(create_returns(PIXELS[:count], compute_plane_depth_m(PIXELS[:count])), IMAGE),
        create_batch_tensor(compute_lens(CAMERA)),
    )
    expected = np.log(compute_plane_depth_m(2 * CAMERA.resized(64, 32).pixels() + 0.5))
    assert abs(filled.estimates[0, 0].numpy() - expected).mean() < tolerance
    assert np.einsum("chw,c->hw", filled.features[0, -3:].numpy(), NORMAL).mean() > 0.99


@pytest.mark.parametrize("depth_m", [0.05, 7.0, 2000.0])
def test_one_return_in_a_corner_fills_the_whole_image(depth_m):
    filled = fill_depth(
        accumulate_moments(create_returns(np.zeros((1, 2)), [depth_m]), IMAGE),
        create_batch_tensor(compute_lens(CAMERA)),
    )
    np.testing.assert_allclose(filled.estimates.exp(), depth_m, rtol=0.02)


def test_the_fill_ignores_returns_of_zero_confidence():
    depth_m = np.full(3000, 5.0)
    depth_m[:300] = 40.0
    confidence = torch.ones(1, 1, 64, 128)
    confidence[0, 0][tuple(torch.from_numpy(part) for part in CAMERA.index(PIXELS[:300]))] = 0
    mixed, lens = (
        accumulate_moments(create_returns(PIXELS[:3000], depth_m), IMAGE),
        create_batch_tensor(compute_lens(CAMERA)),
    )
    assert fill_depth(mixed, lens).estimates.exp().max() > 20
    np.testing.assert_allclose(fill_depth(mixed, lens, confidence).estimates.exp(), 5.0, rtol=0.01)


@given(st.integers(0, 10**6))
def test_exact_normals_agree_with_the_depth_under_any_crop(seed):
    example = Example.from_depth(
        np.zeros((64, 128, 3), np.uint8), CAMERA, compute_plane_depth_m(CAMERA.pixels()), 100
    )
    rng = np.random.default_rng(seed)
    crop = replace(Crop.draw_random(rng), roll_rad=rng.uniform(-0.5, 0.5), stretch=rng.uniform(0.7, 1.4))
    result = crop_example(example.add_normals(np.broadcast_to(NORMAL, (64, 128, 3))), crop, 96, 64)
    result.lens[1] += rng.normal(0, 0.1, 2)
    truth, valid = create_batch_tensor(result.truth), torch.ones(1, len(result.truth), dtype=torch.bool)
    rays = result.truth[:, :2] * result.lens[0] + result.lens[1]
    cloud = np.column_stack([rays, np.ones(len(rays))]) * np.exp(result.truth[:, 2:3])
    expected = np.linalg.lstsq(cloud, -np.ones(len(cloud)), rcond=None)[0]

    for exact, max_error_deg in ((True, 0.1), (False, 2.0)):
        normals, is_reliable = compute_true_normals(
            truth[..., :3],
            valid,
            truth[..., 3:],
            torch.tensor([exact]),
            IMAGE[..., :96],
            create_batch_tensor(result.lens),
        )
        cosines = normals[is_reliable].numpy() @ expected / np.linalg.norm(expected)
        assert is_reliable.float().mean() > 0.8
        assert np.degrees(np.arccos(min(cosines.mean(), 1))) < max_error_deg


def scan_pole(right_m=0.0, beam_stride=1, ray_count=None):
    torch.manual_seed(0)
    lidar = LidarParameters(
        origin_m=torch.tensor([[[right_m, 0, 0]]]),
        is_spinning=torch.tensor([[ray_count is None]]),
        beam_stride=torch.tensor([[beam_stride]]),
        ray_count=torch.tensor([[ray_count or 0]]),
        top_rad=torch.tensor([[3.0]]),
    )
    truth = create_returns(PIXELS, compute_pole_depth_m(PIXELS))[..., :3]
    return simulate_scan(
        truth,
        torch.ones(1, len(PIXELS), dtype=torch.bool),
        IMAGE,
        create_batch_tensor(compute_lens(CAMERA)),
        lidar,
    )


@pytest.mark.parametrize("side", [-1, 1])
def test_occluded_returns_overlap_a_pole_on_the_side_of_the_lidar(side):
    result = scan_pole(right_m=0.3 * side)
    occluded = result.returns[result.is_occluded & (result.returns[..., 3] > 0)]
    offsets_px = ((occluded[:, 0] + 1) * 64 - 64.5) * side
    np.testing.assert_allclose(occluded[:, 2].exp(), 40, rtol=0.03)
    # The parallax is 100 px * 0.3 m * (1 / 4 m - 1 / 40 m) = 6.75 px, from the edge at 10.5.
    assert len(occluded) > 30
    assert abs(offsets_px.median() - (10.5 - 6.75 / 2)) < 2


def test_scans_are_thinned_and_budgets_kept():
    whole, thinned, aimed = (
        result.returns[..., 3].sum()
        for result in (scan_pole(), scan_pole(beam_stride=4), scan_pole(ray_count=7))
    )
    assert 0.08 < whole / len(PIXELS) < 0.2
    assert 3 < whole / thinned < 5.5
    assert aimed == 7 == scan_pole(ray_count=7).is_return.sum()


def test_l2_weights_far_errors_and_inverse_l1_weights_near_errors():
    truth, weights = torch.tensor([[2.0, 50.0]]).log(), torch.ones(1, 2)
    near, far = (
        {
            loss: compute_benchmark_metrics(truth + torch.tensor(log_errors), truth, weights, loss)
            for loss in ("l2", "inverse_l1")
        }
        for log_errors in ([np.log(1.1), 0], [0, np.log(1.1)])
    )
    assert far["l2"]["rmse"] == pytest.approx(5 / 2**0.5, rel=1e-4)
    assert near["l2"]["imae"] == pytest.approx(1000 * (1 / 2 - 1 / 2.2) / 2, rel=1e-4)
    assert far["l2"]["loss"] / near["l2"]["loss"] == pytest.approx(25, rel=1e-3)
    assert near["inverse_l1"]["loss"] / far["inverse_l1"]["loss"] == pytest.approx(25, rel=1e-3)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A network after a few steps on a bright pole before a dark wall, and its scores before and after."""
    depth_m = compute_pole_depth_m(CAMERA.pixels()) / 8
    example = Example.from_depth(np.dstack([100 / depth_m] * 3).astype(np.uint8), CAMERA, depth_m, 20)
    recipe = replace(RECIPES["indoor"], tile_count=32, aspects=(2.0,), splice_probability=0)
    source = BatchSource(frames=[example], recipe=recipe, batch_size=2)
    torch.manual_seed(0)
    network, directory = DeepLidar(), tmp_path_factory.mktemp("deeplidar")
    trainer = Trainer(
        networks=network,
        training_batches=source,
        validation_batches=replace(source, augment=False),
        checkpoint_directory=directory,
        device=torch.device("cpu"),
    )
    before = trainer.compute_scores(create_stages(network, recipe)[-1])
    return network.eval(), before, train_deeplidar(trainer, network, 40)["deeplidar_all"]


def test_training_lowers_the_error(trained):
    _, before, after = trained
    assert after["rmse"] < 0.9 * before["rmse"]
    assert after["loss"] < before["loss"]


def test_the_completer_matches_torch_at_any_size_and_count(trained):
    network = trained[0]
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    graph = OnnxNetwork(
        find_model_directory("driving") / "deeplidar.onnx", weights, CPU, 1, reduced_precision=False
    )
    model = SimpleNamespace(manifest=SimpleNamespace(tiles=32), get_network=lambda name: graph)
    image = np.random.default_rng(0).integers(256, size=(64, 128, 3), dtype=np.uint8)
    for count in (1, 2, 50, 5000):
        pixels, depth_m = PIXELS[:count], compute_plane_depth_m(PIXELS[:count])
        log_depth, maps = run_deeplidar(model, image, CAMERA, pixels, depth_m)
        with torch.no_grad():
            expected = network(
                create_batch_tensor(image.transpose(2, 0, 1)),
                create_returns(pixels, depth_m),
                create_batch_tensor(compute_lens(CAMERA)),
            )
        outputs = (log_depth, maps["normals"].transpose(2, 0, 1), maps["confidence"], maps["attention"])
        for actual, reference in zip(outputs, expected, strict=True):
            assert abs(actual - reference.numpy().squeeze()).mean() < 2e-3
        np.testing.assert_allclose(np.linalg.norm(maps["normals"], axis=2), 1, atol=1e-3)

    tall = Camera(100.0, 100.0, 20.0, 60.0, 48, 176)
    assert run_deeplidar(model, image, tall, PIXELS[:1] / 4, np.ones(1))[0].shape == (176, 48)
    with pytest.raises(ValueError, match="at least one return"):
        run_deeplidar(model, image, CAMERA, PIXELS[:0], np.ones(0))


def run_command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["adaptive-lidar", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synth") / "streets"
    with pytest.MonkeyPatch.context() as monkeypatch:
        assert not run_command(monkeypatch, "synth", directory, "--frames", 2)
    return directory


def test_synth_writes_scans_with_occluded_returns(streets, monkeypatch):
    frames, ratios = FrameDirectory(streets), []
    assert len(frames) == 2
    for frame in frames:
        raw_m = read_depth_m(streets / "velodyne_raw" / f"{frame.name}.png")
        both = (raw_m > 0) & (frame.depth_m > 0)
        ratios.append(raw_m[both] / frame.depth_m[both])
        normals = np.load(streets / "normals" / f"{frame.name}.npz")["normals"][both].astype(float)
        np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=2e-3)
    ratios = np.concatenate(ratios)
    assert len(ratios) > 10_000
    assert np.median(abs(ratios - 1)) < 0.005
    assert (ratios > 1.3).mean() > max(0.002, 2 * (ratios < 1 / 1.3).mean())
    assert "not overwritten" in run_command(monkeypatch, "synth", streets)
    assert "--origin-m" in run_command(monkeypatch, "synth", streets / "new", "--origin-m", 0, "nan", 0)


def test_ablate_resumes_and_rejects_other_settings(streets, tmp_path, monkeypatch, capsys):
    options = ("--steps", 1, "--batch", 2, "--tiles", 32, "--streets", 1, "--workers", 0, "--device", "cpu")
    ablate = ("ablate", streets, tmp_path / "runs", *options)
    assert not run_command(monkeypatch, *ablate, "--variants", "early_fusion", "--seeds", 1)
    first = tmp_path / "runs/runs/early_fusion/0.json"
    written = first.stat().st_mtime_ns
    assert not run_command(monkeypatch, *ablate, "--variants", "early_fusion", "--seeds", 2)
    assert first.stat().st_mtime_ns == written

    result = json.loads((tmp_path / "runs/results.json").read_text())["variants"]["early_fusion"]
    rmse = [run["stages"]["deeplidar_all"]["rmse"] for run in result["runs"].values()]
    assert (
        f"| early_fusion | 2 | {1000 * np.mean(rmse):.0f} ± {1000 * np.std(rmse, ddof=1):.0f} |"
        in capsys.readouterr().out
    )
    assert "use a new directory" in run_command(monkeypatch, *ablate, "--steps", 2)
    assert "any of full" in run_command(monkeypatch, *ablate, "--variants", "late")
    assert "not overwritten" in run_command(monkeypatch, "ablate", streets, streets, *options)
