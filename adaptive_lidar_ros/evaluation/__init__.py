"""Evaluation against ground truth: metrics, parameter sweeps, reports and the runtime benchmark."""
