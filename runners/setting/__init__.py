"""Reads the sections of a space that decoding needs, and decodes with one saved setting."""
