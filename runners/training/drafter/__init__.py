"""Trains a drafter on its target's own responses."""
