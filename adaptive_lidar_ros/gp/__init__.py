"""The Gaussian process over log-depth: its kernels and its posterior."""
