"""Reads and writes drafters in the layout of the released DFlash checkpoints."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from runners.common.errors import InputError
from runners.models.drafters.config import (
    ASSUMED,
    WEIGHTS,
    DrafterConfig,
    check_assumed,
    read_config,
    write_config,
)
from runners.models.drafters.dflash import AttentionSpan, DFlash, DFlashShape
from runners.models.weights import read_tensors, write_tensors

_ARCHITECTURE = "DFlashDraftModel"
# The authors' loader takes any architecture for its own. So the ablation also has a model type
# that transformers refuses, and keeps its mask token in a section that they do not read.
_INPUT_ONLY_ARCHITECTURE, _INPUT_ONLY_TYPE = "DFlashInputOnlyDraftModel", "dflash_input_only"
_ASSUMED = ASSUMED | {
    "use_swa": False,
    "shift_label": False,
    "input_embedding_scale": 1,
    "output_multiplier": 1,
    "final_logit_softcapping": None,
}


class _Config(DrafterConfig):
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt = 128
    rope_theta: PositiveFloat
    num_target_layers: PositiveInt
    mask_token_id: NonNegativeInt
    block_size: PositiveInt = 16
    target_layer_ids: list[int] | None = None
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    sliding_window: PositiveInt | None = None
    use_sliding_window: bool = False
    is_causal: bool | None = None
    causal: bool | None = None


def spread_layers(target_layers: int, count: int) -> list[int]:
    """Choose target layers by the released rule: evenly from the second to the third last."""
    if count == 1:
        return [target_layers // 2]
    return [round(1 + i * (target_layers - 4) / (count - 1)) for i in range(count)]


def read_shape(folder: Path) -> DFlashShape:
    shape = read_config(folder, "dflash", _shape)
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"Drafter {folder} has no {WEIGHTS}.")
    return shape


def _shape(given: dict[str, Any]) -> DFlashShape:
    named = given.get("architectures")
    input_only = named == [_INPUT_ONLY_ARCHITECTURE]
    if named != [_ARCHITECTURE] and not input_only:
        raise InputError(f"its architecture is {named}, and only {_ARCHITECTURE} is implemented.")
    section = given.get(_section(input_only))
    own = {k: v for k, v in section.items() if v is not None} if isinstance(section, dict) else {}
    if unknown := sorted(own.keys() - _Config.model_fields.keys() - _ASSUMED.keys()):
        raise InputError(f"it sets {_section(input_only)}.{unknown[0]}, which is not implemented.")
    given |= own
    check_assumed(given, _ASSUMED)
    config = _Config.model_validate(given)
    targets = config.num_target_layers
    features = config.target_layer_ids or spread_layers(targets, config.num_hidden_layers)
    if not all(-1 <= layer < targets for layer in features):
        raise InputError(f"target_layer_ids {features} do not fit a target of {targets} layers.")
    if config.mask_token_id >= config.vocab_size:
        raise InputError(f"mask_token_id is outside the vocabulary of {config.vocab_size}.")
    spans = _spans(config)
    if input_only and set(spans) != {AttentionSpan()}:
        raise InputError("an input-only drafter cannot have causal or sliding layers.")
    return DFlashShape(
        width=config.hidden_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_size=config.head_dim,
        mlp_width=config.intermediate_size,
        rope_theta=config.rope_theta,
        norm_eps=config.rms_norm_eps,
        spans=spans,
        block_size=config.block_size,
        mask_id=config.mask_token_id,
        feature_layers=tuple(features),
        target_layers=targets,
        vocabulary=config.vocab_size,
        input_only=input_only,
    )


def _section(input_only: bool) -> str:
    return "input_only_config" if input_only else "dflash_config"


def _spans(config: _Config) -> tuple[AttentionSpan, ...]:
    sliding = [kind == "sliding_attention" for kind in config.layer_types or ()]
    sliding = sliding or [False] * config.num_hidden_layers
    if len(sliding) != config.num_hidden_layers:
        raise InputError(f"layer_types does not list {config.num_hidden_layers} layers.")
    if any(sliding) and config.sliding_window is None:
        raise InputError("it has sliding layers, but no sliding_window.")
    if config.use_sliding_window and not config.layer_types:
        raise InputError("it sets use_sliding_window, but no layer_types say which layers slide.")
    if {config.causal, config.is_causal} == {True, False}:
        raise InputError("its causal and is_causal disagree.")
    causal = config.is_causal if config.causal is None else config.causal
    return tuple(
        AttentionSpan(
            causal=slides if causal is None else causal,
            window=config.sliding_window if slides else None,
        )
        for slides in sliding
    )


def check_drafter_weights(folder: Path, shape: DFlashShape) -> None:
    """Refuse a file whose header does not fit `shape`."""
    read_tensors(_meta_tensors(shape), [folder / WEIGHTS])


@lru_cache
def _meta_tensors(shape: DFlashShape) -> Mapping[str, torch.Tensor]:
    with torch.device("meta"):
        return DFlash(shape).requires_grad_(False).tensors()


def load_drafter(folder: Path, device: torch.device, dtype: torch.dtype) -> DFlash:
    with torch.device("meta"):
        drafter = DFlash(read_shape(folder)).requires_grad_(False).to(dtype)
    read_tensors(drafter.to_empty(device=device).tensors(), [folder / WEIGHTS])
    return drafter


def save_drafter(drafter: DFlash, folder: Path, max_length: int) -> None:
    """Write a drafter whose layers all see everything, as those that we train do."""
    shape = drafter.shape
    own = {"mask_token_id": shape.mask_id, "target_layer_ids": shape.feature_layers}
    config = {
        "architectures": [_INPUT_ONLY_ARCHITECTURE if shape.input_only else _ARCHITECTURE],
        "model_type": _INPUT_ONLY_TYPE if shape.input_only else "qwen3",
        "dtype": "bfloat16",
        "num_hidden_layers": len(shape.spans),
        "layer_types": ["full_attention"] * len(shape.spans),
        "rope_theta": shape.rope_theta,
        "max_position_embeddings": max_length,
        "vocab_size": shape.vocabulary,
        "num_target_layers": shape.target_layers,
        "block_size": shape.block_size,
        _section(shape.input_only): own,
    }
    write_tensors(drafter.tensors(), folder / WEIGHTS, torch.bfloat16)
    write_config(folder, shape.layer, config)
