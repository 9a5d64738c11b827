"""Reference networks for `benchmark`, exported with untrained weights: valid only for timing."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from tqdm import tqdm

from ..model import backbone
from .deeplidar.completion_unit import UnitConfig
from .deeplidar.network import DeepLidar
from .export import create_example_inputs, write_graph
from .networks.backbone import Backbone, standardize_image
from .networks.layers import resize_like, upsample_maps
from .paper_recipe.networks import PaperNetworks

_WIDTH, _REASSEMBLE_WIDTHS = 64, (48, 96, 192, 384)  # of Depth Anything V2 Small's head


class _ResidualUnit(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            *(layer for _ in range(2) for layer in (nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, 1, 1)))
        )

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + super().forward(features)  # type: ignore[no-untyped-call]
        return result


class DepthAnything(nn.Module):
    """The shape of Depth Anything V2 Small (Yang et al., 2024): DINOv2-S and a DPT head."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(backbone.load_backbone())
        a, b, _, d = _REASSEMBLE_WIDTHS
        scaling = (
            nn.ConvTranspose2d(a, a, 4, 4),
            nn.ConvTranspose2d(b, b, 2, 2),
            nn.Identity(),
            nn.Conv2d(d, d, 3, 2, 1),
        )
        self.reassemble = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(backbone.EMBEDDING_SIZE, width, 1),
                scale,
                nn.Conv2d(width, _WIDTH, 3, 1, 1, bias=False),
            )
            for width, scale in zip(_REASSEMBLE_WIDTHS, scaling, strict=True)
        )
        self.skip = nn.ModuleList(_ResidualUnit() for _ in range(3))
        self.refine = nn.ModuleList(_ResidualUnit() for _ in range(4))
        self.project = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 1) for _ in range(4))
        self.narrow = nn.Conv2d(_WIDTH, 32, 3, 1, 1)
        self.out = nn.Sequential(nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 1, 1), nn.ReLU())

    def forward(self, image: Tensor) -> Tensor:
        outputs = self.backbone(standardize_image(image)).chunk(4, 1)
        levels = [layer(output) for layer, output in zip(self.reassemble, outputs, strict=True)]
        features = levels[3]
        for level in (3, 2, 1):
            finer = levels[level - 1]
            features = self.project[level](resize_like(self.refine[level](features), finer)) + self.skip[
                level - 1
            ](finer)
        features = self.project[0](upsample_maps(self.refine[0](features)))
        result: Tensor = self.out(resize_like(self.narrow(features), image))
        return result


def write_references(directory: Path) -> None:
    """Write a directory per reference, with each graph's weights and inputs of a KITTI frame's size."""
    for name, graph_name, network, inputs in tqdm(
        [*_iter_references()], "exporting the references", disable=None, leave=False
    ):
        (directory / name).mkdir(exist_ok=True)
        graph_path = directory / name / f"{graph_name}.onnx"
        names = write_graph(network.eval(), inputs, graph_path, dynamic=False)
        weights = {key: value.contiguous() for key, value in network.state_dict().items()}
        save_file(weights, graph_path.with_suffix(".weights"))
        save_file(
            {key: value[0] for key, value in zip(names, inputs, strict=True)},
            graph_path.with_suffix(".inputs"),
        )


def _iter_references() -> Iterator[tuple[str, str, nn.Module, tuple[Tensor, ...]]]:
    yield "Depth Anything V2 Small, 154x518", "all", DepthAnything(), (255 * torch.rand(1, 3, 154, 518),)
    for graph_name, network in PaperNetworks(80.0, is_outdoors=True).named_children():
        yield (
            "Deep Adaptive LiDAR as published, 352x1216",
            graph_name,
            network,
            create_example_inputs(176, 608, 156)[graph_name],
        )
    # Its units work at half the image's size, so that twice the size gives them the paper's 256x1216.
    full = DeepLidar(UnitConfig(width=1.0))
    yield "DeepLiDAR at full width, 256x1216", "all", full, create_example_inputs(256, 1216, 156)["deeplidar"]
