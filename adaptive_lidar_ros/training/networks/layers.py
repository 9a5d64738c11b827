"""Layers that the networks share. Positions are normalized to [-1, 1]; depths are logarithms."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_bfloat16_enabled = ContextVar("bfloat16_enabled", default=False)


def create_conv(
    in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3, norm: bool = False
) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=not norm)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels) if norm else nn.Identity(), nn.ReLU())


def create_head(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Create a zero-initialized output convolution."""
    layer = nn.Conv2d(in_channels, out_channels, 1)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def resize_like(maps: Tensor, reference: Tensor) -> Tensor:
    """Resize `maps` bilinearly to the resolution of `reference`."""
    return functional.interpolate(maps, size=reference.shape[-2:], mode="bilinear")


def upsample_maps(maps: Tensor) -> Tensor:
    """Double the resolution bilinearly. With a constant factor, ONNX Runtime uses its vectorized kernel."""
    return functional.interpolate(maps, scale_factor=2, mode="bilinear")


def sample_maps(maps: Tensor, positions: Tensor, mode: str = "bilinear") -> Tensor:
    """Equation 2: (B, C, H, W) maps at (B, N, 2) positions -> (B, N, C)."""
    values = functional.grid_sample(maps, positions[:, None], mode, "border", align_corners=False)
    return values[:, :, 0].transpose(1, 2)


def compute_cell_centers(count: int, device: torch.device) -> Tensor:
    """Return the (`count`,) positions of the cells along one axis."""
    return (torch.arange(count, device=device) + 0.5) * 2 / count - 1


def compute_position_maps(maps: Tensor) -> Tensor:
    """Return the (1, 2, H, W) position of each cell of `maps`."""
    x, y = compute_cell_centers(maps.shape[3], maps.device), compute_cell_centers(maps.shape[2], maps.device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def convert_positions_to_rays(positions: Tensor, lens: Tensor) -> Tensor:
    """(B, 2, H, W) positions -> their rays' x/z and y/z, for a (B, 2, 2) lens."""
    return positions * lens[:, 0, :, None, None] + lens[:, 1, :, None, None]


def compute_ray_maps(maps: Tensor, lens: Tensor) -> Tensor:
    """Return the (B, 2, H, W) x/z and y/z of each cell's ray."""
    return convert_positions_to_rays(compute_position_maps(maps), lens)


def compute_pixel_indices(positions: Tensor, height: int, width: int) -> Tensor:
    """(B, N, 2) positions -> (B, N) indices into a flattened image."""
    x, y = ((positions.clamp(-1.0, 0.9999) + 1) / 2).unbind(2)
    return (y * height).long() * width + (x * width).long()


def compute_gaussians(maps: Tensor, positions: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, N, W) and (B, N, H) factors of Gaussians on the grid of `maps`. `sigma` is (B, 1, 2)."""
    x, y = (
        (compute_cell_centers(maps.shape[3 - axis], maps.device) - positions[..., axis, None])
        / sigma[..., axis, None]
        for axis in (0, 1)
    )
    # The floor keeps products of the two out of the slow subnormal range.
    return torch.exp(-(x * x / 2).clamp(max=30)), torch.exp(-(y * y / 2).clamp(max=30))


def autocast_bfloat16(tensor: Tensor) -> torch.autocast:
    """Mark layers that may run in bfloat16. The geometry around them needs float32."""
    return torch.autocast(tensor.device.type, torch.bfloat16, enabled=_bfloat16_enabled.get())


@contextmanager
def enable_mixed_precision(device: torch.device) -> Iterator[None]:
    """Let the marked layers run in bfloat16, where the device has instructions for it."""
    token = _bfloat16_enabled.set(
        device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )
    try:
        yield
    finally:
        _bfloat16_enabled.reset(token)


class UNet(nn.Module):
    """Halves the resolution for each width after the first, and returns features of the first width."""

    def __init__(self, in_channels: int, widths: Sequence[int], stride: int = 1) -> None:
        super().__init__()
        self.enter = create_conv(in_channels, widths[0], stride)
        self.down = nn.ModuleList(
            nn.Sequential(create_conv(a, b, 2), create_conv(b, b)) for a, b in pairwise(widths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(create_conv(width, width) for width in widths[:-1])

    def forward(self, maps: Tensor) -> Tensor:
        with autocast_bfloat16(maps):
            skips = [self.enter(maps)]
            for down in self.down:
                skips.append(down(skips[-1]))
            features: Tensor = skips.pop()
            for narrow, up, skip in reversed(list(zip(self.narrow, self.up, skips, strict=True))):
                features = up(skip + resize_like(narrow(features), skip))
        return features.float()


class ConvexUpsampler(nn.Module):
    """Corrects a log-depth map and doubles its resolution; each pixel is a blend of 3x3 cells."""

    bilinear: Tensor

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.correction, self.choice, self.detail = (
            create_head(in_channels, 1),
            create_head(in_channels, 36),
            create_head(in_channels, 4),
        )
        weights_1d = torch.tensor([[0.25, 0.75, 0.01], [0.01, 0.75, 0.25]])
        self.register_buffer(
            "bilinear", torch.einsum("ay,bx->yxab", weights_1d, weights_1d).log().reshape(1, 36, 1, 1)
        )

    def forward(self, features: Tensor, log_depth: Tensor) -> Tensor:
        corrected = log_depth + 0.1 * self.correction(features)
        padded = functional.pad(corrected, (1, 1, 1, 1), mode="replicate")
        height, width = log_depth.shape[-2:]
        neighbors = torch.stack(
            [padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)], 1
        )
        weights = (self.choice(features) + self.bilinear).clamp(-20, 20).exp().unflatten(1, (9, 4))
        blend = (weights * neighbors).sum(1) / weights.sum(1)
        return functional.pixel_shuffle(blend + 0.02 * self.detail(features), 2)
