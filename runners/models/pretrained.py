"""Builds and loads the models that transformers runs, with none of a checkpoint's own code."""

from typing import Any

import torch

from runners.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.text import quiet_transformers

_NO_LIMIT = 10**9


def build_empty(auto_class: Any, checkpoint: Checkpoint) -> Any:
    """The model without its weights."""
    from transformers import AutoConfig

    try:
        with quiet_transformers(), torch.device("meta"):
            config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
            return auto_class.from_config(config, trust_remote_code=False)
    except Exception as error:  # each architecture checks its config in its own way
        raise InputError(f"transformers cannot build it: {error}") from None


def position_limit(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or _NO_LIMIT


def load_pretrained(
    auto_class: Any, kind: str, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype
) -> Any:
    checkpoint.weight_files()  # fetches them, or says which is missing
    try:
        with quiet_transformers():
            model, report = auto_class.from_pretrained(
                checkpoint.folder,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,  # so that the report names them
                output_loading_info=True,
            )
    except Exception as error:  # from safetensors, torch or the architecture
        raise InputError(f"Cannot load the weights of '{checkpoint.source}': {error}") from None
    # transformers fills these at random, as for a checkpoint saved without its head.
    unfilled = sorted({*report["missing_keys"], *(m[0] for m in report["mismatched_keys"])})
    if unfilled:
        raise InputError(
            f"Model '{checkpoint.source}' lacks {len(unfilled)} of the tensors that its config "
            f"implies for a {kind}, or has them in other shapes, among them {unfilled[0]}."
        )
    return model.to(device).requires_grad_(False).eval()
