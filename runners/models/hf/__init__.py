"""The masked and causal language models that transformers runs."""
