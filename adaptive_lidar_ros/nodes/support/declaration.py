"""Declares a typed definition of parameters on a node."""

from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from .parameters import ALL_NAMES, Schema, describe_valid_values, validate_parameters


def declare_settings(node: Node, schema: type[Schema], read_only: bool = False) -> Schema:
    """Declare and return the node's parameters. Other nodes' names are ignored: they may share a file."""
    other_node_names = ALL_NAMES - set(schema.model_fields)
    # rclpy has no public view of undeclared overrides, which include misspelt names.
    given = {name: override.value for name, override in node._parameter_overrides.items()}
    settings = validate_parameters(
        schema,
        {name: given[name] for name in given if name not in other_node_names and not is_built_in(name)},
    )
    for name, field in schema.model_json_schema()["properties"].items():
        descriptor = _create_descriptor(field, describe_valid_values(schema, name))
        descriptor.read_only = read_only
        node.declare_parameter(name, getattr(settings, name), descriptor, ignore_override=True)
    return settings


def is_built_in(name: str) -> bool:
    return name in {"use_sim_time", "start_type_description_service"} or name.startswith("qos_overrides.")


def _create_descriptor(field: dict[str, Any], constraints: str) -> ParameterDescriptor:
    # The schema checks types, and accepts 50 for 50.0.
    descriptor = ParameterDescriptor(
        description=field["description"], additional_constraints=constraints, dynamic_typing=True
    )
    if "maximum" in field:
        low, high = field["minimum"], field["maximum"]
        if field["type"] == "integer":
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(low), to_value=float(high))
            ]
    return descriptor
