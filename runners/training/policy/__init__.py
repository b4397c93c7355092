"""Trains an unmasking policy by reinforcement, on rollouts from the workers."""
