import numpy as np
import pytest

from adaptive_lidar_ros.scanning.scanner import MAX_FILE_BYTES, Scanner
from adaptive_lidar_ros.utils.exceptions import AdaptiveLidarError, ConfigurationError

SCANNER_YAML = """# Ünter dem Dach
preset: MEMS
azimuth_deg: [-30, 30]
range_noise_m: 2e-2
mount:
  position_m: [0.3, -0.1, 0]
"""


def create_directions(*angles_deg):
    azimuth, elevation = np.radians(angles_deg).T
    return np.stack(
        [np.sin(azimuth) * np.cos(elevation), -np.sin(elevation), np.cos(azimuth) * np.cos(elevation)], axis=1
    )


@pytest.mark.parametrize(
    ("preset", "inside", "outside"),
    [
        ("ideal", [(80, 60), (-80, -60)], [(100, 0)]),
        ("kitti", [(0, 2.9), (40, 2.9), (0, -30)], [(0, 3.1), (40, 3.1)]),
        ("opa", [(24, 7), (-24, -7)], [(26, 0), (0, -8)]),
    ],
)
def test_field_of_view(preset, inside, outside):
    scanner = Scanner.resolve(preset)
    assert scanner.contains_directions(7 * create_directions(*inside)).all()
    assert not scanner.contains_directions(create_directions(*outside)).any()


@pytest.mark.parametrize(
    ("preset", "times_ms", "duration_ms"),
    [("ideal", [0, 0, 0], 0), ("opa", [0, 0.02, 0.04], 0.06), ("mems", [0, 0.7, 1.1], 1.3)],
)
def test_steering_time(preset, times_ms, duration_ms):
    scanner, rays = Scanner.resolve(preset), create_directions((0, 0), (10, 0), (10, 4))
    np.testing.assert_allclose(scanner.compute_firing_times_s(rays) * 1000, times_ms)
    assert scanner.compute_duration_ms(rays) == pytest.approx(duration_ms)
    assert scanner.compute_firing_times_s(rays[:0]).shape == (0,)
    assert scanner.compute_duration_ms(rays[:0]) == 0


def test_mount_applies_yaw_then_pitch():
    scanner = Scanner.resolve({"mount": {"position_m": [0.3, 0, 0.1], "yaw_deg": 20, "pitch_deg": 5}})
    np.testing.assert_allclose(scanner.camera_from_scanner[:3, 2], create_directions((20, 5))[0])
    np.testing.assert_allclose(scanner.camera_from_scanner[:, 3], [0.3, 0, 0.1, 1])


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_file_extends_a_preset(tmp_path, encoding, newline):
    path = tmp_path / "mön scanner.yaml"
    path.write_text(SCANNER_YAML, encoding=encoding, newline=newline)
    assert Scanner.resolve(str(path)) == Scanner(
        ray_time_ms=0.2,
        travel_ms_per_deg=0.05,
        azimuth_deg=(-30, 30),
        range_noise_m=0.02,
        mount={"position_m": (0.3, -0.1, 0)},
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"azimuth_deg": [30, -30]}, "azimuth_deg: give .lower, upper."),
        ({"elevation_deg": 15}, "elevation_deg"),
        ({"elevation_deg": [-100, 0]}, "elevation_deg"),
        ({"ray_time_ms": -1}, "ray_time_ms"),
        ({"range_noise_m": float("nan")}, "range_noise_m"),
        ({"range_noise_m": "0,02"}, "range_noise_m"),
        ({"miss_rate": 1}, "miss_rate"),
        ({"max_rays": 0}, "max_rays"),
        ({"min_range_m": 50, "max_range_m": 5}, "min_range_m .50. must be less than max_range_m"),
        ({"max_range": 5}, "'max_range' is not a field.*max_range_m"),
        ({"mount": {"position_m": [300, 0, 0]}}, "mount.position_m"),
        ({"mount": {"yaw": 3}}, "mount: 'yaw' is not a field.*yaw_deg"),
        ({"preset": "flash"}, "preset must be one of ideal, kitti, opa, mems"),
        ("memz", "neither a preset .ideal, kitti, opa, mems, recorded."),
        (None, "must map fields"),
    ],
)
def test_invalid_field_is_named_in_error(fields, message):
    with pytest.raises(ConfigurationError, match=message):
        Scanner.resolve(fields)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must map fields"),
        (b"azimuth_deg: [1, 2", "not valid YAML"),
        (b"\x89PNG\x00", "not valid YAML"),
        (b"#" * (MAX_FILE_BYTES + 1), "is over"),
    ],
    ids=["empty", "truncated", "binary", "oversized"],
)
def test_invalid_file_is_named_in_error(tmp_path, content, message):
    (tmp_path / "own.yaml").write_bytes(content)
    with pytest.raises(AdaptiveLidarError, match=f"own.yaml.*{message}"):
        Scanner.resolve(tmp_path / "own.yaml")


def test_rays_on_the_limits_are_accepted_as_float32():
    scanner = Scanner.resolve({"preset": "opa", "travel_ms_per_deg": 0.05})
    rays = create_directions(*[(25, elevation) for elevation in np.linspace(-7.5, 7.5, 50)])
    times_s = 0.1 + scanner.compute_firing_times_s(rays)
    assert not scanner.contains_directions(rays.astype(np.float32)).all()
    scanner.check_pattern(rays.astype(np.float32), times_s.astype(np.float32))
