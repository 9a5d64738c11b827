"""Photometric augmentation, applied to a batch on its device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, kw_only=True)
class _JitterTuning:
    """Each value imitates a difference between cameras. Intensities are from 0 to 1."""

    log_saturation_stddev: float = 0.3
    grayscale_probability: float = 0.1
    log_gamma_stddev: float = 0.25
    log_exposure_stddev: float = 0.15
    log_white_balance_stddev: float = 0.05
    black_level_stddev: float = 0.02
    blur_stddev: float = 0.4  # weight of a 3x3 box blur; a negative weight sharpens
    noise_stddev: float = 0.012
    blind_probability: float = 0.01  # a covered or saturated sensor, which must give a wide stddev
    blind_contrast: float = 0.02  # fraction of the image that then remains


_TUNING = _JitterTuning()


def jitter_colors(image: Tensor) -> Tensor:
    """(B, 3, H, W) from 0 to 255 -> the same."""

    def draw_normal(stddev: float, channel_count: int = 1) -> Tensor:
        return stddev * torch.randn(len(image), channel_count, 1, 1, device=image.device)

    def draw_bernoulli(probability: float) -> Tensor:
        return (torch.rand(len(image), 1, 1, 1, device=image.device) < probability).float()

    gray = image.mean(1, keepdim=True)
    chroma = (image - gray) * draw_normal(_TUNING.log_saturation_stddev).exp()
    result = (gray + chroma * (1 - draw_bernoulli(_TUNING.grayscale_probability))).clamp(0, 255) / 255
    result = result ** draw_normal(_TUNING.log_gamma_stddev).exp()
    log_gain = draw_normal(_TUNING.log_exposure_stddev) + draw_normal(_TUNING.log_white_balance_stddev, 3)
    result = result * log_gain.exp() + draw_normal(_TUNING.black_level_stddev)
    blurred = functional.avg_pool2d(result, 3, 1, 1, count_include_pad=False)
    blur = (blurred - result) * draw_normal(_TUNING.blur_stddev)
    result = result + blur + torch.randn_like(result) * draw_normal(_TUNING.noise_stddev)
    is_blind = draw_bernoulli(_TUNING.blind_probability)
    black_or_white = draw_bernoulli(0.5) + _TUNING.blind_contrast * result
    return 255 * torch.lerp(result, black_or_white, is_blind).clamp(0, 1)
