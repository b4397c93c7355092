"""Commit rules, as pieces. `rules` has the functions that they are built from."""
