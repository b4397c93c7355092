"""Reads EAGLE-3 drafters in the authors' layout and in SpecForge's, and writes the latter."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt
from torch import Tensor

from runners.common.errors import InputError
from runners.models.drafters.config import (
    ASSUMED,
    WEIGHTS,
    DrafterConfig,
    check_assumed,
    read_config,
    write_config,
)
from runners.models.drafters.eagle3 import Eagle3, Eagle3Shape
from runners.models.layers import LayerShape
from runners.models.trained import PICKLED_WEIGHTS
from runners.models.weights import check_tensors, read_all, read_pickled, write_tensors

_ASSUMED = ASSUMED | {
    "target_layer_ids": None,
    "use_last_layernorm": True,
    "use_input_layernorm_in_first_layer": True,
    "fc_norm": False,
    "norm_output": True,
    "norm_before_fc": False,
    "norm_before_residual": False,
    "use_sliding_window": False,
    "use_aux_hidden_state": True,
}


class _LayerIds(BaseModel):
    eagle_aux_hidden_state_layer_ids: (
        Annotated[tuple[Annotated[int, Field(ge=-1)], ...], Field(min_length=3, max_length=3)]
        | None
    ) = None


class _Eagle3Config(DrafterConfig, _LayerIds):
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    rope_theta: PositiveFloat = 10_000
    draft_vocab_size: PositiveInt | None = None


def _shape(given: dict[str, Any]) -> Eagle3Shape:
    if isinstance(section := given.get("eagle_config"), dict):
        given |= section
    if (layers := given.get("aux_hidden_states_layer_ids")) is not None:
        # AngelSlim's key. Beside it, the usual key is in vLLM's numbering, which is one higher.
        given["eagle_aux_hidden_state_layer_ids"] = layers
    if other := set(given.get("layer_types") or ()) - {"full_attention"}:
        raise InputError(f"its layer_types has {other.pop()}, which is not implemented.")
    check_assumed(given, _ASSUMED | {"target_hidden_size": given.get("hidden_size")})
    config = _Eagle3Config.model_validate(given)
    width, heads = config.hidden_size, config.num_attention_heads
    layer = LayerShape(
        width=width,
        heads=heads,
        kv_heads=config.num_key_value_heads or heads,
        head_size=config.head_dim or width // heads,
        mlp_width=config.intermediate_size,
        norm_eps=config.rms_norm_eps,
    )
    return Eagle3Shape(
        layer,
        config.rope_theta,
        config.vocab_size,
        config.draft_vocab_size or config.vocab_size,
        config.eagle_aux_hidden_state_layer_ids,
    )


def _read(folder: Path) -> tuple[Eagle3, dict[str, Tensor]]:
    """Return an empty network on `meta`, and the tensors that have been checked to fit it."""
    shape = read_config(folder, "eagle3", _shape)
    if (path := folder / WEIGHTS).is_file():
        stored = read_all([path])
    elif (path := folder / PICKLED_WEIGHTS).is_file():
        stored = read_pickled(path)
    else:
        raise InputError(f"Drafter {folder} has neither {WEIGHTS} nor {PICKLED_WEIGHTS}.")
    # num_hidden_layers is the target's in some configs, so the layers are counted here.
    if any(re.match(r"(layers|midlayer)\.[1-9]", name) for name in stored):
        raise InputError(f"{path} holds several layers, and only one is implemented.")
    stored = {re.sub(r"^layers\.0\.", "midlayer.", name): t for name, t in stored.items()}
    if shape.draft_vocabulary == shape.vocabulary:
        stored |= {"d2t": torch.zeros(shape.vocabulary), "t2d": torch.ones(shape.vocabulary)}
        shape = replace(shape, has_head="lm_head.weight" in stored)
    with torch.device("meta"):
        drafter = Eagle3(replace(shape, has_embedding="embed_tokens.weight" in stored))
    check_tensors(drafter.tensors(), {name: t.shape for name, t in stored.items()}, path)
    _check_vocabulary(stored, path)
    return drafter.requires_grad_(False), stored


def _check_vocabulary(stored: Mapping[str, Tensor], path: Path) -> None:
    tokens = [row + offset for row, offset in enumerate(stored["d2t"].tolist())]
    if tokens != stored["t2d"].nonzero()[:, 0].tolist():
        raise InputError(f"d2t and t2d in {path} disagree on which tokens can be drafted.")


def read_eagle3_shape(folder: Path) -> Eagle3Shape:
    """Read the drafter's shape, and check that all its weights fit it."""
    return _read(folder)[0].shape


@torch.no_grad()
def load_eagle3(folder: Path, device: torch.device, dtype: torch.dtype) -> Eagle3:
    drafter, stored = _read(folder)
    for name, view in drafter.to(dtype).to_empty(device=device).tensors().items():
        view.copy_(stored[name])
    return drafter


def save_eagle3(drafter: Eagle3, folder: Path, max_length: int) -> None:
    shape = drafter.shape
    config = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "num_hidden_layers": 1,
        "rope_theta": shape.rope_theta,
        "max_position_embeddings": max_length,
        "vocab_size": shape.vocabulary,
        "draft_vocab_size": shape.draft_vocabulary,
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": shape.feature_layers},
    }
    write_tensors(drafter.tensors(), folder / WEIGHTS, torch.bfloat16)
    write_config(folder, shape.layer, config)
