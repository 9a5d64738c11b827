"""DeepLiDAR's deep completion unit (Table 1 of its supplement), and its attention block."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..networks.layers import autocast_bfloat16, create_conv, create_head

# Table 1's channels, from the finest resolution to the coarsest.
_STEM_CHANNELS, _IMAGE_CHANNELS, _UP_CHANNELS = 32, (64, 128, 256, 256, 512), (33, 65, 129, 257)
_CHANNEL_MULTIPLE = 16  # ONNX Runtime's fast convolutions work on this many channels at once


@dataclass(frozen=True, kw_only=True)
class UnitConfig:
    """A `width` of 1 is the paper's. Its ablations fuse the two inputs `early`, or by `concatenation`."""

    width: float = 1 / 6
    fusion: Literal["sum", "concatenation", "early"] = "sum"

    def scale_channels(self, channel_count: int) -> int:
        return (
            channel_count
            if self.width == 1
            else _CHANNEL_MULTIPLE * max(1, round(channel_count * self.width / _CHANNEL_MULTIPLE))
        )


class BasicBlock(nn.Module):
    """A ResNet block. It is initialized close to its shortcut, so that a deep stack converges quickly."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        last_norm = nn.BatchNorm2d(out_channels)
        nn.init.constant_(last_norm.weight, 0.2)
        self.body = nn.Sequential(
            create_conv(in_channels, out_channels, stride, norm=True),
            nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False),
            last_norm,
        )
        self.shortcut: nn.Module = nn.Identity()
        if (in_channels, stride) != (out_channels, 1):
            self.shortcut = nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
            )

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(self.body(maps) + self.shortcut(maps))


class UpProjection(nn.Module):
    """Nearest-neighbor upsampling to the next finer resolution, then a ResNet block."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.block = BasicBlock(in_channels, out_channels)

    def forward(self, maps: Tensor, finer: Tensor) -> Tensor:
        upsampled: Tensor = self.block(functional.interpolate(maps, size=finer.shape[-2:]))
        return upsampled


class CompletionUnit(nn.Module):
    """Two encoders and one decoder: image features are concatenated to it, and sparse features summed."""

    def __init__(self, image: int, sparse: int, out_channels: int, config: UnitConfig) -> None:
        super().__init__()
        self.fusion = config.fusion
        stem, skips, ups = (
            config.scale_channels(_STEM_CHANNELS),
            *([*map(config.scale_channels, row)] for row in (_IMAGE_CHANNELS, _UP_CHANNELS)),
        )
        sums = [skip + up for skip, up in zip(skips, [*ups, 0], strict=True)]
        joined = [2 * count for count in sums] if self.fusion == "concatenation" else sums

        def create_encoder(in_channels: int, widths: list[int], with_second_block: bool) -> nn.ModuleList:
            levels = [nn.Sequential(BasicBlock(in_channels, stem), BasicBlock(stem, widths[0]))]
            for previous, width in pairwise(widths):
                levels.append(
                    nn.Sequential(
                        BasicBlock(previous, width, 2),
                        *([BasicBlock(width, width)] if with_second_block else []),
                    )
                )
            return nn.ModuleList(levels)

        is_early = self.fusion == "early"
        self.image = create_encoder(image + sparse if is_early else image, skips, with_second_block=True)
        self.sparse = nn.ModuleList() if is_early else create_encoder(sparse, sums, with_second_block=False)
        self.up = nn.ModuleList(UpProjection(a, b) for a, b in zip(joined[1:], ups, strict=True))
        self.feature_count = joined[0]
        self.out = nn.Conv2d(self.feature_count, out_channels, 3, padding=1)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor, sparse: Tensor) -> tuple[Tensor, Tensor]:
        """Two (B, C, H, W) inputs -> the output and the last features, at that resolution."""
        with autocast_bfloat16(image):
            image_features = _run_encoder(
                self.image, torch.cat([image, sparse], 1) if self.fusion == "early" else image
            )
            sparse_features = _run_encoder(self.sparse, sparse)
            features = self._fuse_features(image_features.pop(), sparse_features)
            for up in reversed(self.up):
                skip = image_features.pop()
                features = self._fuse_features(torch.cat([skip, up(features, skip)], 1), sparse_features)
        features = features.float()
        return self.out(features), features

    def _fuse_features(self, features: Tensor, sparse_features: list[Tensor]) -> Tensor:
        if self.fusion == "early":
            return features
        return (
            features + sparse_features.pop()
            if self.fusion == "sum"
            else torch.cat([features, sparse_features.pop()], 1)
        )


class AttentionBlock(nn.Module):
    """One pathway's last features -> its score; a softmax over the pathways' scores blends them."""

    def __init__(self, in_channels: int, config: UnitConfig) -> None:
        super().__init__()
        width = config.scale_channels(_IMAGE_CHANNELS[0] + _UP_CHANNELS[0])
        self.body = nn.Sequential(
            create_conv(in_channels, width, norm=True), create_conv(width, width, norm=True)
        )
        self.out = create_head(width, 1)

    def forward(self, features: Tensor) -> Tensor:
        with autocast_bfloat16(features):
            hidden = self.body(features)
        score: Tensor = self.out(hidden.float())
        return score


def _run_encoder(levels: nn.ModuleList, maps: Tensor) -> list[Tensor]:
    features = [maps]
    for level in levels:
        features.append(level(features[-1]))
    return features[1:]
