"""Refuses a config that asks for something which transformers' class for it would pass over."""

import inspect
import re
import sys
from collections.abc import Mapping
from typing import Any

from runners.common.errors import InputError

_OFF = (None, False, 0)
_ONE = (None, 1)
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("alibi", "use_alibi", "rope_interleaved", "clip_qkv", "sliding_window"), _OFF),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping", "scale_depth"), _OFF),
    **dict.fromkeys(("use_qk_norm", "qk_norm", "qk_layernorm", "attention_chunk_size"), _OFF),
    **dict.fromkeys(("attention_multiplier", "query_pre_attn_scalar", "scale_embedding"), _OFF),
    **dict.fromkeys(("parallel_attn", "use_parallel_residual", "no_rope_layers"), _OFF),
    **dict.fromkeys(("embedding_multiplier", "residual_multiplier", "scale_emb"), _ONE),
    **dict.fromkeys(("logit_scale", "logits_scaling", "partial_rotary_factor", "rotary_pct"), _ONE),
    **dict.fromkeys(("num_experts", "num_local_experts"), (*_OFF, 1)),
    "position_embedding_type": (None, "absolute"),
    "rope_scaling": (None, {}),
    "rope_parameters": (None, {}),
}
"""Keys by which other architectures change a network, with the values that change nothing."""
_ALSO_READ_AS = {
    "rope_scaling": "rope_parameters",
    "rotary_pct": "partial_rotary_factor",
    "num_experts": "num_local_experts",
}
_ADVICE = "If it has its own code, set model.trust_remote_code or model.network."


def check_config(config: Mapping[str, Any], model: Any) -> None:
    """Refuse a key that changes a network, if the code of `model` never mentions it."""
    modules = {kind.__module__ for part in model.modules() for kind in type(part).__mro__}
    modules |= {type(model.config).__module__, type(model.config.get_text_config()).__module__}
    own = [sys.modules[name] for name in modules if name.startswith("transformers.models.")]
    words = set(re.findall(r"\w+", "\n".join(map(inspect.getsource, own))))
    given = {**config, **(config.get("text_config") or {})}
    if given.get("use_sliding_window") is False:
        given.pop("sliding_window", None)
    if given.get("position_embedding_type") in ("rope", "rotary") and "rope_parameters" in words:
        del given["position_embedding_type"]
    for key, neutral in _NEUTRAL.items():
        if given.get(key) not in neutral and words.isdisjoint({key, _ALSO_READ_AS.get(key)}):
            raise InputError(
                f"config.json sets {key} to {given[key]!r}, which transformers' "
                f"{type(model).__name__} would pass over. {_ADVICE}"
            )
    mapped = config.get("auto_map") or {}
    classes = {str(v).split(".")[-1].lower() for k, v in mapped.items() if "AutoModel" in k}
    if classes and type(model).__name__.lower() not in classes:
        raise InputError(
            f"its auto_map names code of its own, and not transformers' {type(model).__name__}. "
            "Set model.trust_remote_code: true to run that code."
        )
