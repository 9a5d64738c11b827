"""A model directory's `manifest.json`: its format version, its sizes, and a checksum for each file."""

import hashlib
from codecs import BOM_UTF8
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ..utils.exceptions import ModelError

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"


# A few easy held-out frames can fit a factor near 0, which would make every depth look certain.
StddevScale = Annotated[float, AfterValidator(lambda fitted: max(fitted, 0.5))]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: Literal[1]
    recipe: str
    tiles: int = Field(ge=16, le=8192)
    tokens: int = Field(ge=16, le=4096)
    max_depth_m: float = Field(gt=0)
    stddev_scale: dict[str, StddevScale]  # by completer, fitted on held-out frames
    sha256: dict[Annotated[str, Field(pattern=r"^\w+\.\w+$")], str]  # by file name

    @classmethod
    def read(cls, directory: Path) -> "Manifest":
        try:
            return cls.model_validate_json((directory / MANIFEST_FILE).read_bytes().removeprefix(BOM_UTF8))
        except ValidationError as error:
            detail = error.errors()[0]
            field = ".".join(map(str, detail["loc"])) or "its text"
            raise ModelError(
                f"{directory / MANIFEST_FILE} is corrupt or from a newer release ({field}: {detail['msg']}): "
                "copy the model directory again, or upgrade"
            ) from error

    def write(self, directory: Path) -> None:
        (directory / MANIFEST_FILE).write_text(self.model_dump_json(indent=2) + "\n")


def compute_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
