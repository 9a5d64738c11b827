"""The network after the Gaussian process: a near and a far depth for each pixel, and their probability."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.prior import GUIDE, LOCAL, MEAN, NOISE
from ...model.inputs import ATTENDED_RETURN_COUNT
from .attention import ReturnAttention
from .layers import (
    UNet,
    compute_pixel_indices,
    create_conv,
    create_head,
    resize_like,
    sample_maps,
    upsample_maps,
)

_INPUT_COUNT, _WIDTH = 16 + GUIDE.stop - GUIDE.start, 16
_WINDOW = 5  # cells a side, from which the two surfaces are drawn
_SHARPNESS = 4  # multiplies the logit of the output, so that few pixels lie between the two surfaces


class DepthMixture(NamedTuple):
    """Maps, or their values at points. Depths and scales are logarithms."""

    near: Tensor
    far: Tensor
    near_scale: Tensor
    far_scale: Tensor
    near_logit: Tensor
    log_stddev: Tensor  # of `select_log_depth`

    def select_log_depth(self) -> Tensor:
        return torch.lerp(self.far, self.near, (_SHARPNESS * self.near_logit).sigmoid())


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.context, self.attention = UNet(_INPUT_COUNT, (32, 48, 64), stride=2), ReturnAttention(32)
        self.narrow, self.skip = nn.Conv2d(32, _WIDTH, 1), nn.Conv2d(_INPUT_COUNT, _WIDTH, 3, padding=1)
        self.mix, self.head = create_conv(_WIDTH, _WIDTH), create_head(_WIDTH, 11)

    def forward(
        self, maps: Tensor, shift: Tensor, variance: Tensor, returns: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return log-depth and the log of its stddev, each (B, 1, 2h, 2w)."""
        mixture = DepthMixture(*self.compute_mixture_maps(maps, shift, variance, returns).chunk(6, 1))
        return mixture.select_log_depth(), mixture.log_stddev

    def compute_mixture_maps(self, maps: Tensor, shift: Tensor, variance: Tensor, returns: Tensor) -> Tensor:
        """Return the fields of `DepthMixture` as (B, 6, 2h, 2w).

        `shift` (B, 1, h, w) and `variance` (any resolution) are the posterior's. `returns` (B, N, 4) holds
        x, y, log-depth and a weight of 0 or 1, and may have more rows than the posterior used.
        """
        mean = maps[:, MEAN, None] + shift
        log_stddev = 0.5 * (resize_like(variance, mean) + (2 * maps[:, NOISE, None]).exp()).log()
        extremes = functional.max_pool2d(torch.cat([-mean, mean], 1).detach(), _WINDOW, 1, _WINDOW // 2)
        nearest, farthest = -extremes[:, :1], extremes[:, 1:]
        near_gap, far_gap = torch.tanh(4 * (mean - nearest)), torch.tanh(4 * (farthest - mean))
        mean_shift = shift.mean((2, 3), keepdim=True)
        signals = [mean - mean_shift - 2, 4 * (shift - mean_shift), near_gap, far_gap, log_stddev + 3]
        evidence = [maps[:, NOISE, None] + 4, *_compute_evidence(returns, mean), maps[:, GUIDE]]
        inputs = torch.cat([*signals, *evidence], 1)
        surface = torch.cat([mean, maps[:, LOCAL.start + 1 : LOCAL.stop]], 1)
        context = self.attention(self.context(inputs), surface, returns[:, :ATTENDED_RETURN_COUNT])
        features = self.skip(inputs) + upsample_maps(self.narrow(context))
        logits, near_step, far_step, offsets, scales, spread = self.head(self.mix(features.relu())).split(
            [4, 1, 1, 2, 2, 1], 1
        )
        near = torch.lerp(mean, nearest, (2 * near_step - 1).sigmoid())
        far = torch.lerp(mean, farthest, (2 * far_step - 1).sigmoid())
        output_stddev = (log_stddev.detach() + spread).clamp(-6, 1)
        cells = [
            torch.cat([near, far], 1) + 0.1 * offsets,
            log_stddev + scales,
            far_gap - near_gap,
            output_stddev,
        ]
        pixels = upsample_maps(torch.cat(cells, 1))
        near_logit = pixels[:, 4:5] + 3 * functional.pixel_shuffle(logits, 2)
        return torch.cat([pixels[:, :4], near_logit, pixels[:, 5:]], 1)


def _compute_evidence(returns: Tensor, mean: Tensor) -> list[Tensor]:
    """Return 10 maps: each quarter cell's residual and mask, and the mean residual nearby at two scales."""
    height, width = mean.shape[2:]
    residuals = (returns[..., 2] - sample_maps(mean, returns[..., :2])[..., 0]).clamp(-1, 1)
    values = torch.stack([residuals * returns[..., 3], returns[..., 3]], 1)
    pixels = compute_pixel_indices(returns[..., :2], 2 * height, 2 * width)
    rows = pixels // (2 * width)
    columns = pixels - rows * 2 * width
    indices = ((rows % 2 * 2 + columns % 2) * height + rows // 2) * width + columns // 2
    sums = mean.new_zeros(mean.shape[0], 2, 4 * height * width)
    sums = sums.scatter_add(2, indices[:, None].expand(-1, 2, -1), values)
    quarters = (sums / sums[:, 1:].clamp(min=1)).reshape(mean.shape[0], 8, height, width)
    pooled = functional.conv2d(quarters, mean.new_ones(2, 4, 3, 3), padding=1, groups=2)
    local_residual = pooled[:, :1] / (pooled[:, 1:] + 0.1)
    return [5 * quarters[:, :4], quarters[:, 4:], 5 * local_residual, torch.tanh(30 * local_residual)]
