"""Trains an indicator for NI Sampling: collect trajectories, then fit to their labels."""
