"""Trains models, drafters and indicators, on one shared loop."""
