"""Exceptions, array types, size limits and file access."""
