"""Checkpoints, and the networks that run them."""
