"""Reads a stored run into tables, a recommendation and a report."""
