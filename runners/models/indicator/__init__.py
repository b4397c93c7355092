"""NI Sampling's indicator: a small network that says which candidates are safe to commit."""
