"""Metrics, their intervals, and Pareto frontiers. No I/O."""
