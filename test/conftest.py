import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

import adaptive_lidar_ros  # noqa: F401  # It must precede a test's own import of ONNX Runtime.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Apply the `filterwarnings` of pyproject.toml to the subprocesses that tests start."""
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))


@pytest.fixture(scope="session")
def data():
    """The directory of real KITTI and NYU frames."""
    directory = os.environ.get("ADAPTIVE_LIDAR_DATA")
    if not directory:
        pytest.skip("needs real frames: set ADAPTIVE_LIDAR_DATA to a directory with kitti/ and nyu/")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def released_model(tmp_path_factory):
    """The `driving` directory of release 0.1.1, from the repository's history."""
    directory = tmp_path_factory.mktemp("released")
    command = ["git", "-C", Path(__file__).parents[1], "archive", "14dfda6:models/driving"]
    if not shutil.which("git") or (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("needs git, and a clone that has commit 14dfda6")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


@pytest.fixture(scope="session")
def street_view():
    """One rendered frame of a street whose seed is not in the training set."""
    from adaptive_lidar_ros.datasets.streets import Street

    return Street(7, traffic="none", sky="blue", curvature_per_m=0).render()


@pytest.fixture(scope="session")
def street_prior(street_view):
    """The prior of `street_view`. The reference to the pipeline keeps the networks loaded for all tests."""
    from adaptive_lidar_ros import Pipeline

    pipeline = Pipeline()
    yield pipeline.prior(street_view.image, street_view.camera)
    del pipeline


@pytest.fixture(scope="session")
def exact_prior(street_view, street_prior):
    """`street_prior` with the true depth, for the image at a quarter of its size."""
    maps = street_prior.maps.copy()
    maps[0] = cv2.resize(
        np.log(np.minimum(street_view.depth, 200)), maps.shape[:0:-1], interpolation=cv2.INTER_AREA
    )
    return replace(street_prior, maps=maps, image_camera=street_view.camera.resized(310, 94))


@pytest.fixture(scope="session")
def street_points(street_view):
    """(N, 3) optical points of `street_view`, as from a LiDAR with dense rings."""
    camera, samples = street_view.camera, np.s_[::6, ::6]
    is_hit = street_view.depth[samples] < 200
    return camera.unproject(camera.pixels()[samples][is_hit], street_view.depth[samples][is_hit]).astype(
        float
    )


@pytest.fixture
def exact_encoder(monkeypatch, exact_prior):
    """Make every model return `exact_prior`, so that a test depends on no weights and runs no encoder."""
    monkeypatch.setattr("adaptive_lidar_ros.model.model.Model.compute_prior", lambda *_: exact_prior)


@pytest.fixture(scope="session")
def scan(street_view, street_prior):
    """A function that plans `street_view`, fires into its exact depth, and returns (plan, points)."""
    from adaptive_lidar_ros.scanning.simulator import SimulatedScanner, Truth

    truth = Truth.from_depth(street_view.depth, street_view.camera)

    def plan_and_fire(pipeline, rays=156, **keywords):
        plan = pipeline.plan(street_view.image, street_view.camera, rays, prior=street_prior, **keywords)
        return plan, SimulatedScanner(pipeline.scanner).fire(plan.directions, truth)

    return plan_and_fire


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """A function that runs a command line beside `frames/` and `day/`. It returns stdout."""
    from sample_data import write_drive, write_frame_directory

    from adaptive_lidar_ros.cli.main import main

    monkeypatch.chdir(tmp_path)
    write_frame_directory(tmp_path / "frames")
    write_drive(tmp_path / "day")

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["adaptive-lidar", *shlex.split(line)])
        try:
            main()
        except SystemExit as exit_info:
            if exit_info.code:
                raise
        return capsys.readouterr().out

    return run_command
