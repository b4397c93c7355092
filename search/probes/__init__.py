"""Figures that need the samplers or the model, and so torch."""
