"""Deep Adaptive LiDAR's completion: a U-Net fitted to the bilateral solver, then the fusion network."""

import torch
from torch import Tensor, nn

from ...core.prior import GUIDE, MEAN
from .backbone import standardize_image
from .layers import ConvexUpsampler, UNet, compute_gaussians, create_head, sample_maps

_BLUR_WIDTHS = (1.5, 0.6, 0.25, 0.1)  # widths in units of the returns' mean spacing


def splat_returns(returns: Tensor, values: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Blur (B, N) `values` onto the grid of `maps` at four widths. Return their means and their support.

    Convolutions learn slowly from isolated pixels. This also gives each return's position a gradient.
    """
    weight = returns[..., 3:]
    count = weight.sum(1, keepdim=True).clamp(min=1)
    cell_size = torch.stack([2 / maps.new_ones(maps.shape[3 - axis]).sum() for axis in (0, 1)])
    spacing = (4 / cell_size[0] / cell_size[1] / count).sqrt()
    means, supports = [((weight * values[..., None]).sum(1, keepdim=True) / count)[:, None]], []
    for blur_width in _BLUR_WIDTHS:
        x, y = compute_gaussians(maps, returns[..., :2], (blur_width * spacing).clamp(min=0.6) * cell_size)
        y = (y * weight).transpose(1, 2)
        support, total = (y @ x)[:, None], ((y * values[:, None]) @ x)[:, None]
        means.append((total + 0.02 * means[-1]) / (support + 0.02))
        supports.append(support / (support + 0.5))
    return torch.cat(means[1:], 1), torch.cat(supports, 1)


class BilateralProxy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet, self.out = UNet(3 + 2 * len(_BLUR_WIDTHS), (16, 32, 32, 48, 64)), create_head(16, 1)

    def forward(self, image: Tensor, returns: Tensor) -> Tensor:
        """A (B, 3, h, w) image and (B, N, 4) returns (x, y, log-depth, weight) -> (B, 1, h, w) log-depth."""
        means, supports = splat_returns(returns, returns[..., 2], image)
        offset = means.mean((1, 2, 3), keepdim=True)
        features = self.unet(torch.cat([standardize_image(image), 2 * (means - offset), supports], 1))
        log_depth: Tensor = means[:, 2:3] + 0.2 * self.out(features)
        return log_depth


class FusionNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bilateral = BilateralProxy()
        self.unet = UNet(2 + 2 * len(_BLUR_WIDTHS) + GUIDE.stop - GUIDE.start, (32, 32, 48, 64, 96))
        self.sharpen = ConvexUpsampler(32)

    def forward(self, maps: Tensor, image: Tensor, returns: Tensor) -> Tensor:
        """The prior's maps, and the image and returns as the proxy takes them -> (B, 1, 2h, 2w) log-depth."""
        monocular = maps[:, MEAN, None]
        log_ratios = returns[..., 2] - sample_maps(monocular, returns[..., :2])[..., 0]
        means, supports = splat_returns(returns, log_ratios, monocular)
        offset = means[:, :1].mean((2, 3), keepdim=True)
        inpainted = self.bilateral(image, returns) - monocular - offset
        inputs = [monocular - 2, inpainted, 5 * (means - offset), supports, maps[:, GUIDE]]
        log_depth: Tensor = self.sharpen(
            self.unet(torch.cat(inputs, 1)), monocular + means[:, 1:3].mean(1, True)
        )
        return log_depth
