"""Synthetic streets with exact depth and normals, rendered from a seed."""

from .street import TRAFFIC, Box, Street, StreetFrame, random_street

__all__ = ["TRAFFIC", "Box", "Street", "StreetFrame", "random_street"]
