"""Steerable scanners: their limits, the firing order of their rays, and their simulation."""
