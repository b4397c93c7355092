"""How a family of checkpoints is read into our network. `families.py` has a row for each."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.common.model_options import Attention
from runners.models.checkpoint import Checkpoint
from runners.models.experts import ExpertShape
from runners.models.layers import Llama3Scaling
from runners.models.lora import merge_adapter
from runners.models.model import Architecture, ModelInfo, ModelKind, special_token_ids
from runners.models.tokenizer import Tokenizer
from runners.models.transformer import Shape, Transformer, empty_network
from runners.models.weights import read_tensors, write_tensors

_WIDEST_BLOCK = 64  # A block-causal model's passes read only one block, and seldom a wider one.


def with_plain_rope(config: Mapping[str, Any], partial: bool = False) -> dict[str, Any]:
    """Return the config with `rope_theta` at its top. Any scaling of the positions is refused.

    So is `partial_rotary_factor`, unless `partial`, which brings it to the top too.
    transformers 4 saves scaling under `rope_scaling`, and 5 all of it under `rope_parameters`.
    """
    flat = dict(config)
    plain = {"rope_type": "default", "type": "default", "partial_rotary_factor": 1, "factor": 1}
    for section in ("rope_scaling", "rope_parameters"):
        given = config.get(section) or {}
        for key, value in given.items() if isinstance(given, dict) else [("type", given)]:
            if key == "rope_theta" or (partial and key == "partial_rotary_factor"):
                flat[key] = value
            elif value not in (None, plain.get(key)):
                raise InputError(
                    f"config.json sets {section} to {given}; only plain rotary positions are "
                    "implemented."
                )
    if not partial and config.get("partial_rotary_factor") not in (None, 1):
        raise InputError("config.json sets partial_rotary_factor, which is not implemented.")
    return flat


def _take_llama3_rope(config: Mapping[str, Any]) -> tuple[dict[str, Any], Llama3Scaling | None]:
    """Return the config without Llama 3's scaling of the positions, and that scaling."""
    names = [each.name for each in fields(Llama3Scaling)]
    rest, scaling = dict(config), None
    for section in ("rope_scaling", "rope_parameters"):
        given = config.get(section)
        if isinstance(given, dict) and given.get("rope_type", given.get("type")) == "llama3":
            numbers = {name: given.get(name) for name in names}
            _check_numbers(numbers, {name: f"{section}.{name}" for name in names})
            scaling = Llama3Scaling(*(given[name] for name in names))
            rest[section] = {
                k: v for k, v in given.items() if k not in (*names, "rope_type", "type")
            }
    return rest, scaling


def _check_numbers(found: Mapping[str, Any], keys: Mapping[str, str]) -> None:
    for name, value in found.items():
        if not isinstance(value, int | float):
            raise InputError(f"config.json has no number for {keys[name]}.")


def _is_routed(config: Mapping[str, Any]) -> bool:
    return bool(config.get("num_experts")) or "moe" in str(config.get("architectures")).lower()


