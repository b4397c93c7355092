"""A model as samplers see it: what it can do, and the network that does it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import torch

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.device import choose_device, choose_dtype, device_name, in_gib, total_memory
from runners.models.drafters.config import is_speculators_format
from runners.models.families import FAMILIES, Family
from runners.models.hf.causal_lm import CausalLM, CausalShape, is_causal_lm
from runners.models.hf.diffusion_gemma import GEMMA_TYPE, DiffusionGemma, GemmaShape
from runners.models.hf.masked_lm import MaskedLM, MaskedShape, is_masked_lm
from runners.models.lora import check_adapter, merge_adapter
from runners.models.network import Network, Shape
from runners.models.tokenizer import Messages, Tokenizer
from runners.models.weights import load_network, open_weights

AnyShape = Shape | MaskedShape | CausalShape | GemmaShape
AnyNetwork = Network | MaskedLM | CausalLM | DiffusionGemma


class ModelKind(Enum):
    """How a model attends and what it denoises, which decide the samplers that it takes."""

    BIDIRECTIONAL = "a bidirectional diffusion model"
    BLOCK_CAUSAL = "a block-causal diffusion model"
    UNIFORM_NOISE = "a diffusion model with no mask token"
    CAUSAL = "a causal model"


@dataclass(frozen=True)
class ModelInfo:
    """All that is known without reading the weights, so that bad input is refused early."""

    checkpoint: Checkpoint
    family: Family | None
    """None for a model that transformers runs."""
    shape: AnyShape
    tokenizer: Tokenizer | None
    mask_id: int
    """-1 for a model that has no mask."""
    eos_id: int
    end_ids: frozenset[int]
    """End of text and, where the model has one, end of turn."""
    max_length: int
    shifted: bool
    """Whether the row at position p predicts position p + 1."""
    has_cache: bool = True
    kind: ModelKind = ModelKind.BIDIRECTIONAL
    trained_block: int | None = None
    """The block size that a block-causal model was trained with."""

    @property
    def causal(self) -> bool:
        return self.kind is ModelKind.CAUSAL

    @property
    def can_share_passes(self) -> bool:
        """False where the cache is transformers', of which one row's part cannot be restored."""
        return self.kind not in (ModelKind.CAUSAL, ModelKind.UNIFORM_NOISE)

    @property
    def expert_share(self) -> float:
        """The share of a layer's routed experts that one token goes through; 0 if none is known."""
        if isinstance(self.shape, Shape) and (experts := self.shape.experts):
            return experts.per_token / experts.count
        return self.shape.expert_share if isinstance(self.shape, GemmaShape) else 0.0

    @property
    def name(self) -> str:
        return self.checkpoint.source

    def encode(
        self,
        prompt: str | Messages,
        chat: bool | None = None,
        add_bos_token: bool | None = None,
        thinking: bool = False,
    ) -> list[int]:
        if self.tokenizer is None:
            raise InputError(f"Model '{self.name}' has no tokenizer, so it needs token ids.")
        return self.tokenizer.encode(prompt, chat, add_bos_token, thinking)

    def check_fits(self, prompt_length: int, gen_length: int) -> None:
        if prompt_length + gen_length > self.max_length:
            raise InputError(
                f"A prompt of {prompt_length} tokens plus gen_length {gen_length} exceeds the "
                f"{self.max_length} positions of model '{self.name}'."
            )


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    network: AnyNetwork
    device: torch.device
    dtype: torch.dtype


def require_cache(model: ModelInfo, what: str) -> None:
    if not model.has_cache:
        raise InputError(f"{what} needs a key/value cache, which model '{model.name}' lacks.")


def require_bidirectional(model: ModelInfo, what: str) -> None:
    if model.kind is not ModelKind.BIDIRECTIONAL:
        raise InputError(
            f"{what} is for {ModelKind.BIDIRECTIONAL.value}, such as LLaDA, and '{model.name}' is "
            f"{model.kind.value}."
        )


