"""The table of the families on our network: their config keys, tensor names and attention."""

from dataclasses import replace

from runners.models.family import Family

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

_EXPERT_NAMES = {
    "router": "mlp.gate",
    **{f"expert_{role}": f"mlp.experts.{{}}.{role}_proj" for role in ("gate", "up", "down")},
}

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
        **_EXPERT_NAMES,
        "router_bias": "mlp.gate.expert_bias",
        **{f"shared_{role}": f"mlp.shared_experts.{role}_proj" for role in ("gate", "up", "down")},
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

LLADA_MOE = Family(
    name="lladamoe",
    dense_name=LLADA.name,
    shape_keys={**DREAM.shape_keys, "mlp_width": "expert_intermediate_size"},
    max_length_key="max_position_embeddings",
    # Its code ignores norm_topk_prob, routed_scaling_factor and moe_router_score_function.
    assumed_flags={
        "hidden_act": "silu",
        "attention_bias": False,
        "qk_layernorm": True,
        "clip_qkv": None,
        "moe_layer_freq": 1,
        "shared_expert_intermediate_size": None,
        "moe_router_enable_expert_bias": False,
    },
    layer_prefix="model.layers",
    tensor_names={**DREAM.tensor_names, **_EXPERT_NAMES},
    tokenizer_class="PreTrainedTokenizerFast",
    mask_token="<|mask|>",
    end_of_turn="<|role_end|>",
    qk_norm=True,
    expert_keys={
        "count": "num_experts",
        "per_token": "num_experts_per_tok",
        "width": "expert_intermediate_size",
    },
)

FAST_DLLM_V2 = replace(
    DREAM,
    name="Fast_dLLM_Qwen",
    shape_keys=SDAR.shape_keys,
    mask_token="|<MASK>|",
    trained_block=32,
    block_key="bd_size",
)

A2D_QWEN3 = replace(
    SDAR,
    name="a2d-qwen3",
    mask_token="<|mask|>",
    trained_block=32,
    attention_by_name={"mdlm": "bidirectional", "bd3lm": "block"},
    answer_opens_block=True,
    marks_no_thinking=True,
)

A2D_QWEN2 = replace(
    A2D_QWEN3, name="a2d-qwen2", assumed_flags=DREAM.assumed_flags, qkv_bias=True, qk_norm=False
)

A2D_LLAMA = replace(
    A2D_QWEN3,
    name="a2d-llama",
    assumed_flags={"hidden_act": "silu", "attention_bias": False, "mlp_bias": False},
    tokenizer_class="PreTrainedTokenizerFast",
    end_of_turn="<|eot_id|>",
    qk_norm=False,
    takes_llama3_rope=True,
)

FAMILIES = {
    family.name: family
    for family in (
        *(LLADA_MOE, LLADA),  # in this order, since LLaDA-MoE's configs have LLaDA's type
        *(DREAM, SDAR, LLADA2, FAST_DLLM_V2, A2D_QWEN3, A2D_QWEN2, A2D_LLAMA),
    )
}
