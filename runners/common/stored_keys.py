"""Keeps options that are newer than format 1 out of stored keys, while they are at their default.

So a new option orphans no stored run, as long as its default keeps the old behaviour.
"""

import inspect
from collections.abc import Collection
from functools import cache
from typing import Any

from pydantic import BaseModel

# What each class declared in format 1. These are in every key. Never add to this table.
_FORMAT_1 = {
    "ModelSection": "path revision dtype device",
    "SearchSection": "strategy trials examples confirm finalists seed max_decodes max_worker_hours",
    "Task": "gen_length chat samples max_prompt_tokens",
    "Arithmetic": "problems",
    "Benchmark": "data shots",
    "CodeBenchmark": "allow_code_execution",
    "OwnData": "data prompt_column answer_column scorer",
    "Settings": "gen_length temperature",
    "BlockSettings": "block_size",
    "LladaSettings": "steps remasking cfg_scale logits_eos_inf confidence_eos_eot_inf early_stop",
    "DreamSettings": "steps alg alg_temp top_p top_k",
    "FastDllmSettings": "cache steps factor alg threshold early_stop",
    "ScanSettings": "topology cache_strategy remask_ratio merge_steps threshold remasking "
    "drafting aggregation",
    "BaseRuleSettings": "steps threshold",
    "NiSettings": "indicator indicator_threshold cache early_stop",
    "OracleSettings": "order",
    "CausalSettings": "top_p top_k stop_token_ids",
    "DFlashSettings": "drafter block_size",
}


def is_ours(module: str) -> bool:
    return module.split(".")[0] in ("runners", "search")


def stored_form(options: BaseModel, exclude: Collection[str] = ()) -> dict[str, Any]:
    """The options as JSON, for a stored key."""
    fields, values = type(options).model_fields, dict(options)
    at_default = {
        name
        for name in later_options(type(options))
        if values[name]
        == fields[name].get_default(call_default_factory=True, validated_data=values)
    }
    return options.model_dump(mode="json", exclude=at_default | set(exclude))


@cache
def later_options(kind: type[BaseModel]) -> frozenset[str]:
    """The fields that we added after format 1. One that a plugin declares is never among them."""
    ours = [base for base in kind.__mro__ if is_ours(base.__module__)]
    released = {name for base in ours for name in _FORMAT_1.get(base.__name__, "").split()}
    theirs = {n for base in kind.__mro__ if base not in ours for n in inspect.get_annotations(base)}
    return frozenset(kind.model_fields.keys() - released - theirs)