@dataclass(frozen=True)
class Family(Architecture):
    name: str
    """The `model_type` in its configs."""
    shape_keys: Mapping[str, str]
    """The config key of each field of `Shape`."""
    max_length_key: str
    assumed_flags: Mapping[str, Any]
    """Config flags that would change the network, with the one value that we implement."""
    layer_prefix: str
    tensor_names: Mapping[str, str]
    tokenizer_class: str
    mask_token: str
    end_of_turn: str
    qkv_bias: bool = False
    qk_norm: bool = False
    shifted: bool = False
    expert_keys: Mapping[str, str] = field(default_factory=dict)
    """The config key of each field of `ExpertShape`. Empty for a dense network."""
    other_versions: Mapping[str, str] = field(default_factory=dict)
    """Config keys that give away another model with the same tensors, and its name."""
    trained_block: int | None = None
    """Set if attention is block-causal: the usual block, for a config that gives none."""
    block_key: str = "block_size"
    answer_opens_block: bool = False
    """Whether its authors count blocks from the prompt's end, and not from its start."""
    attention_by_name: Mapping[str, Attention] = field(default_factory=dict)
    """Set if its files do not say how it was trained: the word in a name for each attention."""
    dense_name: str | None = None
    """The `model_type` of a dense family, if this one's configs may have that too."""
    takes_llama3_rope: bool = False
    marks_no_thinking: bool = True
    """Whether its chat template is told when thinking is off."""

    def matches(self, config: Mapping[str, Any]) -> bool:
        if self.dense_name and config.get("model_type") == self.dense_name:
            return _is_routed(config)
        return config.get("model_type") == self.name

    def load_tokenizer(self, checkpoint: Checkpoint) -> Tokenizer | None:
        return Tokenizer.load(
            checkpoint, self.tokenizer_class, marks_no_thinking=self.marks_no_thinking
        )

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        shape, block = self.shape(config), self._trained_block(checkpoint, config)
        shifted = self.shifted
        if self.attention_by_name:
            # As an option, it enters the model's identity, and reaches a worker whose copy of the
            # files has another name.
            attention = checkpoint.options.attention or self._named_attention(checkpoint)
            options = checkpoint.options.model_copy(update={"attention": attention})
            checkpoint, shifted = replace(checkpoint, options=options), bool(options.shifted)
            block = block if attention == "block" else None
        sources = checkpoint, tokenizer, shape.vocabulary
        masks = special_token_ids("mask_token_id", *sources, self.mask_token)
        ends = special_token_ids("eos_token_id", *sources, self.end_of_turn)
        return ModelInfo(
            architecture=self,
            checkpoint=checkpoint,
            shape=shape,
            tokenizer=tokenizer,
            mask_id=masks[0],
            eos_id=ends[0],
            end_ids=frozenset(ends),
            max_length=config[self.max_length_key],
            kind=ModelKind.BLOCK_CAUSAL if block else ModelKind.BIDIRECTIONAL,
            shifted=shifted,
            can_compile=True,
            trained_block=block,
            answer_opens_block=self.answer_opens_block,
            most_positions_read=block and max(block, _WIDEST_BLOCK),
            expert_share=shape.experts.per_token / shape.experts.count if shape.experts else 0.0,
            embedding_tensor=f"{self.tensor_names['embedding']}.weight",
        )

    def check_weights(self, info: ModelInfo) -> None:
        self.load(info, torch.device("meta"), torch.bfloat16)

    def load(self, info: ModelInfo, device: torch.device, dtype: torch.dtype) -> Transformer:
        network = empty_network(cast(Shape, info.shape), device, dtype)
        weights = dict(self.tensors(network))
        head = f"{self.tensor_names['head']}.weight"
        tied = {head: f"{self.tensor_names['embedding']}.weight"} if network.head is None else {}
        read_tensors(weights, info.checkpoint.weight_files(), tied)
        if network.head is None:
            weights[head] = network.embedding
        merge_adapter(info.checkpoint, weights)
        return network

    def save(self, network: Transformer, path: Path) -> None:
        write_tensors(dict(self.tensors(network)), path)

    def _named_attention(self, checkpoint: Checkpoint) -> Attention:
        """Read the attention from the checkpoint's name, or else from that of an adapter's base."""
        # The folders above it are not read, since they may be named for another experiment.
        name = Path(checkpoint.source).absolute().name.lower()
        named = [attention for word, attention in self.attention_by_name.items() if word in name]
        if len(named) == 1:
            return named[0]
        if not named and checkpoint.base:
            return self._named_attention(checkpoint.base)
        choices = (f"{value} for {word.upper()}" for word, value in self.attention_by_name.items())
        raise InputError(
            "neither its files nor its name say which attention it was trained with. Set "
            f"model.attention to {', or to '.join(choices)}."
        )

    def _trained_block(self, checkpoint: Checkpoint, config: Mapping[str, Any]) -> int | None:
        if self.trained_block is None:
            return None
        # SDAR's hub files may give it only in their name, as in `SDAR-4B-Chat-b16`.
        if named := re.search(r"-b(\d+)$", Path(checkpoint.source).name):
            return int(named[1])
        given = config.get(self.block_key)
        return given if isinstance(given, int) else self.trained_block

    def shape(self, config: Mapping[str, Any]) -> Shape:
        if _is_routed(config) and not self.expert_keys:
            raise InputError(
                f"it is a mixture of experts (MoE). Only the dense {self.name} network is "
                "implemented."
            )
        for key, name in self.other_versions.items():
            if config.get(key) is not None:
                raise InputError(
                    f"config.json sets {key}, so it is {name}, which is not implemented. Its "
                    "weights would load, and give wrong answers."
                )
        config, scaling = _take_llama3_rope(config) if self.takes_llama3_rope else (config, None)
        config = with_plain_rope(config, partial="rotary_share" in self.shape_keys)
        for flag, assumed in self.assumed_flags.items():
            given = config.get(flag)
            by_layer = given if isinstance(given, list) else [given]
            if any(value not in (None, assumed) for value in by_layer):
                raise InputError(
                    f"config.json sets {flag} to {config[flag]!r}; only {assumed!r} is implemented."
                )
        sizes: dict[str, Any] = {name: config.get(key) for name, key in self.shape_keys.items()}
        routing: dict[str, Any] = {name: config.get(key) for name, key in self.expert_keys.items()}
        sizes["kv_heads"] = sizes["kv_heads"] or sizes["heads"]
        sizes["vocabulary"] = sizes["vocabulary"] or config.get("vocab_size")
        sizes["tied_head"] = bool(sizes["tied_head"])
        if sizes.get("own_head_size") is None:
            sizes.pop("own_head_size", None)
        _check_numbers(sizes, self.shape_keys)
        _check_numbers(routing, self.expert_keys)
        experts = ExpertShape(**routing) if routing else None
        return Shape(
            **sizes,
            qkv_bias=self.qkv_bias,
            qk_norm=self.qk_norm,
            experts=experts,
            rope_scaling=scaling,
        )

    def tensors(self, network: Transformer) -> Iterator[tuple[str, Tensor]]:
        """Return each tensor's name in a checkpoint, with the view of `network` that holds it."""
        names = self.tensor_names
        yield f"{names['embedding']}.weight", network.embedding
        yield f"{names['final_norm']}.weight", network.final_norm
        if network.head is not None:
            yield f"{names['head']}.weight", network.head
        for depth, layer in enumerate(network.blocks()):
            yield from layer.tensors(f"{self.layer_prefix}.{depth}", names)
