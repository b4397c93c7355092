"""Our benchmarks, behind `search bench`."""
