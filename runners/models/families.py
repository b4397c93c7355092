"""What differs between the families on our network: config keys, tensor names and attention."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.experts import ExpertShape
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
    marks_no_thinking: bool = True
    """Whether its chat template is told when thinking is off."""

    def matches(self, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == self.name

    def load_tokenizer(self, checkpoint: Checkpoint) -> Tokenizer | None:
        return Tokenizer.load(
            checkpoint, self.tokenizer_class, marks_no_thinking=self.marks_no_thinking
        )

    def inspect(
        self, checkpoint: Checkpoint, config: Mapping[str, Any], tokenizer: Tokenizer | None
    ) -> ModelInfo:
        shape, block = self.shape(config), self._trained_block(checkpoint, config)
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
            shifted=self.shifted,
            can_compile=True,
            trained_block=block,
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

    def _trained_block(self, checkpoint: Checkpoint, config: Mapping[str, Any]) -> int | None:
        if self.trained_block is None:
            return None
        # SDAR's hub files may give it only in their name, as in `SDAR-4B-Chat-b16`.
        if named := re.search(r"-b(\d+)$", Path(checkpoint.source).name):
            return int(named[1])
        given = config.get("block_size")
        return given if isinstance(given, int) else self.trained_block

    def shape(self, config: Mapping[str, Any]) -> Shape:
        is_routed = config.get("num_experts") or "moe" in str(config.get("architectures")).lower()
        if is_routed and not self.expert_keys:
            raise InputError(
                "it is a mixture of experts (MoE), as LLaDA-MoE is. Only the dense "
                f"{self.name} network is implemented."
            )
        for key, name in self.other_versions.items():
            if config.get(key) is not None:
                raise InputError(
                    f"config.json sets {key}, so it is {name}, which is not implemented. Its "
                    "weights would load, and give wrong answers."
                )
        config = with_plain_rope(config, partial="rotary_share" in self.shape_keys)
        for flag, assumed in self.assumed_flags.items():
            if config.get(flag) not in (None, assumed):
                raise InputError(
                    f"config.json sets {flag} to {config[flag]!r}; only {assumed!r} is implemented."
                )
        sizes: dict[str, Any] = {name: config.get(key) for name, key in self.shape_keys.items()}
        routing: dict[str, Any] = {name: config.get(key) for name, key in self.expert_keys.items()}
        sizes["kv_heads"] = sizes["kv_heads"] or sizes["heads"]
        sizes["vocabulary"] = sizes["vocabulary"] or config.get("vocab_size")
        sizes["tied_head"] = bool(sizes["tied_head"])
        for keys, found in ((self.shape_keys, sizes), (self.expert_keys, routing)):
            for name, size in found.items():
                if not isinstance(size, int | float):
                    raise InputError(f"config.json has no number for {keys[name]}.")
        experts = ExpertShape(**routing) if routing else None
        return Shape(**sizes, qkv_bias=self.qkv_bias, qk_norm=self.qk_norm, experts=experts)

    def tensors(self, network: Transformer) -> Iterator[tuple[str, Tensor]]:
        """Return each tensor's name in a checkpoint, with the view of `network` that holds it."""
        names = self.tensor_names
        yield f"{names['embedding']}.weight", network.embedding
        yield f"{names['final_norm']}.weight", network.final_norm
        if network.head is not None:
            yield f"{names['head']}.weight", network.head
        for depth, layer in enumerate(network.blocks()):
            yield from layer.tensors(f"{self.layer_prefix}.{depth}", names)


LLADA = Family(
    name="llada",
    shape_keys={
        "width": "d_model",
        "layers": "n_layers",
        "heads": "n_heads",
        "kv_heads": "n_kv_heads",
        "mlp_width": "mlp_hidden_size",
        "vocabulary": "embedding_size",
        "rope_theta": "rope_theta",
        "norm_eps": "rms_norm_eps",
        "tied_head": "weight_tying",
    },
    max_length_key="max_sequence_length",
    assumed_flags={
        "block_type": "llama",
        "activation_type": "silu",
        "layer_norm_type": "rms",
        "block_group_size": 1,
        "rope": True,
        "rope_full_precision": True,
        "layer_norm_with_affine": True,
        "alibi": False,
        "include_bias": False,
        "include_qkv_bias": False,
        "bias_for_layer_norm": False,
        "attention_layer_norm": False,
        "input_emb_norm": False,
        "scale_logits": False,
        "multi_query_attention": False,
        "clip_qkv": None,
    },
    layer_prefix="model.transformer.blocks",
    tensor_names={
        "embedding": "model.transformer.wte",
        "final_norm": "model.transformer.ln_f",
        "head": "model.transformer.ff_out",
        "attention_norm": "attn_norm",
        "q": "q_proj",
        "k": "k_proj",
        "v": "v_proj",
        "attention_out": "attn_out",
        "mlp_norm": "ff_norm",
        "gate": "ff_proj",
        "up": "up_proj",
        "down": "ff_out",
    },
    tokenizer_class="PreTrainedTokenizerFast",
    mask_token="<|mdm_mask|>",
    end_of_turn="<|eot_id|>",
)

