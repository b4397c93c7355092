"""Measurements of how a model decodes, made outside any sweep."""
