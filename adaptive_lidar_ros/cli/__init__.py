"""The `adaptive-lidar` command. Subcommands defer their imports, so that `--help` loads no NumPy."""
