"""Merges a LoRA adapter, as PEFT saves it, into a model's weights: W += scale * B @ A."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.models.checkpoint import ADAPTER_CONFIG, Checkpoint
from runners.models.weights import open_weights

_FACTOR = re.compile(r"(.+)\.lora_(embedding_)?([AB])(?:\.weight)?")
_NOT_IMPLEMENTED = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication"),
    *("trainable_token_indices", "target_parameters", "alora_invocation_tokens", "arrow_config"),
)
# The other initialisations (PiSSA, OLoRA, LoftQ and so on) alter the base weights too.
_PLAIN_INITIALISATIONS = (None, True, False, "gaussian", "eva", "orthogonal")


def check_adapter(checkpoint: Checkpoint) -> None:
    """Refuse, from its config alone, an adapter that is more than plain LoRA."""
    config = checkpoint.read_json(ADAPTER_CONFIG)
    unusual = [key for key in _NOT_IMPLEMENTED if config.get(key)]
    if config.get("peft_type") != "LORA":
        unusual.append("peft_type")
    if config.get("init_lora_weights") not in _PLAIN_INITIALISATIONS:
        unusual.append("init_lora_weights")
    if unusual:
        raise InputError(
            f"{ADAPTER_CONFIG} sets {unusual[0]} to {config.get(unusual[0])!r}, which is not "
            "implemented. Merge the adapter with PEFT, and give the merged model."
        )
    if not isinstance(config.get("lora_alpha"), int | float):
        raise InputError(f"{ADAPTER_CONFIG} has no number for lora_alpha.")


@torch.no_grad()
def merge_adapter(checkpoint: Checkpoint, weights: Mapping[str, Tensor]) -> None:
    """Alter `weights`, which go by their names in the checkpoint. Tied ones are one object."""
    for path in checkpoint.adapter_files():
        with open_weights(path) as file:
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not stored:
            raise InputError(f"{path} holds no tensors.")
        try:
            _merge(stored, checkpoint.read_json(ADAPTER_CONFIG), weights)
        except InputError as error:
            raise InputError(f"Cannot merge {path}: {error}") from None


def _merge(
    stored: Mapping[str, Tensor], config: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> None:
    factors: dict[tuple[str, bool], dict[str, Tensor]] = {}
    for key, tensor in stored.items():
        name = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if factor := _FACTOR.fullmatch(name):
            factors.setdefault((factor[1], bool(factor[2])), {})[factor[3]] = tensor
        else:  # a module or a bias that was trained whole
            _target(weights, name, tensor.shape).copy_(tensor)
    for (module, is_embedding), pair in factors.items():
        if len(pair) < 2 or pair["A"].shape[:1] != pair["B"].shape[1:]:
            raise InputError(f"the two factors of {module} are not both there, with one rank.")
        a, b = pair["A"].float(), pair["B"].float()
        if is_embedding or config.get("fan_in_fan_out"):
            a, b = b.T, a.T
        target = _target(weights, f"{module}.weight", (len(b), a.shape[1]))
        scale = _scale(config, module, rank=len(a))
        target.copy_(target.float().addmm(b.to(target.device), a.to(target.device), alpha=scale))


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    matching = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = next(matching, config["lora_alpha"])
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def _target(weights: Mapping[str, Tensor], name: str, shape: tuple[int, ...]) -> Tensor:
    if name not in weights:
        raise InputError(f"it alters {name}, which the model lacks.")
    target = weights[name]
    if target.shape != shape:
        is_resized = target.shape[1:] == shape[1:] and re.search("embed|wte|head|ff_out", name)
        advice = " If its vocabulary was resized, merge it with PEFT and give the merged folder."
        raise InputError(
            f"it gives {name} the shape {list(shape)}, not {list(target.shape)}."
            + (advice if is_resized else "")
        )
    if sum(other is target for other in weights.values()) > 1:
        raise InputError(f"it alters {name}, which is tied to another tensor.")
    return target
