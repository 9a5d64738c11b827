"""Deep Adaptive LiDAR's sampler: monocular depth -> a vector field -> moved rays."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import UNet, compute_gaussians, compute_position_maps, create_head


def integrate_field(field: Tensor, start: Tensor, spacing: Tensor) -> Tensor:
    """Equation 1: the (B, 2, h, w) field's Gaussian mean within one (B, 1, 2) spacing of (B, N, 2) rays."""
    x, y = compute_gaussians(field, start, 2 / 3 * spacing)
    cutoff = torch.tensor(-1.125).exp()  # the Gaussian's value 1.5 sigmas out
    x, y = (weights * (weights >= cutoff.minimum(weights.amax(2, keepdim=True))) for weights in (x, y))
    x, y = x / x.sum(2, keepdim=True), y / y.sum(2, keepdim=True)
    return ((y[:, None] @ field) * x[:, None]).sum(3).transpose(1, 2)


class FlowSampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet, self.out = UNet(4, (16, 32, 32, 48, 64)), create_head(16, 2)

    def forward(
        self, monocular: Tensor, allowed: Tensor, start: Tensor, spacing: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(B, 1, h, w) log-depth and field of view, and a start pattern -> the moved pattern and field."""
        mean_log_depth = (monocular * allowed).sum((2, 3), keepdim=True) / allowed.sum((2, 3), keepdim=True)
        positions = compute_position_maps(allowed).expand(allowed.shape[0], -1, -1, -1)
        inputs = [2 * (monocular - mean_log_depth) * allowed, allowed, positions]
        field = 0.2 * self.out(self.unet(functional.avg_pool2d(torch.cat(inputs, 1), 4)))
        return start + integrate_field(field, start, spacing), field
