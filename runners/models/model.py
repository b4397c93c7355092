"""A model as samplers see it: what it declares about itself, and the network that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.graphs import PassGraphs
from runners.models.layers import Rotary
from runners.models.tokenizer import Messages, Tokenizer


class ModelKind(Enum):
    """How a model attends and what it denoises, which decide the samplers that it takes."""

    BIDIRECTIONAL = "a bidirectional diffusion model"
    BLOCK_CAUSAL = "a block-causal diffusion model"
    UNIFORM_NOISE = "a diffusion model with no mask token"
    CAUSAL = "a causal model"


KINDS = {
    "bidirectional": ModelKind.BIDIRECTIONAL,
    "block": ModelKind.BLOCK_CAUSAL,
    "causal": ModelKind.CAUSAL,
}
"""The kind that each value of `model.attention` declares."""


class NetworkShape(Protocol):
    """The sizes that every network reports before its weights are read."""

    @property
    def vocabulary(self) -> int: ...

    @property
    def parameters(self) -> int: ...

    @property
    def layers(self) -> int: ...

    @property
    def width(self) -> int:
        """The size of the states that `Network.logits` takes. 0 if only loading shows it."""

    @property
    def numbers_per_token(self) -> int:
        """An estimate of the numbers in one token's cache entries and one layer's activations."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """All that is known without reading the weights, so that bad input is refused early.

    Other code asks it what a model can do, and never tests the class of a network.
    """

    architecture: "Architecture"
    checkpoint: Checkpoint
    shape: NetworkShape
    tokenizer: Tokenizer | None
    mask_id: int = -1
    """-1 for a model that has no mask token."""
    eos_id: int
    end_ids: frozenset[int]
    """End of text and, where the model has one, end of turn."""
    max_length: int
    kind: ModelKind = ModelKind.BIDIRECTIONAL
    shifted: bool = False
    """Whether the state at position p predicts position p + 1."""
    has_cache: bool = True
    takes_masks: bool = True
    """Whether it runs under any attention mask, as WINO and a tree of drafts need."""
    takes_batches: bool = True
    why_no_batches: str = (
        "makes its own positions or attention mask, which cannot hold a batch or a tree"
    )
    can_share_passes: bool = True
    """False where one row's part of the cache cannot be saved and restored."""
    can_compile: bool = False
    trained_block: int | None = None
    """The block size that a model which writes block by block was trained with."""
    answer_opens_block: bool = False
    """Whether its authors count blocks from the prompt's end, and not from its start."""
    pad_id: int | None = None
    """What its authors' sampler writes after the end of an answer, if anything."""
    most_positions_read: int | None = None
    """For the memory estimate, a bound on the positions whose logits are held at once."""
    expert_share: float = 0.0
    """The share of a layer's routed experts that one token goes through. 0 if it has none."""
    embedding_tensor: str | None = None
    """The name of the input embedding in the checkpoint's files, if that is known."""

    @property
    def causal(self) -> bool:
        return self.kind is ModelKind.CAUSAL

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

    def require_cache(self, what: str) -> None:
        if not self.has_cache:
            raise InputError(f"{what} needs a key/value cache, which model '{self.name}' lacks.")

    def require_bidirectional(self, what: str) -> None:
        if self.kind is not ModelKind.BIDIRECTIONAL:
            raise InputError(
                f"{what} is for {ModelKind.BIDIRECTIONAL.value}, such as LLaDA, and "
                f"'{self.name}' is {self.kind.value}."
            )


class Network(nn.Module):
    """What decoding needs of a network, besides its `forward`.

    The defaults suit one that encodes positions itself, applies its own head and has no cache.
    """

    @property
    def input_embedding(self) -> Tensor:
        raise NotImplementedError

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the head to states that `forward` returned."""
        return hidden

    def encode_positions(self, positions: Tensor) -> Rotary:
        """Prepare `positions` [B or 1, T] for `forward`. It is called once for a whole decode."""
        return Rotary.unused(positions)

    def new_cache(self, rows: int, slots: int) -> Any:
        raise InputError("This sampler needs a key/value cache, which the model lacks.")

    def compile_layers(self) -> None:
        """Apply `workers.compile`. It is called only if the model declares `can_compile`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    network: Network
    device: torch.device
    dtype: torch.dtype
    graphs: PassGraphs | None = None
    """If it is set, passes over the cache are replays of captured graphs."""


class Architecture(ABC):
    """One way to recognise a checkpoint, describe it and load it. `loading.py` lists them."""

    name: str
    """What an error about an unknown model calls the checkpoints that it runs."""

    @abstractmethod
    def matches(self, config: Mapping[str, Any]) -> bool: ...

    def load_tokenizer(self, checkpoint: Checkpoint) -> Tokenizer | None:
        return Tokenizer.load(checkpoint, "AutoTokenizer", framed=True)

    @abstractmethod
    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo: ...

    @abstractmethod
    def check_weights(self, info: ModelInfo) -> None:
        """Refuse weight files that are cut short or do not fit the config, without loading them."""

    @abstractmethod
    def load(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Network:
        """Build the network with its weights, and with the checkpoint's adapter merged."""

    def verify(self, info: ModelInfo, network: Network) -> ModelInfo:
        """Refuse a network that contradicts `info`, and add to `info` what only loading shows."""
        return info


def given_mask_id(checkpoint: Checkpoint, tokenizer: Tokenizer | None) -> int | None:
    """Return the id of `model.mask_token`, if that is set."""
    token = checkpoint.options.mask_token
    if not isinstance(token, str):
        return token
    if tokenizer is None:
        raise InputError("it has no tokenizer, so model.mask_token must be a token id.")
    if (found := tokenizer.backend.get_vocab().get(token)) is None:
        raise InputError(f"its tokenizer has no token {token!r}, which model.mask_token names.")
    return int(found)


def special_token_ids(
    key: str,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer | None,
    vocabulary: int,
    usual: str = "",
    required: bool = True,
) -> list[int]:
    """List the ids that the config, the generation config and the tokenizer give for `key`.

    Last comes the id of the token `usual`, if the tokenizer has it.
    """
    files = ("config.json", "generation_config.json")
    given = [checkpoint.read_json(name, optional=True).get(key) for name in files]
    if tokenizer:
        given += [getattr(tokenizer.backend, key), tokenizer.token_id(usual)]
    listed = [token for ids in given for token in (ids if isinstance(ids, list) else [ids])]
    found = [token for token in listed if isinstance(token, int) and 0 <= token < vocabulary]
    if required and not found:
        raise InputError(f"neither a tokenizer nor config.json gives its {key}.")
    return found
