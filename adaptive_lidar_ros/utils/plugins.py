"""Planners and completers given by name, as `package.module:name`, or as objects."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TypeVar, cast

from .exceptions import ConfigurationError

Component = TypeVar("Component")


def get_component_name(component: object) -> str:
    """Return a name unchanged, and `module:name` for a function or another callable."""
    if not callable(component):
        return str(component)
    return f"{component.__module__}:{getattr(component, '__name__', type(component).__name__)}"


def resolve_component(component: str | Component, built_in: Mapping[str, Component]) -> Component:
    if not isinstance(component, str):
        return component
    if component in built_in:
        return built_in[component]
    try:
        imported = resolve_name(component)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"cannot import {component} ({error}): check the name and PYTHONPATH"
        ) from error
    if not callable(imported):
        raise ConfigurationError(
            f"{component} must be a function or a callable object, not {type(imported).__name__}"
        )
    return cast(Component, imported)
