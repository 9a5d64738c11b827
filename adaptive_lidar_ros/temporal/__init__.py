"""Returns kept across frames."""
