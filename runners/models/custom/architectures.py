"""Describes and loads a network that a plugin registered, or that a checkpoint's code defines."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from runners.common.data_files import allow_reading
from runners.common.errors import InputError, describe_error
from runners.models.checkpoint import PICKLE_SUFFIXES, Checkpoint
from runners.models.custom import remote_code
from runners.models.custom.checks import checked
from runners.models.custom.module import ModuleNetwork
from runners.models.custom.registry import find_network
from runners.models.hf.causal_lm import CausalArchitecture
from runners.models.hf.masked_lm import MaskedShape
from runners.models.hf.pretrained import NO_LIMIT
from runners.models.model import (
    KINDS,
    Architecture,
    ModelInfo,
    ModelKind,
    Network,
    given_mask_id,
    special_token_ids,
)
from runners.models.tokenizer import Tokenizer
from runners.models.weights import open_weights

log = logging.getLogger(__name__)
_LENGTH_KEYS = (
    *("max_position_embeddings", "max_sequence_length", "max_seq_len", "n_positions"),
    "model_length",
)
_LAYER_KEYS = ("num_hidden_layers", "n_layers", "num_layers", "n_layer", "n_blocks")
_ENDS_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>")


@dataclass(frozen=True)
class _UnloadedShape(MaskedShape):
    @property
    def width(self) -> int:
        return 0  # A head may have more rows than there are tokens, which only a pass shows.


@dataclass(frozen=True)
class _ModuleArchitecture(Architecture):
    """A module with no cache. The user's options choose it, and no config does."""

    known: Architecture | None
    """The diffusion architecture that the config matches, if any. It supplies the defaults."""

    @abstractmethod
    def _count_parameters(self, checkpoint: Checkpoint) -> int: ...

    @abstractmethod
    def _load_module(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Any: ...

    def matches(self, config: Mapping[str, Any]) -> bool:
        return False

    def load_tokenizer(self, checkpoint: Checkpoint) -> Tokenizer | None:
        if self.known:
            return self.known.load_tokenizer(checkpoint)
        if checkpoint.options.trust_remote_code:
            with self._blamed():
                if (own := remote_code.load_tokenizer(checkpoint)) is not None:
                    return Tokenizer(own, framed=True)
        return super().load_tokenizer(checkpoint)

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        options, usual = checkpoint.options, None
        with suppress(InputError, KeyError):  # The user's network may implement what ours refuses.
            usual = self.known.inspect(checkpoint, config, tokenizer) if self.known else None
        kind = usual.kind if usual and usual.kind in KINDS.values() else ModelKind.BIDIRECTIONAL
        kind = KINDS[options.attention] if options.attention else kind
        shifted = kind is ModelKind.CAUSAL or getattr(usual or self.known, "shifted", False)
        mask_id = -1 if kind is ModelKind.CAUSAL else _mask_id(checkpoint, tokenizer, usual)
        ends = [usual.eos_id, *usual.end_ids] if usual else _end_ids(checkpoint, tokenizer)
        tokens = len(tokenizer.backend) if tokenizer else 0
        if not (vocabulary := _number(config, "vocab_size") or tokens):
            raise InputError("it needs a tokenizer, or a config.json with a vocab_size.")
        vocabulary = max(vocabulary, mask_id + 1)
        closing = len(tokenizer.closing) if tokenizer else 0
        length = (_number(config, *_LENGTH_KEYS) or NO_LIMIT) - closing
        with self._blamed():
            parameters = self._count_parameters(checkpoint)
        block = (usual and usual.trained_block) or _number(config, "block_size") or None
        return ModelInfo(
            architecture=self,
            checkpoint=checkpoint,
            shape=_UnloadedShape(vocabulary, parameters, _number(config, *_LAYER_KEYS)),
            tokenizer=tokenizer,
            mask_id=mask_id,
            eos_id=ends[0],
            end_ids=frozenset(ends),
            max_length=usual.max_length if usual else length,
            kind=kind,
            shifted=shifted if options.shifted is None else options.shifted,
            has_cache=False,
            takes_masks=False,
            trained_block=block if kind is ModelKind.BLOCK_CAUSAL else None,
        )

    def check_weights(self, info: ModelInfo) -> None:
        for path in info.checkpoint.files():
            if path.suffix == ".safetensors":
                with open_weights(path):
                    pass

    def load(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> ModuleNetwork:
        info.checkpoint.fetch()
        with self._blamed(info):
            module = self._load_module(info, device, dtype)
        is_framed = info.tokenizer and info.kind is ModelKind.BIDIRECTIONAL
        closing = info.tokenizer.closing if info.tokenizer and is_framed else ()
        ending = torch.tensor([closing], dtype=torch.long, device=device)
        return ModuleNetwork(module, ending, info.shape.vocabulary)

    def verify(self, info: ModelInfo, network: Network) -> ModelInfo:
        assert isinstance(network, ModuleNetwork)
        with self._blamed(info):
            return checked(info, network)

    @contextmanager
    def _blamed(self, info: ModelInfo | None = None) -> Iterator[None]:
        """Report a failure of the user's code as bad input."""
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            cause = str(error)
            if not isinstance(error, InputError):
                cause = f"its code failed. {describe_error(error)}"
            cause += self._advice()
            raise InputError(f"Model '{info.name}': {cause}" if info else cause) from error

    def _advice(self) -> str:
        return ""


class RegisteredNetwork(_ModuleArchitecture):
    name = "model.network"

    def _count_parameters(self, checkpoint: Checkpoint) -> int:
        """Estimate it from the largest set of weights at hand, as a folder may hold many."""
        counts = {"": 0}
        for path in checkpoint.files():
            if path.suffix == ".safetensors":
                with open_weights(path) as file:
                    shapes = [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
                group = str(path.parent) if "-of-" in path.name else str(path)
                counts[group] = counts.get(group, 0) + sum(map(math.prod, shapes))
            elif path.suffix in PICKLE_SUFFIXES and "optim" not in path.name:
                counts[str(path)] = path.stat().st_size // torch.float32.itemsize
        return max(counts.values())

    def _load_module(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Any:
        name = info.checkpoint.options.network or ""
        allow_reading(info.checkpoint.folder)
        with torch.random.fork_rng(devices=[]):  # What it leaves random is alike on every worker.
            torch.default_generator.manual_seed(0)
            module = find_network(name).load(info.checkpoint.folder, device, dtype)
        if not callable(module):
            raise InputError(f"network '{name}' returned {type(module).__name__}, not a module.")
        if not isinstance(module, nn.Module):
            return module
        # Results are labelled with the device and dtype, whether or not the function heeded them.
        if all(weight.dtype != dtype for weight in module.parameters()):
            module = module.to(dtype)
        return module.to(device).eval()


class RemoteCode(_ModuleArchitecture):
    name = "model.trust_remote_code"

    def _count_parameters(self, checkpoint: Checkpoint) -> int:
        weights = remote_code.build(checkpoint, torch.bfloat16).parameters()
        return sum(weight.numel() for weight in weights)

    def _load_module(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Any:
        return remote_code.load(info.checkpoint, device, dtype)

    def _advice(self) -> str:
        if self.known is None:
            return ""
        return " Without model.trust_remote_code, it runs on this project's own code."


class RemoteCausalCode(CausalArchitecture):
    """A causal model with its own code. If that takes transformers' cache, every sampler runs."""

    _plain = RemoteCode(None)

    def load_tokenizer(self, checkpoint: Checkpoint) -> Tokenizer | None:
        return self._plain.load_tokenizer(checkpoint)

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        plain = self._plain.inspect(checkpoint, config, tokenizer)
        try:
            return super().inspect(checkpoint, config, tokenizer)
        except (InputError, AttributeError):
            log.info("The code of '%s' takes no cache that we can use.", checkpoint.source)
            return plain

    def build(self, checkpoint: Checkpoint) -> Any:
        return remote_code.build(checkpoint, torch.bfloat16)

    def runs_on_own_network(self, model: Any) -> bool:
        return False

    def load_model(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Any:
        network = self._plain.load(info, device, dtype)
        self._plain.verify(info, network)
        return network.model


def _number(config: Mapping[str, Any], *keys: str) -> int:
    """Return the first whole number under one of `keys`, or else 0."""
    return next((config[key] for key in keys if type(config.get(key)) is int), 0)


def _mask_id(checkpoint: Checkpoint, tokenizer: Tokenizer | None, usual: ModelInfo | None) -> int:
    if (given := given_mask_id(checkpoint, tokenizer)) is not None:
        return given
    if usual and usual.mask_id >= 0:
        return usual.mask_id
    found = set(special_token_ids("mask_token_id", checkpoint, tokenizer, NO_LIMIT, required=False))
    if len(found) > 1:
        raise InputError(
            f"its files disagree on the mask token's id: {sorted(found)}. Set model.mask_token."
        )
    if not found:
        raise InputError(
            "neither its tokenizer nor config.json names a mask token. Set model.mask_token to "
            "the token or its id, or model.attention: causal if it is no diffusion model."
        )
    return found.pop()


def _end_ids(checkpoint: Checkpoint, tokenizer: Tokenizer | None) -> list[int]:
    def named(role: str) -> list[int]:
        key = f"{role}_token_id"
        return special_token_ids(key, checkpoint, tokenizer, NO_LIMIT, required=False)

    if not (ends := [*named("eos"), *named("sep"), *named("pad")]):
        raise InputError("neither a tokenizer nor config.json gives its eos_token_id.")
    turns = [tokenizer.token_id(token) for token in _ENDS_OF_TURN] if tokenizer else []
    return ends + [token for token in turns if token is not None]
