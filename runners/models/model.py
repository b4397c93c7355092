"""A model as samplers see it: what it can do, and the network that does it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from runners.errors import InputError, suggest
from runners.models.causal_lm import CausalLM, CausalShape, is_causal_lm
from runners.models.checkpoint import Checkpoint
from runners.models.families import FAMILIES, Family
from runners.models.masked_lm import MaskedLM, MaskedShape, is_masked_lm
from runners.models.network import Network, Shape
from runners.models.text import Tokenizer
from runners.models.weights import load_network

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class ModelInfo:
    """All that is known without reading the weights, so that bad input is refused early."""

    checkpoint: Checkpoint
    family: Family | None
    """None for a masked or causal LM, which transformers runs."""
    shape: Shape | MaskedShape | CausalShape
    tokenizer: Tokenizer | None
    mask_id: int
    """-1 for a causal model, which has no mask."""
    eos_id: int
    end_ids: frozenset[int]
    """End of text and, where the model has one, end of turn."""
    max_length: int
    shifted: bool
    """Whether the row at position p predicts position p + 1."""
    has_cache: bool = True
    causal: bool = False

    @property
    def name(self) -> str:
        return self.checkpoint.source

    def encode(self, prompt: str, chat: bool | None = None) -> list[int]:
        if self.tokenizer is None:
            raise InputError(f"Model '{self.name}' has no tokenizer, so it needs token ids.")
        return self.tokenizer.encode(prompt, chat)

    def check_fits(self, prompt_length: int, gen_length: int) -> None:
        if prompt_length + gen_length > self.max_length:
            raise InputError(
                f"A prompt of {prompt_length} tokens plus gen_length {gen_length} exceeds the "
                f"{self.max_length} positions of model '{self.name}'."
            )


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    network: Network | MaskedLM | CausalLM
    device: torch.device
    dtype: torch.dtype


def inspect_model(source: str | Path, revision: str | None = None) -> ModelInfo:
    checkpoint = Checkpoint.find(source, revision)
    config = checkpoint.read_json("config.json")
    family = FAMILIES.get(str(config.get("model_type")))
    if family is None and not is_masked_lm(config) and not is_causal_lm(config):
        raise InputError(
            f"Model '{source}' is of type '{config.get('model_type')}'. The types that can be run "
            f"are: {', '.join(FAMILIES)}, and the masked and causal LMs of transformers."
        )
    tokenizer_class = family.tokenizer_class if family else "AutoTokenizer"
    tokenizer = Tokenizer.load(checkpoint, tokenizer_class, framed=family is None)
    try:
        if config.get("quantization_config"):
            raise InputError("config.json sets quantization_config, which is not implemented.")
        if family is None:
            describe = _masked_lm_info if is_masked_lm(config) else _causal_lm_info
            return describe(checkpoint, config, tokenizer)
        return _family_info(checkpoint, config, tokenizer, family)
    except KeyError as missing:
        raise InputError(f"Model '{source}': config.json has no {missing}.") from None
    except InputError as error:
        raise InputError(f"Model '{source}': {error}") from None


def _family_info(
    checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None, family: Family
) -> ModelInfo:
    shape = family.shape(config)
    mask_id, eos_id = config["mask_token_id"], config["eos_token_id"]
    max_length = config[family.max_length_key]
    end_of_turn = tokenizer.token_id(family.end_of_turn) if tokenizer else None
    end_ids = frozenset({eos_id} if end_of_turn is None else {eos_id, end_of_turn})
    return ModelInfo(
        checkpoint, family, shape, tokenizer, mask_id, eos_id, end_ids, max_length, family.shifted
    )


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


def _causal_lm_info(
    checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
) -> ModelInfo:
    shape = CausalShape.inspect(checkpoint)
    given = [config.get("eos_token_id"), tokenizer and tokenizer.backend.eos_token_id]
    if checkpoint.has("generation_config.json"):
        given.append(checkpoint.read_json("generation_config.json").get("eos_token_id"))
    listed = [token for ids in given for token in (ids if isinstance(ids, list) else [ids])]
    if not (ends := [token for token in listed if isinstance(token, int)]):
        raise InputError("neither a tokenizer nor config.json gives its eos_token_id.")
    return ModelInfo(
        checkpoint,
        None,
        shape,
        tokenizer,
        mask_id=-1,
        eos_id=ends[0],
        end_ids=frozenset(ends),
        max_length=shape.max_length,
        shifted=True,
        causal=True,
    )


def load_model(
    source: str | Path, device: str = "auto", dtype: str = "auto", revision: str | None = None
) -> Model:
    """Load `builtin`, a folder or a hub id. No code from the checkpoint is run.

    `device` auto is CUDA where there is one. `dtype` auto is bfloat16 on CUDA, else float32.
    """
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    info = inspect_model(source, revision)
    if isinstance(info.shape, CausalShape):
        return Model(info, CausalLM.load(info.checkpoint, place, precision), place, precision)
    if isinstance(info.shape, MaskedShape):
        masked_lm = MaskedLM.load(info.checkpoint, info.shape, place, precision)
        return Model(info, masked_lm, place, precision)
    assert info.family is not None
    files = info.checkpoint.weight_files()
    return Model(
        info, load_network(info.family, info.shape, files, place, precision), place, precision
    )


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(
            f"Unknown device '{name}'. {suggest(name, ['auto', 'cpu', 'cuda'])}"
        ) from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"Device '{name}' was asked for, but PyTorch finds no CUDA device here.")
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        return torch.bfloat16 if device.type == "cuda" else torch.float32
    name = str(name).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"Unknown dtype '{name}'. {suggest(name, ['auto', *DTYPES])}")
    return DTYPES[name]
