"""Chooses the setting to recommend, and tests whether it meets the `select` rule."""
