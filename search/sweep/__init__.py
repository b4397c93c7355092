"""Runs a sweep: ask, decode, store, tell."""
