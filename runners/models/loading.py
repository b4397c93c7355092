"""Finds a checkpoint's architecture, checks that the model fits a device, and loads it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from runners.common.errors import InputError
from runners.common.model_options import ModelOptions
from runners.models.checkpoint import Checkpoint
from runners.models.custom.architectures import RegisteredNetwork, RemoteCausalCode, RemoteCode
from runners.models.custom.loaded import as_model_section
from runners.models.custom.registry import find_network
from runners.models.custom.remote_code import has_code, model_reference
from runners.models.device import choose_device, choose_dtype, device_name, in_gib, total_memory
from runners.models.drafters.config import is_speculators_format
from runners.models.families import FAMILIES
from runners.models.hf.causal_lm import CausalArchitecture
from runners.models.hf.diffusion_gemma import GemmaArchitecture
from runners.models.hf.masked_lm import MaskedArchitecture
from runners.models.lora import check_adapter
from runners.models.model import KINDS, Architecture, Model, ModelInfo, given_mask_id

ARCHITECTURES: list[Architecture] = [
    *FAMILIES.values(),
    GemmaArchitecture(),
    MaskedArchitecture(),
    CausalArchitecture(),
]
"""A checkpoint is run by the first that matches its config."""
_LOGIT_COPIES_BYTES = 8  # A float32 softmax and one more copy, beside the logits themselves.


def inspect_model(source: str | Path | Checkpoint, revision: str | None = None) -> ModelInfo:
    """Describe a model from its config and tokenizer, without reading its weights."""
    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint.find(source, revision)
    source, has_own_loader = checkpoint.source, bool(checkpoint.options.network)
    config = checkpoint.read_json("config.json", optional=has_own_loader)
    if is_speculators_format(config):
        raise InputError(f"'{source}' is a drafter in the speculators format, and not a model.")
    architecture = _architecture(checkpoint, config)
    tokenizer = architecture.load_tokenizer(checkpoint)
    try:
        if config.get("quantization_config") and not has_own_loader:
            raise InputError("config.json sets quantization_config, which is not implemented.")
        if checkpoint.has_adapter:
            check_adapter(checkpoint)
        info = architecture.inspect(checkpoint, config, tokenizer)
        _check_options(info)
        return info
    except KeyError as missing:
        raise InputError(f"Model '{source}': config.json has no {missing}.") from None
    except InputError as error:
        raise InputError(f"Model '{source}': {error}") from None


def _architecture(checkpoint: Checkpoint, config: Mapping[str, Any]) -> Architecture:
    """Choose what runs a checkpoint: the user's function, its own code if trusted, or ours."""
    options, reference = checkpoint.options, model_reference(config)
    known = next((each for each in ARCHITECTURES if each.matches(config)), None)
    diffusion = None if isinstance(known, CausalArchitecture) else known
    if options.network:
        find_network(options.network)
        return RegisteredNetwork(diffusion)
    # Fine-tuning one of our families often keeps its auto_map, and leaves its code behind.
    is_ours = known in FAMILIES.values()
    if options.trust_remote_code and reference and (not is_ours or has_code(checkpoint, reference)):
        return RemoteCausalCode() if options.attention == "causal" else RemoteCode(diffusion)
    if known:
        return known
    advice = (
        "It comes with its own code, which is run only with model.trust_remote_code: true."
        if reference
        else "It has no model under auto_map for model.trust_remote_code to load, so register "
        "its network with @runners.network, and name that in model.network."
    )
    raise InputError(
        f"Model '{checkpoint.source}' is of type '{config.get('model_type')}'. {advice} The types "
        f"that need neither are: {', '.join(each.name for each in ARCHITECTURES)}."
    )


def _check_options(info: ModelInfo) -> None:
    """Refuse an option that the model's architecture did not take up."""
    options = info.checkpoint.options
    if options.attention and KINDS[options.attention] is not info.kind:
        raise InputError(
            f"it is {info.kind.value}, so model.attention cannot be {options.attention}. "
            "To run it in another way, load it through model.network."
        )
    if options.shifted not in (None, info.shifted):
        raise InputError(
            f"its logits are {'shifted' if info.shifted else 'not shifted'}, so model.shifted "
            f"cannot be {str(options.shifted).lower()}."
        )
    if given_mask_id(info.checkpoint, info.tokenizer) not in (None, info.mask_id):
        own = f"its mask token has id {info.mask_id}" if info.mask_id >= 0 else "it has no mask"
        raise InputError(f"{own}, so model.mask_token cannot be {options.mask_token!r}.")


def load_model(
    source: str | Path | nn.Module,
    device: str = "auto",
    dtype: str = "auto",
    revision: str | None = None,
    **options: Any,
) -> Model:
    """Load `builtin`, a folder or a hub id, or take a module that is already loaded.

    `device` auto is CUDA where there is one. `dtype` auto is bfloat16 on CUDA, else float32.
    `options` are the other keys of a space's `model`, such as `attention`. No code from the
    checkpoint is run without `trust_remote_code`. A module keeps its own device and dtype under
    auto, is put in evaluation mode, and also takes `tokenizer`.
    """
    if isinstance(source, nn.Module):
        given = options | {"device": device, "dtype": dtype, "revision": revision}
        with as_model_section(source.eval(), given) as section:
            model = load_model(section.pop("path"), **section)
        named = replace(model.info.checkpoint, source=type(source).__name__)
        return replace(model, info=replace(model.info, checkpoint=named))
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    checkpoint = Checkpoint.find(source, revision, options=ModelOptions.parse(options))
    return load_weights(inspect_model(checkpoint), place, precision)


@torch.inference_mode(False)  # The caller's mode would make weights that autograd refuses.
def load_weights(info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Model:
    check_weights_fit(info, device, dtype)
    # cuDNN's attention builds a plan for each new shape, which would be timed as decoding.
    torch.backends.cuda.enable_cudnn_sdp(False)
    network = info.architecture.load(info, device, dtype)
    return Model(info.architecture.verify(info, network), network, device, dtype)


def check_weights(info: ModelInfo) -> None:
    """Fetch the weights, and refuse files that are cut short or do not fit the config."""
    info.checkpoint.fetch()
    info.architecture.check_weights(info)


def check_weights_fit(info: ModelInfo, device: torch.device, dtype: torch.dtype) -> None:
    """Refuse a model whose weights alone need more memory than `device` has."""
    parameters = info.shape.parameters
    if device.type != "meta" and (need := parameters * dtype.itemsize) > total_memory(device):
        narrower = "set model.dtype: bfloat16, or " if dtype.itemsize > 2 else ""
        raise InputError(
            f"Model '{info.name}' is too large: its {parameters:,} parameters take {in_gib(need)} "
            f"in {str(dtype).removeprefix('torch.')}, and {device_name(device)} has "
            f"{in_gib(total_memory(device))}. A worker holds the whole model on one device, so "
            f"{narrower}use a smaller model or a larger device."
        )


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory that a worker needs, in bytes."""

    weights: int
    working: int
    """The cache, one layer's activations and the logits of the widest pass."""


def estimate_memory(
    model: ModelInfo, dtype: torch.dtype, batch: int, prompt_length: int, gen_length: int
) -> MemoryEstimate:
    shape, size, read = model.shape, dtype.itemsize, model.most_positions_read or gen_length
    activations = (prompt_length + gen_length) * shape.numbers_per_token * size
    logits = read * shape.vocabulary * (size + _LOGIT_COPIES_BYTES)
    return MemoryEstimate(shape.parameters * size, batch * (activations + logits))
