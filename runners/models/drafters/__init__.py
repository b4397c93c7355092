"""The drafters of speculative decoding: each one's network, and its files."""
