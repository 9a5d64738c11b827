"""DeepLiDAR: a colour pathway with a confidence mask, a normal pathway, and attention between the two.

The units run at half the image's resolution, with each 2x2 pixels as channels of one cell.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..networks.layers import ConvexUpsampler, compute_ray_maps, resize_like
from .completion_unit import AttentionBlock, CompletionUnit, UnitConfig
from .fill import ESTIMATE_COUNT, FEATURE_COUNT, DenseFill, accumulate_moments, fill_depth, normalize_vectors

_MIN_CONFIDENCE = 0.01  # a return of zero confidence still counts where there is no other


class Pathway(nn.Module):
    """A unit that weighs the fill's estimates, corrects their blend, and doubles its resolution."""

    def __init__(self, guide: int, extra_channels: int, config: UnitConfig) -> None:
        super().__init__()
        self.unit = CompletionUnit(guide, FEATURE_COUNT, ESTIMATE_COUNT + extra_channels, config)
        self.sharpen = ConvexUpsampler(self.unit.feature_count)

    def forward(self, guide: Tensor, filled: DenseFill) -> tuple[Tensor, Tensor, Tensor]:
        """Return (B, 1, 2h, 2w) log-depth, and the unit's extra outputs and last features."""
        outputs, features = self.unit(guide, filled.features)
        weights = torch.cat([outputs[:, :1] + 2, outputs[:, 1:ESTIMATE_COUNT]], 1).softmax(
            1
        )  # at first, mostly the plane
        log_depth = self.sharpen(features, (weights * filled.estimates).sum(1, True))
        return log_depth, outputs[:, ESTIMATE_COUNT:], features


class DeepLidar(nn.Module):
    def __init__(self, config: UnitConfig | None = None) -> None:
        super().__init__()
        config = config or UnitConfig()
        self.normals = CompletionUnit(14, FEATURE_COUNT, 3, config)
        self.colour, self.normal = Pathway(14, 4, config), Pathway(9, 0, config)
        self.attention = nn.ModuleList(AttentionBlock(self.normals.feature_count, config) for _ in range(2))

    def forward(self, image: Tensor, returns: Tensor, lens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A (B, 3, H, W) image and (B, N, 4) returns (x, y, log-depth, weight) -> four (B, C, H, W) maps.

        They are log-depth, unit normals, the confidence in a return at each pixel, and the attention that
        the colour pathway gets.
        """
        maps = self.compute_maps(image, returns, lens)
        return (
            maps["blend"],
            normalize_vectors(resize_like(maps["normals"], image)),
            maps["confidence"],
            maps["attention"],
        )

    def compute_maps(
        self, image: Tensor, returns: Tensor, lens: Tensor, with_depth: bool = True
    ) -> dict[str, Tensor]:
        """Return the maps by name. Without `with_depth`, return only the half-resolution normals."""
        moments = accumulate_moments(returns, image)
        filled = fill_depth(moments, lens)
        ray_maps = compute_ray_maps(filled.estimates, lens)
        color_inputs = torch.cat([functional.pixel_unshuffle(image, 2) / 64 - 1.8, 3 * ray_maps], 1)
        normals = normalize_vectors(
            self.normals(color_inputs, filled.features)[0] + 0.5 * filled.features[:, -3:]
        )
        normals = normals if self.normals.training else normals.detach()
        if not with_depth:
            return {"normals": normals}

        color_depth, logits, color_features = self.colour(color_inputs, filled)
        mask = (logits + 3).sigmoid()
        confidence = functional.pixel_shuffle(mask, 2)
        weighted = fill_depth(moments, lens, confidence + _MIN_CONFIDENCE)
        normal_depth, _, normal_features = self.normal(torch.cat([normals, mask, 3 * ray_maps], 1), weighted)
        # A softmax of two scores is the sigmoid of their difference.
        logit = self.attention[0](color_features) - self.attention[1](normal_features)
        attention = resize_like(logit, image).sigmoid()
        return {
            "blend": normal_depth + attention * (color_depth - normal_depth),
            "color": color_depth,
            "normal": normal_depth,
            "normals": normals,
            "confidence": confidence,
            "attention": attention,
        }
