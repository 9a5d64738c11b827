"""The model card: a model's training data, licence, command and scores."""

import textwrap
from pathlib import Path

from ..model import backbone
from .data.corpus import Corpus
from .paper_recipe import densedepth


def write_model_card(
    directory: Path, name: str, corpus: Corpus, parent: str | None, command: str, scores: str
) -> None:
    split, recipe = corpus.split, corpus.recipe
    streets = f", and {recipe.street_count} synthetic streets. Sky in the real frames is model-labelled"
    origin = f"The backbone, {backbone.REPOSITORY} (Oquab et al., Apache-2.0), is not part of them."
    if recipe.name == "paper":
        origin = f"They also carry those of {densedepth.REPOSITORY}, which was trained on ImageNet."
    if parent:
        origin += (
            "\n\nThey also carry the terms of the model that they started from.\nThose of the shipped "
            f"`driving` and `indoor` are non-commercial.\n\n{_format_code_block(parent)}"
        )
    text = f"""# Model card

{_format_code_block(name)}

A model for adaptive_lidar_ros, of the recipe `{recipe.name}`. Pass this directory as `model`.

## Data

{len(split.training_indices)} frames{streets if recipe.street_count else ""}.
Another {len(split.held_out_indices)} were held out.

## Licence

These weights carry the terms of the frames that they were trained on.
{origin}

## Command

{_format_code_block(command)}

## Scores

On {len(split.validation_frames)} held-out frames, with the generous scanner.
Each completer's stddev is fitted to them.

{scores}"""
    (directory / "README.md").write_text(text, encoding="utf-8")


def _format_code_block(text: str) -> str:
    """Return an indented block, in which user input is not interpreted as Markdown or HTML."""
    return textwrap.indent(text, "    ")
