"""Searches over recorded decodes, with no model."""
