"""Returns to dense depth: one completer a file, and one finishing stage for all."""
