"""Generate docs/reference.md from the definitions of options, node parameters and launch arguments.

Usage: python scripts/generate_reference.py
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from typer.main import get_group

from adaptive_lidar_ros.cli.main import app
from adaptive_lidar_ros.nodes.support.launching import ARGUMENTS
from adaptive_lidar_ros.nodes.support.parameters import SCHEMAS, describe_valid_values

OUTPUT_PATH = Path(__file__).parents[1] / "docs/reference.md"

_INTRODUCTION = """# Reference

Command-line options, node parameters and launch arguments. `python scripts/generate_reference.py` generates
this page from their definitions. `adaptive-lidar COMMAND --help` also gives each option's limits."""
_HOST_DEPENDENT_DEFAULTS = {("train", "workers"): "by core count"}


def render_reference() -> str:
    blocks = [_INTRODUCTION, *_render_commands(), *_render_parameters(), *_render_launch_arguments()]
    return "\n\n".join(blocks) + "\n"


def _render_commands() -> list[str]:
    """Options that are identical in several commands go in one table, and the rest under their command."""
    commands = get_group(app).commands
    commands_by_row = defaultdict(list)
    for name, command in commands.items():
        for parameter in command.params:
            commands_by_row[_describe_option(name, parameter)].append(name)
    shared_rows = [(*row, ", ".join(names)) for row, names in commands_by_row.items() if len(names) > 1]
    header = ["Option", "Default", "Description"]
    blocks = ["## Command line", "### Shared options"]
    blocks.append(_render_table([*header, "Commands"], sorted(shared_rows, key=lambda row: row[0])))
    for name, command in commands.items():
        blocks += [f"### {name}", str(command.help).splitlines()[0]]
        if rows := [row for row, names in commands_by_row.items() if names == [name]]:
            blocks.append(_render_table(header, rows))
    return blocks


def _describe_option(command_name: str, parameter: Any) -> tuple[str, str, str]:
    """Return the names, default and description. A `[default: ...]` in the help text is the default."""
    names = [*parameter.opts, *parameter.secondary_opts]
    if not names[0].startswith("-"):
        names = [parameter.name.upper() if parameter.metavar is None else parameter.metavar.strip("[]")]
    description, *documented_default = re.split(r" ?\[default: (.*)\]$", parameter.help)
    if documented_default:
        default = documented_default[0]
    elif parameter.required:
        default = "required"
    else:
        default = _format_value(parameter.default)
    default = _HOST_DEPENDENT_DEFAULTS.get((command_name, parameter.name), default)
    return _format_names(names), default, description


def _render_parameters() -> list[str]:
    """Return one table for each set of nodes that share parameters."""
    nodes_by_row = defaultdict(list)
    for node, schema in SCHEMAS.items():
        for name, field in schema.model_fields.items():
            description = field.description or ""
            row = f"`{name}`", _format_value(field.default), describe_valid_values(schema, name), description
            nodes_by_row[row].append(node)
    rows_by_nodes = defaultdict(list)
    for row, nodes in nodes_by_row.items():
        rows_by_nodes[", ".join(nodes)].append(row)
    blocks = ["## Node parameters"]
    for title, rows in rows_by_nodes.items():
        blocks += [f"### {title}", _render_table(["Parameter", "Default", "Values", "Description"], rows)]
    return blocks


def _render_launch_arguments() -> list[str]:
    names_by_definition = defaultdict(list)
    for name, definition in ARGUMENTS.items():
        names_by_definition[definition].append(name)
    rows = [
        (_format_names(names), _format_value(default), description)
        for (default, description), names in names_by_definition.items()
    ]
    return ["## Launch arguments", _render_table(["Argument", "Default", "Description"], rows)]


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_value(value: object) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table without padding, so that an edit changes only its own row."""
    return "\n".join(f"|{'|'.join(row)}|" for row in (header, ["---"] * len(header), *rows))


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
