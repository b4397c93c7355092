"""Serving engines as samplers: llama.cpp, vLLM, SGLang, and any server that is already running."""
