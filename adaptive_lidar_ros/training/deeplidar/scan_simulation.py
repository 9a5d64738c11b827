"""DeepLiDAR's training input: the returns of a random LiDAR, simulated from a batch's truth on its device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.layers import compute_pixel_indices, sample_maps

_EMPTY_LOG_DEPTH = -9.0
_PRIORITY_LOGIT = 100  # larger than any random key


@dataclass(frozen=True, kw_only=True)
class _ScanTuning:
    # Cumulative probabilities. Outdoors: a whole scan, a thinned scan, then steered rays.
    outdoor_thresholds: tuple[float, float] = (0.62, 0.85)
    # Indoors: the usual point count, steered rays, a whole scan, then a thinned scan.
    indoor_thresholds: tuple[float, float, float] = (0.62, 0.88, 0.92)
    indoor_point_count: int = 500  # NYU's usual protocol; training draws from half to twice that
    min_ray_count: int = 5  # steered rays are drawn log-uniformly
    ray_count_ratio: int = 1000
    max_biased_ray_count: int = 300  # fewer steered rays favor far points, as planners do
    max_thinning_exponent: int = 6  # a thinned scan keeps every 2nd to every 2^6th beam
    mount_m: tuple[float, float, float] = (0.06, -0.09, -0.27)  # KITTI's, in the optical frame
    mount_stddev_m: tuple[float, float, float] = (0.12, 0.07, 0.15)  # in training, x is centered on 0
    indoor_mount_factor: float = 0.3  # indoor rigs are smaller
    # Real truth ends at its own LiDAR's highest beam, but a street's fills the image, so it is cut.
    top_limit_probability: float = 0.8
    min_top_rad: float = 0.03
    top_span_rad: float = 0.06
    beam_pitch_px: float = 2.5  # of 64 beams at the networks' resolution
    pitch_factor_min: float = 0.8  # other LiDARs differ in pitch and in density
    pitch_factor_span: float = 0.5
    density_min: float = 0.1  # returns per pixel
    density_span: float = 0.07
    max_band_fraction: float = 0.8  # of the pitch, so that some truth is left to predict
    occlusion_log_depth: float = 0.2  # a larger step is another surface
    dilation_px: int = 6  # closes the gaps between the truth's own beams
    max_stray_probability: float = 0.06  # of a ray that passes through a window or foliage
    stray_stddev_px: float = 5
    yaw_stddev_px: float = 0.5  # calibration and timing error
    translation_stddev_px: float = 20  # the same, per unit of mount offset / depth
    log_depth_stddev: float = 0.002  # range noise


_TUNING = _ScanTuning()


@dataclass(frozen=True, kw_only=True)
class TrainingScan:
    returns: Tensor  # (B, M, 4): x, y, log-depth, and a weight of 0 or 1
    is_occluded: Tensor  # (B, M) whether a return lies on a pixel that shows a nearer surface
    is_return: Tensor  # (B, N) whether a truth point is among the returns
    is_covered: Tensor  # (B, N) whether it lies below the highest beam


@dataclass(frozen=True, kw_only=True)
class LidarParameters:
    """One LiDAR per frame. Every field but the origin is (B, 1)."""

    origin_m: Tensor  # (B, 1, 3) in the optical frame
    is_spinning: Tensor  # otherwise it steers `ray_count` rays
    beam_stride: Tensor
    ray_count: Tensor
    top_rad: Tensor  # its highest elevation

    @classmethod
    def draw_random(cls, is_synthetic: Tensor, is_outdoors: bool, is_training: bool) -> "LidarParameters":
        """Draw any LiDAR in training. Validation uses a whole scan outdoors, and 500 points indoors."""
        batch_size, device = len(is_synthetic), is_synthetic.device
        kind, thinning, budget, top, top_limit = torch.rand(5, batch_size, 1, device=device)
        kind = kind * is_training
        ray_count = _TUNING.min_ray_count * _TUNING.ray_count_ratio**budget
        if is_outdoors:
            is_thinned, is_spinning = (
                kind > _TUNING.outdoor_thresholds[0],
                kind < _TUNING.outdoor_thresholds[1],
            )
        else:
            is_spinning, is_thinned = kind > _TUNING.indoor_thresholds[1], kind > _TUNING.indoor_thresholds[2]
            usual_count = _TUNING.indoor_point_count * 2 ** ((2 * budget - 1) * is_training)
            ray_count = torch.where(kind < _TUNING.indoor_thresholds[0], usual_count, ray_count)
        stride = 2 ** (1 + (_TUNING.max_thinning_exponent * thinning**1.5).floor())

        noise = torch.randn(3, batch_size, 1, device=device).permute(1, 2, 0) * is_training
        mount_m = (0.0, *_TUNING.mount_m[1:]) if is_training else _TUNING.mount_m
        origin_m = noise * noise.new_tensor(_TUNING.mount_stddev_m) + noise.new_tensor(mount_m)
        has_top = is_synthetic[:, None] & (top_limit < _TUNING.top_limit_probability)
        return cls(
            origin_m=origin_m
            * is_spinning[..., None]
            * (1.0 if is_outdoors else _TUNING.indoor_mount_factor),
            is_spinning=is_spinning,
            beam_stride=torch.where(is_thinned, stride, 1),
            ray_count=ray_count,
            top_rad=torch.where(has_top, _TUNING.min_top_rad + _TUNING.top_span_rad * top, math.pi),
        )


def simulate_scan(
    truth: Tensor, valid: Tensor, image: Tensor, lens: Tensor, lidar: LidarParameters
) -> TrainingScan:
    """Scan (B, N, 3) `truth`, which is in random order, with each frame's LiDAR."""
    truth_count, (height, width) = truth.shape[1], image.shape[2:]
    pixel_size = truth.new_tensor([2 / width, 2 / height])
    occluded, is_exposed = _synthesize_occluded_points(truth, valid, image, lens, lidar, pixel_size)
    points, exists = torch.cat([truth, occluded], 1), torch.cat([valid, is_exposed & lidar.is_spinning], 1)

    lidar_positions = points[..., :2] + _compute_parallax(points, lens, lidar)
    indices = compute_pixel_indices(lidar_positions, height, width)
    z_buffer = -_scatter_max(indices, -points[..., 2], exists, image).flatten(1).gather(1, indices)
    is_front = points[..., 2] < z_buffer + _TUNING.occlusion_log_depth
    is_visible = exists & (is_front | (lidar_positions.abs().amax(2) > 1) | ~lidar.is_spinning)

    x, y = (lidar_positions * lens[:, :1] + lens[:, 1:]).unbind(2)
    elevation_rad = torch.atan2(-y, (1 + x * x).sqrt())
    is_covered = elevation_rad < lidar.top_rad
    pitch, density, depth_bias = torch.rand(3, len(truth), 1, device=truth.device)
    pitch_px = (_TUNING.pitch_factor_min + _TUNING.pitch_factor_span * pitch) * _TUNING.beam_pitch_px
    pitch_rad = pitch_px * pixel_size[1] * lens[:, 0, 1:]
    beam = (elevation_rad - elevation_rad[:, :1].minimum(lidar.top_rad - 0.01)) / pitch_rad + 0.01
    # Each beam takes the truth within a band of elevations.
    band = (_TUNING.density_min + _TUNING.density_span * density) * height * width / valid.sum(1, True)
    band = band.minimum(torch.where(lidar.beam_stride > 1, 1.0, _TUNING.max_band_fraction))
    is_on_beam = (beam % 1 < band) & (beam.floor() % lidar.beam_stride == 0)
    is_eligible = is_visible & is_covered & (is_on_beam | ~lidar.is_spinning)

    is_biased = ~lidar.is_spinning & (lidar.ray_count < _TUNING.max_biased_ray_count)
    depth_exponent = (4 * depth_bias - 2).relu() * is_biased  # 0 in half of the frames, else up to 2
    keys = depth_exponent * points[..., 2] - torch.empty_like(x).exponential_().clamp(min=1e-9).log()
    selected = (
        (keys + _PRIORITY_LOGIT * is_eligible + _PRIORITY_LOGIT * exists).topk(truth_count * 3 // 5).indices
    )
    rank = torch.arange(selected.shape[1], device=truth.device)
    weight = (is_eligible.gather(1, selected) & ((rank < lidar.ray_count) | lidar.is_spinning)) | (rank == 0)
    returns = _add_sensor_noise(points.take_along_dim(selected[..., None], 1), lidar, pixel_size)
    return TrainingScan(
        returns=torch.cat([returns, weight[..., None]], 2),
        is_occluded=selected >= truth_count,
        is_return=torch.zeros_like(exists).scatter(1, selected, weight)[:, :truth_count],
        is_covered=is_covered[:, :truth_count],
    )


def _compute_parallax(points: Tensor, lens: Tensor, lidar: LidarParameters) -> Tensor:
    """Return each point's (B, N, 2) displacement in the image, if the camera moved to the LiDAR's origin."""
    rays, origin_m = points[..., :2] * lens[:, :1] + lens[:, 1:], lidar.origin_m
    lidar_depth_m = (points[..., 2:].exp() - origin_m[..., 2:]).clamp(min=0.1)
    return (rays * origin_m[..., 2:] - origin_m[..., :2]) / lidar_depth_m / lens[:, :1]


def _synthesize_occluded_points(
    truth: Tensor, valid: Tensor, image: Tensor, lens: Tensor, lidar: LidarParameters, pixel_size: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a point behind each truth point, and whether the LiDAR sees it.

    Truth holds only what the camera sees, so the background beside an object is extended behind it.
    """
    indices = compute_pixel_indices(truth[..., :2], *image.shape[2:])
    dense = _scatter_max(indices, truth[..., 2], valid, image)
    for _ in range(_TUNING.dilation_px):
        dense = torch.where(dense > _EMPTY_LOG_DEPTH, dense, functional.max_pool2d(dense, 3, 1, 1))
    positions = (truth[..., :2] + pixel_size * torch.randn_like(truth[..., :2])).clamp(-1, 1)
    beside = positions - _compute_parallax(truth, lens, lidar)
    estimate = sample_maps(dense, beside, "nearest").maximum(truth[..., 2:])
    beside = beside + _compute_parallax(torch.cat([positions, estimate], 2), lens, lidar)
    is_stray = torch.rand_like(estimate) < _TUNING.max_stray_probability * torch.rand_like(estimate[:, :1])
    stray = positions + _TUNING.stray_stddev_px * pixel_size * torch.randn_like(positions)
    background = sample_maps(dense, torch.where(is_stray, stray, beside), "nearest")
    is_exposed = valid & (background[..., 0] > truth[..., 2] + _TUNING.occlusion_log_depth)
    return torch.cat([positions, background], 2), is_exposed


def _add_sensor_noise(points: Tensor, lidar: LidarParameters, pixel_size: Tensor) -> Tensor:
    """Add a spinning LiDAR's range noise, and the horizontal error of its calibration and timing."""
    x, y, log_depth = points.unbind(2)
    yaw, translation, noise = torch.randn(3, len(points), 1, device=points.device) * lidar.is_spinning
    offset_at_1_m_px = _TUNING.translation_stddev_px * lidar.origin_m.norm(dim=2) * translation
    offset_px = _TUNING.yaw_stddev_px * yaw + offset_at_1_m_px / log_depth.exp().clamp(min=1)
    range_noise = _TUNING.log_depth_stddev * noise * torch.randn_like(x)
    return torch.stack([x + offset_px * pixel_size[0], y, log_depth + range_noise], 2)


def _scatter_max(indices: Tensor, values: Tensor, valid: Tensor, image: Tensor) -> Tensor:
    """Return the (B, 1, H, W) maximum of the valid `values` on each pixel of `image`."""
    empty = values.new_full((len(values), image.shape[2] * image.shape[3]), _EMPTY_LOG_DEPTH)
    maximum = empty.scatter_reduce(1, indices, torch.where(valid, values, _EMPTY_LOG_DEPTH), "amax")
    return maximum.reshape(-1, 1, *image.shape[2:])
