"""Trains the built-in models on the `arithmetic` task."""
