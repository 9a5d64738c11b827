"""The monocular network: backbone and decoder, from an image to the prior's maps."""

import math

import torch
from torch import Tensor, nn

from ...core.prior import CHANNELS, GUIDE, LOCAL, MEAN, NOISE, WIDE
from ...model.backbone import EMBEDDING_SIZE
from ...utils.arrays import FloatArray
from .backbone import OUTPUT_COUNT, Backbone, standardize_image
from .layers import autocast_bfloat16, compute_ray_maps, create_conv, resize_like, upsample_maps

# Initial values. Each pair is for the wide kernel, then the local one.
INITIAL_LOG_NOISE = -3.5  # 3% of depth
INITIAL_LOG_AMPLITUDES = (-2.3, -2.8)  # 10% and 6% of depth
INITIAL_RAY_SCALES = (1.2, 6.0)  # inverse length scales, per unit of x/z and y/z
_INITIAL_DEPTH_SCALES = (0.7, 3.0)  # the same, per unit of log-depth

_NORM_MOMENTUM = 0.02  # averages about 50 batches, as each has few frames and one aspect ratio

# Output limits, which keep the Gaussian process well conditioned.
_MIN_NOISE = 0.003
_LOG_DEPTH_RANGE = (-2.5, 5.5)  # 8 cm to 245 m
_LOG_AMPLITUDE_RANGE = (-6.0, 0.5)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(create_conv(width, width, norm=True), create_conv(width, width, norm=True))

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.body(features)
        return result


class Encoder(nn.Module):
    def __init__(
        self, backbone: dict[str, FloatArray], typical_depth_m: float, drop_rate: float, block_count: int
    ) -> None:
        super().__init__()
        self.backbone = Backbone(backbone, drop_rate, block_count)
        self.stem = nn.ModuleList(
            [
                nn.Sequential(create_conv(3, 16, 2, norm=True), create_conv(16, 32, norm=True)),
                nn.Sequential(create_conv(32, 48, 2, norm=True), create_conv(48, 48, norm=True)),
                create_conv(48, 96, 2, norm=True),
            ]
        )
        self.project = nn.Sequential(
            nn.Dropout2d(drop_rate), nn.Conv2d(OUTPUT_COUNT * EMBEDDING_SIZE, 192, 1)
        )
        self.place = nn.Sequential(create_conv(5, 64, kernel_size=1), nn.Conv2d(64, 192, 1))
        self.context = nn.Sequential(create_conv(192, 128, norm=True), ResidualBlock(128))
        self.narrow = nn.ModuleList([nn.Conv2d(48, 32, 1), nn.Conv2d(96, 48, 1), nn.Conv2d(128, 96, 1)])
        self.up = nn.ModuleList([create_conv(32, 32, norm=True), ResidualBlock(48), ResidualBlock(96)])
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = _NORM_MOMENTUM
        self.coarse, self.fine = nn.Conv2d(48, CHANNELS, 1), nn.Conv2d(32, CHANNELS, 1)
        for parameter in (*self.coarse.parameters(), *self.fine.parameters()):
            parameter.data *= 0.1
        bias = torch.zeros(CHANNELS)
        bias[[MEAN, NOISE, WIDE.start, LOCAL.start]] = torch.tensor(
            [math.log(typical_depth_m), INITIAL_LOG_NOISE, *INITIAL_LOG_AMPLITUDES]
        )
        self.start = nn.Parameter(bias[:, None, None])
        # Each kernel's first three dimensions start as the ray's x/z and y/z, and the log-depth.
        scales = torch.tensor([INITIAL_RAY_SCALES, INITIAL_RAY_SCALES, _INITIAL_DEPTH_SCALES]).T.contiguous()
        self.log_reach = nn.Parameter(scales.log()[..., None, None])

    def forward(self, image: Tensor, patches: Tensor, lens: Tensor) -> Tensor:
        """One image at two sizes, 16 pixels a tile and 14 a token -> (B, CHANNELS, H / 2, W / 2)."""
        return self.decode_features(image, self.extract_features(patches), lens)

    def extract_features(self, patches: Tensor) -> Tensor:
        with autocast_bfloat16(patches):
            features: Tensor = self.backbone(standardize_image(patches))
        return features

    def decode_features(self, image: Tensor, features: Tensor, lens: Tensor) -> Tensor:
        with autocast_bfloat16(image):
            skips = [standardize_image(image)]
            for layer in self.stem:
                skips.append(layer(skips[-1]))
            tokens = self.project(features)
            rays = compute_ray_maps(tokens, lens)
            log_fov = lens[:, 0, :, None, None].log().expand_as(rays)
            geometry = torch.cat([rays, log_fov, torch.tanh(8 * rays[:, 1:])], 1)
            levels = [self.context(tokens + self.place(geometry))]
            for narrow, up, skip in reversed(list(zip(self.narrow, self.up, skips[1:], strict=True))):
                coarser = narrow(levels[-1])
                is_token_grid = len(levels) == 1
                levels.append(
                    up(skip + (resize_like(coarser, skip) if is_token_grid else upsample_maps(coarser)))
                )
        coarse, fine = levels[-2].float(), levels[-1].float()
        raw = self.fine(fine) + upsample_maps(self.coarse(coarse)) + self.start

        learned_size = WIDE.stop - WIDE.start - 4
        mean, noise, logits, *kernels, guide = raw.split(
            [1, 1, 2, *[1, 3, learned_size] * 2, GUIDE.stop - GUIDE.start], 1
        )
        mean = mean.clamp(*_LOG_DEPTH_RANGE)
        maps = [mean, (noise.clamp(max=0).exp() + _MIN_NOISE).log(), logits]
        coordinates = torch.cat([compute_ray_maps(raw, lens), mean.detach()], 1)
        for (amplitude, offset, learned), log_scale in zip(
            (kernels[:3], kernels[3:]), self.log_reach, strict=True
        ):
            maps += [amplitude.clamp(*_LOG_AMPLITUDE_RANGE), offset + coordinates * log_scale.exp(), learned]
        return torch.cat([*maps, guide], 1)
