"""The examples that a model trains on: the user's frames with sky labels, and synthetic streets."""

import math
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm
from tqdm.contrib.concurrent import process_map

from ...datasets.lazy import LazySequence
from ...datasets.streets import random_street
from ...geometry.camera import Camera
from ...model.backbone import load_backbone
from ...utils.arrays import Array
from ...utils.files import write_atomically
from ..networks.backbone import Backbone
from ..recipe import Recipe
from .batch_source import BatchSource
from .example import LABEL_SKY, LABEL_SOLID, Example
from .sky_labels import SkyProbe
from .split import DatasetSplit

_VALIDATION_FRAME_COUNT = 32
_FIRST_STREET_SEED = 1_000_000  # far from the seeds that the demo and the benchmarks use


@dataclass(frozen=True, kw_only=True)
class Corpus:
    split: DatasetSplit
    recipe: Recipe
    cache_directory: Path  # holds the streets and the sky labels, which a resumed run reuses

    @property
    def training_examples(self) -> LazySequence[Example]:
        return LazySequence(self._read_frame, self.split.training_indices)

    @property
    def held_out_examples(self) -> LazySequence[Example]:
        return LazySequence(self._read_frame, self.split.held_out_indices)

    @property
    def street_examples(self) -> LazySequence[Example]:
        return LazySequence(self._read_street, range(self.recipe.street_count))

    def create_training_batches(self, batch_size: int) -> BatchSource:
        return BatchSource(
            frames=self.training_examples,
            streets=self.street_examples,
            recipe=self.recipe,
            batch_size=batch_size,
        )

    def create_validation_batches(self, batch_size: int) -> BatchSource:
        """Return a few batches of evenly spaced held-out frames, without augmentation."""
        examples = self.held_out_examples
        stride = math.ceil(len(examples) / _VALIDATION_FRAME_COUNT)
        frames = [examples[index] for index in range(0, len(examples), stride)]
        return BatchSource(frames=frames, recipe=self.recipe, batch_size=batch_size, augment=False)

    def render_streets(self, worker_count: int) -> None:
        """Render the recipe's streets that the cache lacks."""
        indices = range(self.recipe.street_count)
        if missing := [index for index in indices if not self._get_street_path(index).exists()]:
            self.cache_directory.mkdir(parents=True, exist_ok=True)
            paths = [self._get_street_path(index) for index in missing]
            process_map(
                _render_street, missing, paths, max_workers=max(worker_count, 1), chunksize=1, desc="streets"
            )

    def label_sky(self, model_directory: Path | None, device: torch.device) -> None:
        """Write the training frames' missing sky labels. A recipe without streets has none."""
        indices = self.split.training_indices
        paths = [self._get_label_path(index) for index in indices]
        missing = [position for position, path in enumerate(paths) if not path.exists()]
        if missing and self.recipe.street_count:
            frames = LazySequence(partial(self._read_frame, with_labels=False), indices)
            backbone = Backbone(load_backbone(model_directory)).to(device)
            probe = SkyProbe(backbone, frames, self.street_examples)
            for position in tqdm(missing, desc="sky labels"):
                _write_arrays(paths[position], sky=probe.predict_labels(position))

    def _get_street_path(self, index: int) -> Path:
        return self.cache_directory / f"scene_{index}.npz"

    def _get_label_path(self, index: int) -> Path:
        return self.cache_directory / f"sky_{index}.npz"

    def _read_frame(self, index: int, with_labels: bool = True) -> Example:
        frame, label_path = self.split.frames[index], self._get_label_path(index)
        labels = np.load(label_path)["sky"] if with_labels and label_path.exists() else None
        depth_m = frame.truth.depth if frame.depth_m is None else frame.depth_m
        finite_m = np.where(np.isfinite(depth_m), depth_m, 0)
        return Example.from_depth(frame.image, frame.camera, finite_m, self.recipe.max_depth_m, labels)

    def _read_street(self, index: int) -> Example:
        with np.load(self._get_street_path(index)) as street:
            image, depth_m, normals = street["image"], street["depth_m"].astype(np.float32), street["normals"]
            fx, fy, cx, cy = street["lens"]
        camera = Camera(fx, fy, cx, cy, image.shape[1], image.shape[0])
        is_sky = np.isinf(depth_m)
        labels = np.where(is_sky, LABEL_SKY, LABEL_SOLID).astype(np.uint8)
        example = Example.from_depth(
            image, camera, np.where(is_sky, 0, depth_m), self.recipe.max_depth_m, labels
        )
        return example.add_normals(normals)


def _render_street(index: int, path: Path) -> None:
    frame = random_street(_FIRST_STREET_SEED + index).render()
    _write_arrays(
        path,
        image=frame.image,
        depth_m=frame.depth.astype(np.float16),
        normals=frame.normals.astype(np.float16),
        lens=np.array(astuple(frame.camera)[:4]),
    )


def _write_arrays(path: Path, **arrays: Array) -> None:
    with write_atomically(path) as staging_path:
        np.savez_compressed(staging_path, **arrays)  # type: ignore[arg-type]
