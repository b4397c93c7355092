"""Left-to-right decoding by a causal model, which checks a drafter's tree in each pass."""
