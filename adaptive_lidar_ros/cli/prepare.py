"""`adaptive-lidar prepare`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from . import options


def prepare(
    output_directory: Annotated[
        Path, typer.Argument(help="A new directory, to copy to the robot.", metavar="DIRECTORY")
    ],
    model: options.Model = options.DEFAULTS.model,
) -> None:
    """Write a model directory that includes the backbone, for a robot without a network."""
    from ..model import backbone, manifest
    from ..model.model import Model
    from ..utils.files import write_atomically

    source = Model(model, device="cpu")
    with write_atomically(output_directory) as staging_path:
        staging_path.mkdir()
        for name in (
            manifest.MANIFEST_FILE,
            *source.manifest.sha256,
            *(card.name for card in source.directory.glob("*.md")),
        ):
            shutil.copyfile(source.directory / name, staging_path / name)
        shutil.copyfile(backbone.find_backbone(source.directory), staging_path / backbone.BACKBONE_FILE)
    print(f"Wrote {output_directory}. Copy it to the robot, and pass its path as the model.")
