"""Sun, sky and haze, and the camera's conversion of radiance to pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from ...utils.arrays import FloatArray, ImageArray
from .noise import NOISE_PERIOD, sample_noise_2d

# Zenith colour, horizon colour, cloud cover (in standard deviations of the noise), sun intensity.
SKIES = {
    "blue": ((0.3, 0.52, 0.92), (0.76, 0.87, 0.98), -1.5, 1.0),
    "cloudy": ((0.4, 0.6, 0.92), (0.82, 0.89, 0.97), 0.1, 0.8),
    "overcast": ((0.68, 0.71, 0.76), (0.86, 0.87, 0.89), 1.0, 0.0),
    "white": ((0.85, 1.1, 1.4), (1.4, 1.4, 1.4), -1.0, 1.0),
}


@dataclass(frozen=True, kw_only=True)
class Weather:
    """The lighting of a street. Colours are (3, 1) float32 RGB, where 1 saturates the camera."""

    zenith_color: FloatArray
    horizon_color: FloatArray
    cloud_cover: float
    cloud_brightness: float
    cloud_offset: float
    sun_azimuth_rad: float
    sun_elevation_rad: float
    sunlight: FloatArray
    skylight: FloatArray
    visibility_m: float
    blur_sigma_px: float

    @classmethod
    def sample(cls, rng: np.random.Generator, sky: str) -> Weather:
        zenith_color, horizon_color, cloud_cover, sun_intensity = SKIES[sky]

        def jitter_color(color: tuple[float, float, float], gain: float) -> FloatArray:
            jittered: FloatArray = np.multiply(color, gain) * rng.uniform(0.98, 1.02, 3)
            return jittered.astype(np.float32)[:, None]

        sky_gain = rng.uniform(0.9, 1.2)
        return cls(
            zenith_color=jitter_color(zenith_color, sky_gain),
            horizon_color=jitter_color(horizon_color, sky_gain),
            cloud_cover=cloud_cover + rng.uniform(-0.5, 0.5),
            cloud_brightness=sky_gain * max(horizon_color[0], 1.0 if sun_intensity else 0.85),
            cloud_offset=rng.uniform(0, NOISE_PERIOD),
            sun_azimuth_rad=rng.uniform(0, 2 * np.pi),
            sun_elevation_rad=np.radians(rng.uniform(25, 62)),
            sunlight=jitter_color((1.0, 0.93, 0.8), sun_intensity * rng.uniform(0.75, 1.25)),
            skylight=jitter_color((0.92, 0.97, 1.08), rng.uniform(0.45, 0.8))
            if sun_intensity
            else jitter_color((1.0, 1.0, 1.02), rng.uniform(0.8, 1.1)),
            visibility_m=float(np.exp(rng.uniform(np.log(350), np.log(3000)))),
            blur_sigma_px=rng.uniform(0.5, 0.75),
        )

    def compute_sun_direction(self, heading_rad: float) -> FloatArray:
        """Return the (3,) unit vector to the sun, in the world frame rotated about z by `heading_rad`."""
        azimuth, horizontal = self.sun_azimuth_rad - heading_rad, np.cos(self.sun_elevation_rad)
        return np.array(
            [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(self.sun_elevation_rad)], "f4"
        )

    def render_sky(self, directions: FloatArray, heading_rad: float) -> FloatArray:
        """Return (3, N) sky colours for (3, N) `directions` in the world frame rotated by `heading_rad`."""
        x, y, z = directions / np.linalg.norm(directions, axis=0)
        z = np.maximum(z, 0)
        cos, sin, scale = float(np.cos(heading_rad)), float(np.sin(heading_rad)), 16 / (z + 0.16)
        u, v = (cos * x - sin * y) * scale + self.cloud_offset, (sin * x + cos * y) * scale
        thickness = 0.95 * sample_noise_2d(u, v) + 0.25 * sample_noise_2d(5 * u, 5 * v) + self.cloud_cover
        clear_color = self.zenith_color + (self.horizon_color - self.zenith_color) * np.exp(-5 * z)
        cloud_color = self.cloud_brightness * (1.03 - 0.08 * np.clip(thickness - 0.5, 0, 3))
        color: FloatArray = clear_color + (cloud_color - clear_color) * np.clip(
            0.8 * thickness, 0, 1
        ) * np.minimum(z * 14, 1)
        return color

    def compute_radiance(
        self, albedo: FloatArray, normal_z: FloatArray, sun_fraction: FloatArray, depth_m: FloatArray
    ) -> FloatArray:
        """Return the (3, N) radiance at the camera of (3, N) `albedo`. The other arguments are (N,)."""
        radiance = albedo * (self.skylight * (0.85 + 0.15 * normal_z) + self.sunlight * sun_fraction)
        transmittance = np.exp(depth_m / -self.visibility_m)
        with_haze: FloatArray = self.horizon_color + (radiance - self.horizon_color) * transmittance
        return with_haze

    def apply_camera_model(self, radiance: FloatArray, rng: np.random.Generator) -> ImageArray:
        """Convert (3, H, W) `radiance` to an (H, W, 3) uint8 image, with lens blur and sensor noise."""
        noise = rng.random(radiance.shape[1:], dtype=np.float32) * 5 - 2
        channels = [
            cv2.GaussianBlur(channel, (3, 3), self.blur_sigma_px) * 255 + noise for channel in radiance
        ]
        return cast(
            ImageArray, cv2.merge([np.clip(channel, 0, 255).astype(np.uint8) for channel in channels])
        )
