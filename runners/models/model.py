"""A model as samplers see it: what it can do, and the network that does it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from runners.errors import InputError, suggest
from runners.models.checkpoint import Checkpoint
from runners.models.families import FAMILIES, Family
from runners.models.network import Network, Shape
from runners.models.text import Tokenizer
from runners.models.weights import load_network

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class ModelInfo:
    """All that is known without reading the weights, so that bad input is refused early."""

    checkpoint: Checkpoint
    family: Family
    shape: Shape
    tokenizer: Tokenizer | None
    mask_id: int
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
    network: Network
    device: torch.device
    dtype: torch.dtype


def inspect_model(source: str | Path, revision: str | None = None) -> ModelInfo:
    checkpoint = Checkpoint.find(source, revision)
    config = checkpoint.read_json("config.json")
    family = FAMILIES.get(str(config.get("model_type")))
    if family is None:
        raise InputError(
            f"Model '{source}' is of type '{config.get('model_type')}'. "
            f"The types that can be run are: {', '.join(FAMILIES)}."
        )
    try:
        shape = family.shape(config)
        mask_id, eos_id = config["mask_token_id"], config["eos_token_id"]
        max_length = config[family.max_length_key]
    except KeyError as missing:
        raise InputError(f"Model '{source}': config.json has no {missing}.") from None
    except InputError as error:
        raise InputError(f"Model '{source}': {error}") from None
    tokenizer = Tokenizer.load(checkpoint, family.tokenizer_class)
    end_of_turn = tokenizer.token_id(family.end_of_turn) if tokenizer else None
    end_ids = frozenset({eos_id} if end_of_turn is None else {eos_id, end_of_turn})
    return ModelInfo(
        checkpoint, family, shape, tokenizer, mask_id, eos_id, end_ids, max_length, family.shifted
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