def inspect_model(source: str | Path | Checkpoint, revision: str | None = None) -> ModelInfo:
    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint.find(source, revision)
    source, config = checkpoint.source, checkpoint.read_json("config.json")
    if is_speculators_format(config):
        raise InputError(f"'{source}' is a drafter in the speculators format, and not a model.")
    family = FAMILIES.get(str(config.get("model_type")))
    is_gemma = config.get("model_type") == GEMMA_TYPE
    if not (family or is_gemma or is_masked_lm(config) or is_causal_lm(config)):
        raise InputError(
            f"Model '{source}' is of type '{config.get('model_type')}'. The types that can be run "
            f"are: {', '.join(FAMILIES)}, {GEMMA_TYPE}, and the masked and causal LMs of "
            "transformers."
        )
    if family:
        tokenizer = Tokenizer.load(
            checkpoint, family.tokenizer_class, marks_no_thinking=family.marks_no_thinking
        )
    else:
        tokenizer = Tokenizer.load(checkpoint, "AutoTokenizer", framed=True)
    try:
        if config.get("quantization_config"):
            raise InputError("config.json sets quantization_config, which is not implemented.")
        if checkpoint.has_adapter:
            check_adapter(checkpoint)
        if family:
            return _family_info(checkpoint, config, tokenizer, family)
        if is_masked_lm(config):
            return _masked_lm_info(checkpoint, config, tokenizer)
        shape = GemmaShape.inspect(checkpoint) if is_gemma else CausalShape.inspect(checkpoint)
        return _maskless_info(checkpoint, tokenizer, shape)
    except KeyError as missing:
        raise InputError(f"Model '{source}': config.json has no {missing}.") from None
    except InputError as error:
        raise InputError(f"Model '{source}': {error}") from None


def _family_info(
    checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None, family: Family
) -> ModelInfo:
    shape = family.shape(config)
    masks = _token_ids("mask_token_id", checkpoint, tokenizer, shape, family.mask_token)
    ends = _token_ids("eos_token_id", checkpoint, tokenizer, shape, family.end_of_turn)
    length = config[family.max_length_key]
    return ModelInfo(
        checkpoint,
        family,
        shape,
        tokenizer,
        masks[0],
        ends[0],
        frozenset(ends),
        length,
        family.shifted,
        kind=ModelKind.BLOCK_CAUSAL if family.trained_block else ModelKind.BIDIRECTIONAL,
        trained_block=family.trained_block and _trained_block(checkpoint, config, family),
    )


def _trained_block(checkpoint: Checkpoint, config: Mapping[str, Any], family: Family) -> int | None:
    """SDAR's hub files may say it only in their name, as in `SDAR-4B-Chat-b16`."""
    if named := re.search(r"-b(\d+)$", Path(checkpoint.source).name):
        return int(named[1])
    given = config.get("block_size")
    return given if isinstance(given, int) else family.trained_block


def _token_ids(
    key: str,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer | None,
    shape: AnyShape,
    usual: str = "",
    required: bool = True,
) -> list[int]:
    """The ids that the config, the generation config and the tokenizer give for `key`, in order.

    Then comes the id of the token `usual`, if the tokenizer has it.
    """
    files = ("config.json", "generation_config.json")
    given = [checkpoint.read_json(name, optional=True).get(key) for name in files]
    if tokenizer:
        given += [getattr(tokenizer.backend, key), tokenizer.token_id(usual)]
    listed = [token for ids in given for token in (ids if isinstance(ids, list) else [ids])]
    found = [token for token in listed if isinstance(token, int) and 0 <= token < shape.vocabulary]
    if required and not found:
        raise InputError(f"neither a tokenizer nor config.json gives its {key}.")
    return found


