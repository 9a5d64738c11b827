"""`--recipe paper`: Deep Adaptive LiDAR at its published sizes and settings."""
