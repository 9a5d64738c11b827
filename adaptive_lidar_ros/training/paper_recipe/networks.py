"""The published sampler, bilateral proxy and fusion networks. Sizes follow the authors' code."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.prior import MEAN
from ..networks.flow import integrate_field
from ..networks.layers import compute_pixel_indices, create_conv, resize_like, upsample_maps
from .densedepth import DenseDepth

_RESNET_BLOCK_COUNTS = (3, 4, 6, 3)


class PlainUNet(nn.Module):
    """Four levels of convolution, batch normalization and ReLU. Each decoder level also takes the input."""

    def __init__(self, in_channels: int, out_channels: int, width: int) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        self.enter, self.out = (
            create_conv(in_channels, width, norm=True),
            nn.Conv2d(width, out_channels, 3, 1, 1),
        )
        self.down = nn.ModuleList(create_conv(a, b, 2, norm=True) for a, b in pairwise(widths))
        self.up = nn.ModuleList(create_conv(a + b + in_channels, a, norm=True) for a, b in pairwise(widths))

    def forward(self, maps: Tensor) -> Tensor:
        skips = [self.enter(maps)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        for up, skip in reversed(list(zip(self.up, skips, strict=True))):
            features = up(torch.cat([resize_like(features, skip), skip, resize_like(maps, skip)], 1))
        result: Tensor = self.out(features)
        return result


class ResNetBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.body = nn.Sequential(
            create_conv(in_channels, out_channels, stride, norm=True),
            create_conv(out_channels, out_channels, norm=True)[:2],
        )
        self.skip = (
            create_conv(in_channels, out_channels, stride, 1, norm=True)[:2] if stride > 1 else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(self.body(features) + self.skip(features))


class ResNetFusion(nn.Module):
    """The network of Ma, Cavalheiro and Karaman (2019): ResNet-34 from full resolution, and a decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(2, 64, 3, 1, 1, groups=2), nn.BatchNorm2d(64), nn.ReLU())
        self.down = nn.ModuleList(
            nn.Sequential(ResNetBlock(a, b), *(ResNetBlock(b, b) for _ in range(count - 1)))
            for (a, b), count in zip(pairwise((64, 64, 128, 256, 512)), _RESNET_BLOCK_COUNTS, strict=True)
        )
        self.bottom, self.out = create_conv(512, 512, 2, norm=True), nn.Conv2d(128, 1, 1)
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(a, b, 3, stride, 1, stride - 1), nn.BatchNorm2d(b), nn.ReLU())
            for a, b, stride in ((512, 256, 2), (768, 128, 2), (384, 64, 2), (192, 64, 2), (128, 64, 1))
        )

    def forward(self, maps: Tensor) -> Tensor:
        skips = [self.enter(maps)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = self.bottom(skips[-1])
        for up, skip in zip(self.up, reversed(skips), strict=True):
            features = torch.cat([up(features), skip], 1)
        result: Tensor = self.out(features)
        return result


class PaperSampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet = PlainUNet(1, 2, 2)
        for parameter in self.unet.out.parameters():  # so rays start on their grid
            nn.init.zeros_(parameter)

    def forward(
        self, monocular: Tensor, allowed: Tensor, start: Tensor, spacing: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `FlowSampler`, but its only input is monocular depth, at the image's resolution."""
        field = self.unet(upsample_maps(monocular).exp())
        return start + integrate_field(field, start, spacing), field


class PaperFusion(nn.Module):
    def __init__(self, max_depth_m: float, use_resnet: bool) -> None:
        super().__init__()
        self.bilateral, self.max_depth_m = PlainUNet(4, 1, 16), max_depth_m
        self.fuse = ResNetFusion() if use_resnet else PlainUNet(2, 1, 4)

    def inpaint_returns(self, image: Tensor, returns: Tensor) -> Tensor:
        """A (B, 3, h, w) image and (B, N, 4) returns -> (B, 1, 2h, 2w) depth, divided by `max_depth_m`."""
        image = upsample_maps(image) / 255
        indices = compute_pixel_indices(returns[..., :2], *image.shape[2:])
        fractions = returns[..., 2].exp() * returns[..., 3] / self.max_depth_m
        sparse = torch.zeros_like(image[:, 0]).flatten(1).scatter_reduce(1, indices, fractions, "amax")
        result: Tensor = self.bilateral(torch.cat([image, sparse.view_as(image[:, :1])], 1))
        return result

    def predict_depth_m(self, maps: Tensor, image: Tensor, returns: Tensor) -> Tensor:
        monocular = upsample_maps(maps[:, MEAN, None]).exp() / self.max_depth_m
        result: Tensor = self.max_depth_m * self.fuse(
            torch.cat([monocular, self.inpaint_returns(image, returns)], 1)
        )
        return result

    def forward(self, maps: Tensor, image: Tensor, returns: Tensor) -> Tensor:
        """As `FusionNetwork`."""
        return self.predict_depth_m(maps, image, returns).clamp(min=self.max_depth_m / 100).log()


class PaperNetworks(nn.Module):
    def __init__(self, max_depth_m: float, is_outdoors: bool) -> None:
        super().__init__()
        self.encoder = DenseDepth(max_depth_m)
        self.fusion = PaperFusion(max_depth_m, use_resnet=is_outdoors)
        self.flow = PaperSampler()
