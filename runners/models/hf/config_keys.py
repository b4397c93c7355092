"""Refuses a config that asks for something which transformers' class for it would pass over."""

import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping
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
_OFTEN_ADAPTED = {
    *("llama", "mistral", "qwen2", "qwen3", "qwen2_moe", "qwen3_moe", "gpt2"),
    *("bert", "roberta", "xlm-roberta", "distilbert", "modernbert"),
}
"""Types that others take for a changed network. A rarer type's own checkpoints have many keys
that transformers' class for it has built in, and those cannot be told from a change."""
_OF_A_NETWORK = re.compile(
    r"attn|attention|rope|rotary|alibi|nope|pos|position(s|al)?|window|causal|bidir(ectional)?|mask"
    r"|qkv?|\w*norm|scal(e|ed|ing)|multiplier|mup|softcap(ping)?|softmax|cap|clip|clamp|logits?"
    r"|residual|act|activation|gated?|sinks?|shift(ed)?|emb|embed(dings?)?|layers?|mlp|ffn|loops?"
    r"|recurren(t|ce)|recursions?|diffusion"
)
"""The words of a key that describes what a network computes."""
_OF_SOMETHING_ELSE = re.compile(
    r"\w*drop(out)?|init|initializer|loss|lr|grad|gradient|checkpointing|freeze|finetuned|flash"
    r"|fused|implementation|fp32|dtype|token|id|pooler|classifier|summary|mtp|nextn"
)
"""The words of a key that describes training, kernels, tokens or a head that we do not run."""
_HARMLESS = ("max_window_layers", "qkv_bias")
"""The first means nothing without a window, and the weights show the second."""
_USUALLY_ON = re.compile(r"(use_|is_)?(rope|rotary|causal|pos(ition(al)?)?_emb\w*)")
_ADVICE = "If it has its own code, set model.trust_remote_code or model.network."


def check_config(config: Mapping[str, Any], model: Any) -> None:
    """Refuse a key that changes a network, or seems to, if the code of `model` never names it."""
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
    if config.get("model_type") in _OFTEN_ADAPTED:
        for key, value in _unknown_changes(given, words, is_causal=model.can_generate()):
            raise InputError(
                f"config.json sets {key} to {value!r:.80}, which transformers' "
                f"{type(model).__name__} would pass over. {_ADVICE} If the key changes nothing, "
                "remove it in a local copy of the model."
            )
    mapped = config.get("auto_map") or {}
    classes = {str(v).split(".")[-1].lower() for k, v in mapped.items() if "AutoModel" in k}
    if classes and type(model).__name__.lower() not in classes:
        raise InputError(
            f"its auto_map names code of its own, and not transformers' {type(model).__name__}. "
            "Set model.trust_remote_code: true to run that code."
        )


def _unknown_changes(
    config: Mapping[str, Any], words: Collection[str], is_causal: bool
) -> Iterator[tuple[str, Any]]:
    """Yield the keys that are not among the code's `words`, and read like a change to a network."""
    from transformers import configuration_utils, modeling_rope_utils

    shared = map(inspect.getsource, (configuration_utils, modeling_rope_utils))
    words = {*words, *re.findall(r"\w+", "\n".join(shared))}
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    nested = {f"rope_parameters.{key}": value for key, value in rope.items()}
    for key, value in {**config, **nested}.items():
        parts = _parts(key)
        if key.rpartition(".")[2] in words or key in (*_NEUTRAL, *_HARMLESS) or key[:1] == "_":
            continue
        if any(map(_OF_SOMETHING_ELSE.fullmatch, parts)):
            continue
        if isinstance(value, bool):
            is_usual = bool(_USUALLY_ON.fullmatch(key)) and (is_causal or "causal" not in parts)
            changes = value != is_usual
        else:
            # A key may repeat a known one, as ModernBERT's layer_norm_eps does its norm_eps.
            known = (k for k in config if k in words and config[k] == value)
            changes = value not in (None, 0, 1, "", [], {}) and all(
                parts.isdisjoint(_parts(k)) for k in known
            )
        if changes and any(map(_OF_A_NETWORK.fullmatch, parts)):
            yield key, value


def _parts(key: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", key.lower()))
