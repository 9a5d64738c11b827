"""The files that `run`, `demo` and `evaluate` write."""
