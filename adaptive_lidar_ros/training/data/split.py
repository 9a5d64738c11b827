"""Any mix of sources as frames on disk, split into training frames and held-out frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...datasets.accumulation import NEIGHBOR_SCAN_COUNT, accumulate_scans
from ...datasets.bags.topics import BagOptions
from ...datasets.downloads import NYU_FILE, find_kitti_drives, read_nyu_rooms
from ...datasets.frames import Frame, FrameDirectory, Source, write_frame
from ...datasets.lazy import LazySequence
from ...datasets.sources import find_drives, open_source
from ...utils.exceptions import ConfigurationError, InputError
from ...utils.files import expand_user, write_atomically
from ...visualization.painter import is_outdoors

TrainingSource = Source | Sequence[Frame]
"""A frame directory, or one drive, room or bag in time order."""
IndexSplit = tuple[Sequence[int], Sequence[int]]
"""The indices of one source's training frames, and of its held-out frames."""


@dataclass(frozen=True, kw_only=True)
class _SplitTuning:
    """Neighboring frames are near duplicates, so held-out frames are apart in time or in other drives."""

    period: int = 12  # one in this many recordings, or runs of files, is held out
    min_recording_count: int = 4  # with fewer, the end of each is held out in place of whole recordings
    tail_divisor: int = 8  # that end is the last eighth
    run_count: int = 96  # per frame directory, which gives eight held-out runs
    held_out_run: int = 5  # within each period: away from both ends
    max_validation_frame_count: int = 40  # bounds the time of scoring
    min_truth_pixel_count: int = 100  # a recording's frame with less is dropped


_TUNING = _SplitTuning()


@dataclass(frozen=True, kw_only=True)
class DatasetSplit:
    frames: Sequence[Frame]
    training_indices: Sequence[int]
    held_out_indices: Sequence[int]

    @classmethod
    def from_frames(
        cls,
        directories: Sequence[Sequence[Frame]],
        recordings: Sequence[Sequence[Frame]] = (),
        directory_splits: Sequence[IndexSplit] = (),
    ) -> "DatasetSplit":
        """`directory_splits`, one for each of `directories`, replaces their default split."""
        splits = [*directory_splits] or [_split_by_runs(len(frames)) for frames in directories]
        splits += _split_recordings([len(frames) for frames in recordings])
        keys: list[tuple[Sequence[Frame], int]] = []
        training: list[int] = []
        held_out: list[int] = []
        for frames, (own_training, own_held_out) in zip([*directories, *recordings], splits, strict=True):
            training += [len(keys) + index for index in own_training]
            held_out += [len(keys) + index for index in own_held_out]
            keys += [(frames, index) for index in range(len(frames))]
        if not (training and held_out):
            raise InputError("training needs at least two frames: one to train on and one to hold out")
        all_frames = LazySequence(lambda key: key[0][key[1]], keys)
        return cls(frames=all_frames, training_indices=training, held_out_indices=held_out)

    @cached_property
    def validation_frames(self) -> list[Frame]:
        """Evenly spaced held-out frames that have truth."""
        stride = math.ceil(len(self.held_out_indices) / _TUNING.max_validation_frame_count)
        candidates = (self.frames[index] for index in self.held_out_indices[::stride])
        if frames := [frame for frame in candidates if frame.truth.depth.any()]:
            return frames
        raise InputError("the held-out frames have no truth in view: check the calibration")

    @property
    def is_outdoors(self) -> bool:
        depths_m = [frame.truth.depth[frame.truth.depth > 0][::16] for frame in self.validation_frames]
        return is_outdoors(np.concatenate(depths_m))


def find_training_sources(
    location: str, calibration: Path | None, bag_options: BagOptions
) -> list[TrainingSource]:
    """Return every source at a path. This reads only indices and calibration."""
    path = expand_user(location)
    if (nyu_path := path if path.name == NYU_FILE else path / NYU_FILE).is_file():
        return [*read_nyu_rooms(nyu_path)]
    if annotated_drives := find_kitti_drives(path):
        return [*annotated_drives]
    return [open_source(drive, calibration, bag_options) for drive in find_drives(path) or [path]]


def split_sources(
    sources: Sequence[TrainingSource], cache_directory: Path, hold_out_patterns: Sequence[str] = ()
) -> DatasetSplit:
    """Split the frames of `sources`. One without random access is first extracted to `cache_directory`."""
    directories = [source for source in sources if isinstance(source, FrameDirectory)]
    splits = _split_by_name(directories, hold_out_patterns) if hold_out_patterns else []
    recordings = [
        source if isinstance(source, Sequence) else _extract_frames(source, cache_directory / str(index))
        for index, source in enumerate(sources)
        if not isinstance(source, FrameDirectory)
    ]
    return DatasetSplit.from_frames(directories, recordings, splits)


def _extract_frames(source: Source, directory: Path) -> FrameDirectory:
    if not directory.exists():
        with write_atomically(directory) as staging_path:
            frames = tqdm(accumulate_scans(source), "building truth", len(source), unit="frame")
            for index, frame in enumerate(frames):
                depth_m = frame.truth.depth
                if np.count_nonzero(depth_m) >= _TUNING.min_truth_pixel_count:
                    dense = Frame(name=str(index), image=frame.image, camera=frame.camera, depth_m=depth_m)
                    write_frame(staging_path, dense, ".jpg")
            if not staging_path.exists():
                raise InputError(
                    f"no frame of {source.description} has {_TUNING.min_truth_pixel_count} truth pixels "
                    "in view: run `doctor` on it"
                )
    return FrameDirectory(directory)


def _split_by_name(directories: Sequence[FrameDirectory], patterns: Sequence[str]) -> list[IndexSplit]:
    """Hold out the frames whose image file name, without its suffix, matches any of the glob `patterns`."""
    name_lists = [[path.stem for path in directory.image_paths] for directory in directories]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for names in name_lists for name in names):
            raise ConfigurationError(
                f"--hold-out {pattern!r} matches no image in a frame directory: correct it, or omit it"
            )
    masks = [
        np.array([any(fnmatchcase(name, pattern) for pattern in patterns) for name in names])
        for names in name_lists
    ]
    return [(np.flatnonzero(~mask).tolist(), np.flatnonzero(mask).tolist()) for mask in masks]


def _split_by_runs(frame_count: int) -> IndexSplit:
    """Hold out periodic runs of neighboring files, since a frame directory has no timestamps."""
    run_length = max(1, frame_count // _TUNING.run_count)
    phase = min(_TUNING.held_out_run, frame_count - 1)
    held_out = [index for index in range(frame_count) if index // run_length % _TUNING.period == phase]
    return sorted(set(range(frame_count)) - set(held_out)), held_out


def _split_recordings(frame_counts: Sequence[int]) -> list[IndexSplit]:
    if len(frame_counts) < _TUNING.min_recording_count:
        return [_split_by_time(count) for count in frame_counts]
    return [
        ([], range(count))
        if index % _TUNING.period == _TUNING.min_recording_count - 1
        else (range(count), [])
        for index, count in enumerate(frame_counts)
    ]


def _split_by_time(frame_count: int) -> IndexSplit:
    """Hold out the end, after a gap that keeps accumulated scans from crossing the boundary."""
    tail_length = frame_count // _TUNING.tail_divisor
    first_held_out = frame_count - max(1, tail_length)
    gap = min(2 * NEIGHBOR_SCAN_COUNT, tail_length)
    return range(first_held_out - gap), range(first_held_out, frame_count)
