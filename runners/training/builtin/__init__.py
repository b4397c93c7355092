"""Trains the built-in models on their generated tasks."""
