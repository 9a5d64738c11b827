"""The networks of a model, and their shared layers."""
