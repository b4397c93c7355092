"""The flags in which a serving engine takes a hub model, and those that then take its revision."""

from copy import deepcopy
from pathlib import Path

from runners.common.server_flags import Flags
from runners.common.serving_engines import SGLANG, VLLM, ServingEngine

_VLLM_DRAFT, _SGLANG_DRAFT = "--speculative-config.revision", "--speculative-draft-model-revision"
_REVISION_FLAGS = {
    VLLM.name: {
        "--speculative-config.model": _VLLM_DRAFT,
        "--spec-model": _VLLM_DRAFT,
        "--tokenizer": "--tokenizer-revision",
    },
    SGLANG.name: {
        "--speculative-draft-model-path": _SGLANG_DRAFT,
        "--speculative-draft-model": _SGLANG_DRAFT,
    },
}


def revision_flags(engine: ServingEngine) -> dict[str, str]:
    """Map each flag that can be kept at a commit to the flag that keeps it there."""
    return _REVISION_FLAGS.get(engine.name, {})


def with_revisions(engine: ServingEngine, flags: Flags, commit: str | None) -> Flags:
    """Put the model's `commit`, and that of each `owner/name@commit`, in the engine's flags."""
    flags = deepcopy(flags)
    for name, revision_flag in revision_flags(engine).items():
        source = _value(flags, name)
        if isinstance(source, str) and "@" in source and not Path(source).is_absolute():
            repository, _, revision = source.partition("@")
            _set(flags, name, repository)
            _set(flags, revision_flag, revision)
    if not commit:
        return flags
    # With no draft model named, vLLM reads MTP layers from the model's repository, but at `main`.
    if engine is VLLM and {"--speculative-config", "--spec-method"} & flags.keys():
        naming = ("--speculative-config.model", "--spec-model", _VLLM_DRAFT)
        if not any(_value(flags, name) for name in naming):
            _set(flags, _VLLM_DRAFT, commit)
    return flags | {"--revision": commit}


def _value(flags: Flags, name: str) -> object:
    flag, _, key = name.partition(".")
    value = flags.get(flag)
    if not key:
        return value
    return value.get(key) if isinstance(value, dict) else None


def _set(flags: Flags, name: str, value: str) -> None:
    flag, _, key = name.partition(".")
    if not key:
        flags[flag] = value
    elif isinstance(keys := flags.setdefault(flag, {}), dict):  # The engine refuses anything else.
        keys[key] = value
