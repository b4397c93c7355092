"""Estimates the memory that decoding takes, from a model's shape alone."""

from dataclasses import dataclass

import torch

from runners.models.hf.causal_lm import CausalShape
from runners.models.hf.diffusion_gemma import GemmaShape
from runners.models.model import ModelInfo
from runners.models.network import Shape

_LOGIT_COPIES_BYTES = 8  # a float32 softmax and one more copy, beside the logits themselves
_ROWS_VERIFIED = 64  # a large tree
_WIDEST_BLOCK = 64  # of a block-causal model, whose passes read only one
_DRAW_COPIES = 4  # DiffusionGemma keeps the last pass's logits, and draws in float64


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory that a worker needs, in bytes."""

    weights: int
    working: int
    """The cache, one layer's activations and the logits of the widest pass."""


def estimate_memory(
    model: ModelInfo, dtype: torch.dtype, batch: int, prompt_length: int, gen_length: int
) -> MemoryEstimate:
    shape, size, length = model.shape, dtype.itemsize, prompt_length + gen_length
    if isinstance(shape, Shape):
        cache = 2 * shape.layers * shape.kv_heads * shape.head_size
        per_token, read = cache + 3 * shape.mlp_width + 6 * shape.width, gen_length
        if experts := shape.experts:
            per_token += experts.per_token * (3 * experts.width + 5 * shape.width)
        if model.trained_block:
            read = min(read, max(model.trained_block, _WIDEST_BLOCK))
    elif isinstance(shape, GemmaShape):
        per_token, read = shape.cache_width + 64 * shape.width, _DRAW_COPIES * shape.canvas_length
    elif isinstance(shape, CausalShape):  # at most: grouped heads make the cache smaller
        per_token, read = (2 * shape.layers + 16) * shape.width, _ROWS_VERIFIED
    else:  # a masked LM's head runs at every position, and dwarfs the rest
        per_token, read = shape.vocabulary, gen_length
    logits = read * shape.vocabulary * (size + _LOGIT_COPIES_BYTES)
    return MemoryEstimate(shape.parameters * size, batch * (length * per_token * size + logits))