def _masked_lm_info(
    checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
) -> ModelInfo:
    def special(*roles: str) -> list[int]:
        keys = [f"{role}_token_id" for role in roles]
        ids = [getattr(tokenizer.backend, key, None) for key in keys] if tokenizer else []
        for candidates in (ids, [config.get(key) for key in keys]):
            if found := [token for token in candidates if isinstance(token, int)]:
                return found
        raise InputError(f"neither a tokenizer nor config.json gives its {keys[0]}.")

    shape = MaskedShape.inspect(checkpoint, tokenizer)
    mask_id, ends = special("mask")[0], special("eos", "sep", "pad")
    ends += _token_ids("eos_token_id", checkpoint, tokenizer, shape, required=False)
    return ModelInfo(
        checkpoint,
        None,
        shape,
        tokenizer,
        mask_id,
        eos_id=ends[0],
        end_ids=frozenset(ends),
        max_length=shape.max_length,
        shifted=False,
        has_cache=False,
    )


def _maskless_info(
    checkpoint: Checkpoint, tokenizer: Tokenizer | None, shape: CausalShape | GemmaShape
) -> ModelInfo:
    is_causal = isinstance(shape, CausalShape)
    ends = _token_ids("eos_token_id", checkpoint, tokenizer, shape)
    return ModelInfo(
        checkpoint,
        None,
        shape,
        tokenizer,
        mask_id=-1,
        eos_id=ends[0],
        end_ids=frozenset(ends),
        max_length=shape.max_length,
        shifted=is_causal,
        kind=ModelKind.CAUSAL if is_causal else ModelKind.UNIFORM_NOISE,
    )


def load_model(
    source: str | Path, device: str = "auto", dtype: str = "auto", revision: str | None = None
) -> Model:
    """Load `builtin`, a folder or a hub id. No code from the checkpoint is run.

    `device` auto is CUDA where there is one. `dtype` auto is bfloat16 on CUDA, else float32.
    """
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    return load_weights(inspect_model(source, revision), place, precision)


def check_weights(info: ModelInfo) -> None:
    """Fetch the weights, and refuse files that are cut short or do not fit the config."""
    info.checkpoint.fetch()
    if info.family:
        load_weights(info, torch.device("meta"), torch.bfloat16)
        return
    for path in info.checkpoint.weight_files():  # only transformers knows what they must hold
        with open_weights(path):
            pass


def check_room(info: ModelInfo, device: torch.device, dtype: torch.dtype) -> None:
    """Refuse a model whose weights alone are more than `device` has. No weights are read."""
    parameters = info.shape.parameters
    if device.type != "meta" and (need := parameters * dtype.itemsize) > total_memory(device):
        narrower = "set model.dtype: bfloat16, or " * (dtype.itemsize > 2)
        raise InputError(
            f"Model '{info.name}' is too large: its {parameters:,} parameters take {in_gib(need)} "
            f"in {str(dtype).removeprefix('torch.')}, and {device_name(device)} has "
            f"{in_gib(total_memory(device))}. A worker holds the whole model on one device, so "
            f"{narrower}use a smaller model or a larger device."
        )


@torch.inference_mode(False)  # or the caller's mode makes weights that autograd refuses
def load_weights(info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Model:
    """Build the network that `info` describes, with its adapter merged."""
    check_room(info, device, dtype)
    # cuDNN's attention builds a plan for each new shape, which would be timed as decoding.
    torch.backends.cuda.enable_cudnn_sdp(False)
    checkpoint, shape = info.checkpoint, info.shape
    network: AnyNetwork
    if isinstance(shape, Shape):
        assert info.family is not None
        network = load_network(info.family, shape, checkpoint.weight_files(), device, dtype)
        weights = dict(info.family.tensors(network))
        if shape.tied_head:
            weights[f"{info.family.tensor_names['head']}.weight"] = network.embedding
    else:
        if isinstance(shape, CausalShape):
            network = CausalLM.load(checkpoint, device, dtype)
        elif isinstance(shape, GemmaShape):
            network = DiffusionGemma.load(checkpoint, device, dtype)
        else:
            network = MaskedLM.load(checkpoint, shape, device, dtype)
        weights = dict(network.model.named_parameters(remove_duplicate=False))
    merge_adapter(checkpoint, weights)
    return Model(info, network, device, dtype)
