"""A learned unmasking policy: a small network that says which masks a pass commits."""
