"""A verified model directory. Each network loads on first use, so a node holds only those that it runs."""

import ctypes
import os
from pathlib import Path
from weakref import WeakValueDictionary

import cv2
import numpy as np
from safetensors.numpy import load_file

from ..core.prior import Prior, resize_image
from ..geometry.camera import Camera
from ..utils.arrays import FloatArray, ImageArray
from ..utils.exceptions import ModelError
from ..utils.files import expand_user
from .backbone import PATCH_SIZE, load_backbone, merge_lora_weights
from .device import select_provider
from .inputs import FAST_FRACTIONS, TILE_SIZE, compute_lens, compute_tiling
from .manifest import MANIFEST_FILE, WEIGHTS_FILE, Manifest, compute_sha256
from .network import CUDA, TENSORRT, OnnxNetwork

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel holds the shipped models inside the package, and a checkout beside it.
_SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY / "models"
if not _SHIPPED_DIRECTORY.is_dir():
    _SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY.parent / "models"


def find_model_directory(model: str | os.PathLike[str]) -> Path:
    """Resolve the name of a shipped model, or the path of any model."""
    names = sorted(path.parent.name for path in _SHIPPED_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))
    directory = _SHIPPED_DIRECTORY / model if model in names else expand_user(model)
    if not (directory / MANIFEST_FILE).is_file():
        raise ModelError(
            f"model {str(model)!r} is not {', '.join(names)} or a directory that holds {MANIFEST_FILE}"
        )
    return directory


class Model:
    def __init__(
        self,
        model: str | os.PathLike[str],
        device: str = "auto",
        threads: int = 2,
        reduced_precision: bool = True,
    ) -> None:
        """`reduced_precision` applies to the encoder alone, as `OnnxNetwork` describes."""
        self.directory = find_model_directory(model)
        self.manifest = Manifest.read(self.directory)
        for name in {WEIGHTS_FILE, *self.manifest.sha256}:
            path = self.directory / name
            if not path.is_file() or compute_sha256(path) != self.manifest.sha256.get(name):
                raise ModelError(
                    f"{path} is missing, truncated or from another model: copy the model directory again"
                )
        self.identity = self.manifest.sha256[WEIGHTS_FILE][:16]
        self.is_paper_recipe = self.manifest.recipe == "paper"  # it has only Deep Adaptive LiDAR's networks
        self.provider = select_provider(device)
        self._thread_count, self._reduced_precision = threads, reduced_precision
        self._networks: dict[str, OnnxNetwork] = {}

    def read_weights(self) -> dict[str, FloatArray]:
        """Return the trained tensors as float32. They exclude the public backbone."""
        stored = load_file(self.directory / WEIGHTS_FILE)
        return {name: value.astype(np.float32) for name, value in stored.items()}

    def get_network(self, name: str) -> OnnxNetwork:
        """Return the network of `name`.onnx, loading it on the first call."""
        if name not in self._networks:
            if f"{name}.onnx" not in self.manifest.sha256:
                raise ModelError(
                    f"the model in {self.directory} has no {name} network: train it, or use another"
                )
            self._networks[name] = self._load_network(name)
            # glibc would keep the 130 MB that loading has freed.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        return self._networks[name]

    def _load_network(self, name: str) -> OnnxNetwork:
        weights, is_encoder, prefix = self.read_weights(), name == "encoder", f"{name}."
        if is_encoder and not self.is_paper_recipe:
            weights |= merge_lora_weights(load_backbone(self.directory), weights, "encoder.backbone.")
        # TensorRT builds an engine for each new shape, and only the encoder's shapes are constant.
        provider = CUDA if self.provider == TENSORRT and not is_encoder else self.provider
        return OnnxNetwork(
            self.directory / f"{name}.onnx",
            {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)},
            provider,
            self._thread_count,
            reduced_precision=self._reduced_precision and is_encoder,
        )

    def compute_prior(self, image: ImageArray, camera: Camera, fast: bool = False) -> Prior:
        """Run the encoder on an (H, W, 3) RGB image."""
        aspect = camera.width / camera.fx / (camera.height / camera.fy)
        tile_fraction, token_fraction = FAST_FRACTIONS if fast else (1, 1)
        rows, columns = compute_tiling(aspect, round(tile_fraction * self.manifest.tiles))
        resized = resize_image(image, camera.resized(columns * TILE_SIZE, rows * TILE_SIZE))
        rows, columns = compute_tiling(aspect, round(token_fraction * self.manifest.tokens))
        patches = cv2.resize(resized, (columns * PATCH_SIZE, rows * PATCH_SIZE))
        (maps,) = self.get_network("encoder")(
            image=resized.transpose(2, 0, 1), patches=patches.transpose(2, 0, 1), lens=compute_lens(camera)
        )
        return Prior(maps=maps, image_camera=camera, model=self.identity)


_shared_models: WeakValueDictionary[tuple[Path, str, str, int], Model] = WeakValueDictionary()


def get_shared_model(model: str, device: str, threads: int) -> Model:
    """Return one `Model` for all live pipelines with equal arguments, so that they share its networks."""
    directory = find_model_directory(model).resolve()
    verified = Model(directory, device, threads)
    key = (directory, compute_sha256(directory / MANIFEST_FILE), verified.provider, threads)
    return _shared_models.setdefault(key, verified)