HF_LAYER_NAMES = {
    "attention_norm": "input_layernorm",
    **{role: f"self_attn.{role}_proj" for role in "qkv"},
    **{role: f"self_attn.{role}" for role in ("q_norm", "k_norm")},
    "attention_out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    **{role: f"mlp.{role}_proj" for role in ("gate", "up", "down")},
}
"""What transformers' Llama and Qwen call each part of a layer."""

DREAM = Family(
    name="Dream",
    shape_keys={
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "kv_heads": "num_key_value_heads",
        "mlp_width": "intermediate_size",
        "vocabulary": "vocab_size",
        "rope_theta": "rope_theta",
        "norm_eps": "rms_norm_eps",
        "tied_head": "tie_word_embeddings",
    },
    max_length_key="max_position_embeddings",
    assumed_flags={
        "hidden_act": "silu",
        "use_sliding_window": False,
        "use_mrope": False,
    },
    layer_prefix="model.layers",
    tensor_names={
        "embedding": "model.embed_tokens",
        "final_norm": "model.norm",
        "head": "lm_head",
        **HF_LAYER_NAMES,
    },
    # The checkpoint names a class of remote code, which gives the same ids as this one.
    tokenizer_class="Qwen2Tokenizer",
    mask_token="<|mask|>",
    end_of_turn="<|im_end|>",
    qkv_bias=True,
    shifted=True,
)

SDAR = Family(
    name="sdar",
    shape_keys={**DREAM.shape_keys, "own_head_size": "head_dim"},
    max_length_key="max_position_embeddings",
    assumed_flags={"hidden_act": "silu", "use_sliding_window": False, "attention_bias": False},
    layer_prefix="model.layers",
    tensor_names=DREAM.tensor_names,
    tokenizer_class="Qwen2Tokenizer",
    mask_token="<|MASK|>",
    end_of_turn="<|im_end|>",
    qk_norm=True,
    trained_block=4,
    marks_no_thinking=False,  # Qwen3's template would add a block that its authors do not have
)

LLADA2 = Family(
    name="llada2_moe",
    shape_keys={**SDAR.shape_keys, "rotary_share": "partial_rotary_factor"},
    max_length_key="max_position_embeddings",
    assumed_flags={
        "hidden_act": "silu",
        "use_sliding_window": False,
        "use_bias": False,
        "use_qkv_bias": False,
        "use_qk_norm": True,
    },
    layer_prefix="model.layers",
    tensor_names={
        **DREAM.tensor_names,
        "embedding": "model.word_embeddings",
        "qkv": "attention.query_key_value",
        "q_norm": "attention.query_layernorm",
        "k_norm": "attention.key_layernorm",
        "attention_out": "attention.dense",
        "router": "mlp.gate",
        "router_bias": "mlp.gate.expert_bias",
        **{f"shared_{role}": f"mlp.shared_experts.{role}_proj" for role in ("gate", "up", "down")},
        **{f"expert_{role}": f"mlp.experts.{{}}.{role}_proj" for role in ("gate", "up", "down")},
    },
    tokenizer_class="PreTrainedTokenizerFast",
    mask_token="<|mask|>",
    end_of_turn="<|role_end|>",
    qk_norm=True,
    expert_keys={
        "count": "num_experts",
        "per_token": "num_experts_per_tok",
        "groups": "n_group",
        "groups_kept": "topk_group",
        "scale": "routed_scaling_factor",
        "width": "moe_intermediate_size",
        "shared": "num_shared_experts",
        "dense_layers": "first_k_dense_replace",
    },
    other_versions=dict.fromkeys(
        ("expert_capacity", "delete_token_id", "split_token_id"), "LLaDA2.2"
    ),
    trained_block=32,
)

FAMILIES = {family.name: family for family in (LLADA, DREAM, SDAR, LLADA2)}
