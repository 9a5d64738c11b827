"""From a user's sources to frames with truth, and their split into training and held-out frames."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_data import CLOUD, IMAGE, create_bag_entries, create_image, write_drive, write_frame_directory
from scipy.io import savemat

from adaptive_lidar_ros import Camera
from adaptive_lidar_ros.datasets.accumulation import accumulate_scans
from adaptive_lidar_ros.datasets.bags.convert import write_bag
from adaptive_lidar_ros.datasets.bags.topics import BagOptions
from adaptive_lidar_ros.datasets.street_drive import StreetDrive
from adaptive_lidar_ros.datasets.streets import Street
from adaptive_lidar_ros.scanning.inpainting import inpaint_depth
from adaptive_lidar_ros.scanning.spinning import SpinningLidar
from adaptive_lidar_ros.training.data.example import Example
from adaptive_lidar_ros.training.data.split import DatasetSplit, find_training_sources, split_sources


def create_split(cache_directory, *paths):
    return split_sources(
        [source for item in paths for source in find_training_sources(str(item), None, BagOptions())],
        cache_directory,
    )


@pytest.mark.parametrize("traffic", ["leading", ("oncoming", "crossing")])
def test_accumulated_truth_is_denser_and_holds_no_trail_of_moving_cars(traffic):
    exact = list(StreetDrive(Street(2, traffic=traffic, camera=Camera(360, 360, 310, 86, 620, 188)), 7))
    scans = [
        replace(item, points=SpinningLidar(beams=32).scan(item.scene), depth_m=None, scene=None)
        for item in exact
    ]
    accumulated = list(accumulate_scans(scans))
    assert [item.name for item in accumulated] == [item.name for item in exact]
    own_mask, truth_m = scans[3].truth.depth > 0, accumulated[3].truth.depth
    added = (truth_m > 0) & ~own_mask
    assert added.sum() > 1.5 * own_mask.sum()
    assert np.mean(np.abs(truth_m[added] / exact[3].depth_m[added] - 1) > 0.1) < 0.01


def test_without_odometry_each_frame_keeps_its_own_scan(tmp_path):
    write_bag(tmp_path / "bag", [item for item in create_bag_entries(3) if item[0] != "/odom"])
    frames = create_split(tmp_path / "cache", tmp_path / "bag").frames
    assert [np.median(item.depth_m) for item in frames] == pytest.approx([20, 19, 18], abs=0.01)


@pytest.mark.parametrize("missing", [IMAGE, CLOUD, "/tf_static"])
def test_a_bag_without_a_required_topic_lists_its_topics(tmp_path, missing):
    write_bag(tmp_path / "bag", [item for item in create_bag_entries() if item[0] != missing])
    with pytest.raises(ValueError, match=r"It holds: .*/odom \(Odometry, 4\)"):
        create_split(tmp_path / "cache", tmp_path / "bag")


@given(st.lists(st.integers(2, 3000), max_size=2), st.lists(st.integers(2, 300), min_size=1, max_size=30))
def test_held_out_frames_are_disjoint_and_distant_from_training_frames(directory_sizes, recording_sizes):
    sources = [
        [(source_index, index) for index in range(count)]
        for source_index, count in enumerate(directory_sizes + recording_sizes)
    ]
    split = DatasetSplit.from_frames(sources[: len(directory_sizes)], sources[len(directory_sizes) :])
    training, held_out = (
        {split.frames[index] for index in item} for item in (split.training_indices, split.held_out_indices)
    )
    assert training and held_out and not training & held_out
    for source_index, index in held_out:
        if source_index >= len(directory_sizes) and len(sources[source_index]) >= 80:
            assert not training & {(source_index, index - offset) for offset in range(11)}


def test_hold_out_patterns_select_frames_by_name(tmp_path):
    sources = find_training_sources(str(write_frame_directory(tmp_path / "frames")), None, BagOptions())
    names = [frame.name for frame in sources[0]]
    split = split_sources(sources, tmp_path / "cache", [f"*{names[0]}", names[-1]])
    assert (split.held_out_indices, split.training_indices) == (
        [0, len(names) - 1],
        [*range(1, len(names) - 1)],
    )
    with pytest.raises(ValueError, match=r"'missing-\*' matches no image"):
        split_sources(sources, tmp_path / "cache", [names[0], "missing-*"])
    with pytest.raises(ValueError, match="one to train on"):
        split_sources(sources, tmp_path / "cache", ["*"])


def test_sources_of_different_kinds_combine(tmp_path):
    write_bag(tmp_path / "bag", create_bag_entries(4))
    paths = write_frame_directory(tmp_path / "frames"), write_drive(tmp_path / "day").parent, tmp_path / "bag"
    split = create_split(tmp_path / "cache", *paths)
    assert (len(split.training_indices), len(split.held_out_indices), split.is_outdoors) == (8, 3, True)


def test_kittis_depth_download_gives_its_training_split_alone(tmp_path):
    drive = write_drive(tmp_path / "raw/2011_09_26")
    for subset, depth_m in (("train", 7), ("val", 9)):
        directory = (
            tmp_path / "data_depth_annotated" / subset / drive.name / "proj_depth/groundtruth/image_02"
        )
        directory.mkdir(parents=True)
        for number in (1, 2):
            cv2.imwrite(str(directory / f"{number:010d}.png"), np.full((64, 96), 256 * depth_m, np.uint16))
    frames = create_split(tmp_path / "cache", tmp_path).frames
    assert [item.depth_m.max() for item in frames] == [7, 7]
    assert np.array_equal(frames[1].image, create_image(2))
    with pytest.raises(ValueError, match="but not its images"):
        create_split(tmp_path / "cache", tmp_path / "data_depth_annotated")


def test_nyus_download_gives_its_training_split_by_room(tmp_path):
    h5py = pytest.importorskip("h5py", reason="needs the `train` extra")
    with h5py.File(tmp_path / "nyu_depth_v2_labeled.mat", "w") as file:  # MATLAB stores every axis reversed
        file["images"] = np.zeros((6, 3, 640, 480), np.uint8)
        file["depths"] = np.arange(1, 7, dtype=np.float32)[:, None, None] * np.ones((640, 480), np.float32)
        rooms = [file.create_dataset(f"#refs#/{i}", data=[ord(room)]).ref for i, room in enumerate("abcdde")]
        file.create_dataset("scenes", data=[rooms], dtype=h5py.ref_dtype)
    with pytest.raises(ValueError, match=r"splits\.mat is missing"):
        create_split(tmp_path / "cache", tmp_path)
    savemat(tmp_path / "splits.mat", {"trainNdxs": np.arange(1, 6, dtype=np.uint16)[:, None]})
    split = create_split(tmp_path / "cache", tmp_path)
    assert [item.depth_m.max() for item in split.frames] == [1, 2, 3, 4, 5]
    assert (split.held_out_indices, split.frames[0].image.shape, split.is_outdoors) == (
        [3, 4],
        (480, 640, 3),
        False,
    )


def test_a_large_image_and_its_truth_are_downscaled_together():
    camera, depth_m = Camera(2000, 2000, 1900, 1100, 3840, 2160), np.zeros((2160, 3840), np.float32)
    depth_m[300, 3000] = 5
    example = Example.from_depth(np.zeros((2160, 3840, 3), np.uint8), camera, depth_m, 100)
    assert example.image.size < 2e6
    assert np.allclose(example.camera.unproject(example.pixels), [[0.55, -0.4, 1]], atol=1e-4)


def test_inpainting_keeps_the_truth_and_leaves_no_hole():
    sparse = np.zeros((60, 200), np.float32)
    assert not inpaint_depth(sparse).any()
    sparse[40::4, :100:4], sparse[40::4, 100::4] = 5, 30
    dense = inpaint_depth(sparse)
    assert np.array_equal(dense[sparse > 0], sparse[sparse > 0])
    assert np.allclose(dense[40:, :95], 5) and np.allclose(dense[40:, 105:], 30) and dense.all()
