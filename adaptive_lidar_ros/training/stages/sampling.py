"""Ray counts, returns and scan patterns, as the stages draw them."""

import math

import numpy as np
import torch
from torch import Tensor

from ...geometry.camera import Camera
from ...model.inputs import normalize_pixels
from ...planning.grid import sample_grid
from ...planning.poisson import sample_poisson

_INVALID_LOGIT = -100


def draw_log_uniform(low: int, high: int) -> int:
    return round(low * math.exp(torch.rand(()).item() * math.log(high / low)))


def select_top_points(truth: Tensor, valid: Tensor, keys: Tensor, count: int) -> Tensor:
    """Return the (B, `count`, 3) valid points with the largest `keys`: logits plus Gumbel noise."""
    return truth.take_along_dim((keys + _INVALID_LOGIT * ~valid).topk(count).indices[..., None], 1)


def create_grid_camera(height: int, width: int) -> Camera:
    """Return a placeholder camera, for functions that use only its size."""
    return Camera(1, 1, 0, 0, width, height)


def draw_patterns(maps: Tensor, top: Tensor, ray_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return a shifted grid and a Poisson pattern below `top`, each (B, N, 2), and the (B, 1, 2) spacing."""
    height, width = round(maps.shape[2] * (1 - top.mean().item()) / 2), maps.shape[3]
    allowed, rng = np.ones((height, width), bool), np.random.default_rng(int(torch.randint(2**31, ())))
    cells = np.stack([sample_grid(allowed, ray_count), sample_poisson(allowed, ray_count, rng)])
    positions = torch.from_numpy(normalize_pixels(cells, create_grid_camera(height, width))).to(maps.device)
    scale = torch.stack([torch.ones_like(top), (1 - top) / 2], 1)[:, None]
    grid, poisson = positions[:, None] * scale + (1 - scale)
    spacing = (height * width / ray_count) ** 0.5 * 2 / maps.new_tensor([width, height]) * scale
    return grid + (torch.rand_like(spacing) - 0.5) * spacing / 2, poisson, spacing
