"""DenseDepth (Alhashim and Wonka, 2018) on DenseNet-169, behind our encoder's interface."""

import math

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.models.densenet import DenseNet
from torch import Tensor, nn

from ...core.prior import GUIDE, LOCAL
from ...utils.exceptions import ModelError
from ..networks.backbone import standardize_image
from ..networks.encoder import INITIAL_LOG_AMPLITUDES, INITIAL_LOG_NOISE, INITIAL_RAY_SCALES
from ..networks.layers import compute_ray_maps, resize_like

REPOSITORY = "timm/densenet169.tv_in1k"
LAYER_COUNTS = (6, 12, 32, 32)  # of DenseNet-169's blocks
MAX_INVERSE_DEPTH = 100  # the network predicts max_depth_m / depth, from 1 to this
_SKIP_LAYERS = ("norm0", "pool0", "transition1", "transition2")
_NO_SKY_LOGIT = -10


class DenseDepth(nn.Module):
    top: Tensor  # y/z of the highest truth in the training frames

    def __init__(self, max_depth_m: float) -> None:
        super().__init__()
        densenet = DenseNet(block_config=LAYER_COUNTS)
        self.features, width = densenet.features, densenet.num_features
        self.features.norm5 = nn.BatchNorm2d(width)  # without timm's final ReLU
        skip_convolutions = ("conv0", "conv0", "transition1.conv", "transition2.conv")
        self.enter, self.up = nn.Conv2d(width, width, 1), nn.ModuleList()
        for name in reversed(skip_convolutions):
            first = nn.Conv2d(width + len(self.features.get_parameter(f"{name}.weight")), width // 2, 3, 1, 1)
            width //= 2
            self.up.append(nn.Sequential(first, nn.Conv2d(width, width, 3, 1, 1), nn.LeakyReLU(0.2)))
        self.out, self.max_depth_m = nn.Conv2d(width, 1, 3, 1, 1), max_depth_m
        self.register_buffer("top", torch.tensor([-10.0]))

    def load_imagenet_weights(self) -> None:
        """Load the safetensors file alone. timm's own loader would fall back to a pickle."""
        try:
            weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
        except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's
            raise ModelError(
                f"{REPOSITORY} could not be downloaded ({type(error).__name__}): connect once"
            ) from error
        self.features.load_state_dict(
            {name: weights[f"features.{name}"] for name in self.features.state_dict()}
        )

    def predict_inverse_depth(self, image: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 1, H / 2, W / 2) of `max_depth_m` / depth."""
        features, skips = standardize_image(image), []
        for name, layer in self.features.named_children():
            features = layer(features)
            if name in _SKIP_LAYERS:
                skips.append(features)
        features = self.enter(features)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            features = up(torch.cat([resize_like(features, skip), skip], 1))
        inverse_depth: Tensor = self.out(features)
        return inverse_depth

    def forward(self, image: Tensor, patches: Tensor, lens: Tensor) -> Tensor:
        """Return the prior's maps. Only depth is learned: fixed kernels provide the stddev."""
        mean = (
            math.log(self.max_depth_m) - self.predict_inverse_depth(image).clamp(1, MAX_INVERSE_DEPTH).log()
        )
        rays, zero = compute_ray_maps(mean, lens), torch.zeros_like(mean)
        unseen_logit = (100 * (self.top - rays[:, 1:])).clamp(-4, 4)
        maps = [mean, zero + INITIAL_LOG_NOISE, zero + _NO_SKY_LOGIT, unseen_logit]
        for log_amplitude, scale in zip(INITIAL_LOG_AMPLITUDES, INITIAL_RAY_SCALES, strict=True):
            maps += [zero + log_amplitude, scale * rays, scale / 2 * mean]
            maps += [zero] * (LOCAL.stop - LOCAL.start - 4)
        return torch.cat([*maps, *[zero] * (GUIDE.stop - GUIDE.start)], 1)
