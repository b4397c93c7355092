"""Recognises the model that an indicator was trained for."""

from contextlib import suppress
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from runners.models.model import Model, ModelInfo

# Indicator files hold a sample taken by these numbers, so a change needs a new format version.
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 64, 2


def fingerprint(model: Model) -> list[float]:
    """Summarise a model's weights in a few numbers.

    Unlike a hash of the files, it survives copying, sharding and, nearly, a change of dtype.
    """
    return _sample(model.network.input_embedding, model.info)


def fingerprint_on_disk(info: ModelInfo) -> list[float] | None:
    """Take the fingerprint without loading the model. None if its weights are not at hand."""
    checkpoint = info.checkpoint
    if (
        info.embedding_tensor is None
        or checkpoint.commit
        or checkpoint.has_adapter
        or not checkpoint.folder.is_dir()
    ):
        return None
    for path in checkpoint.weight_files():
        with suppress(SafetensorError), torch.device("cpu"), safe_open(path, "pt") as file:
            return _sample(file.get_slice(info.embedding_tensor), info)
    return None


def _sample(embedding: Any, info: ModelInfo) -> list[float]:
    stride = max(1, info.shape.vocabulary // _SAMPLED_ROWS)
    values: Tensor = embedding[::stride, :_SAMPLED_COLUMNS]
    return values.flatten().tolist()


def same_weights(ours: list[float], theirs: list[float]) -> bool:
    """Say whether two fingerprints agree, to within the rounding of bfloat16 and float16."""
    return len(ours) == len(theirs) and all(
        abs(a - b) <= abs(a) / 128 + 1e-7 for a, b in zip(ours, theirs, strict=True)
    )
