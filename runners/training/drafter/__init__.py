"""Trains a DFlash drafter on its target's own responses."""
