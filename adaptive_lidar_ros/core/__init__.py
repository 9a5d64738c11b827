"""The types that layers exchange, settings and argument validation."""
