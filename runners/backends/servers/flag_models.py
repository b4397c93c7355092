"""Finds the models that a server's flags name, and refuses one that could change unseen."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.common.hub_flags import revision_flags
from runners.common.server_flags import Flags, with_paths
from runners.common.serving_engines import LLAMA_CPP, ServingEngine
from runners.models.hub import download, is_hub_id

_COMMIT = re.compile("[0-9a-f]{40}")
_NAMES_A_MODEL = re.compile(
    "model|draft|lora|tokenizer|token.map|weight|mmproj|generation.config|hf.(repo|config)"
)
_NAMES_AN_OUTPUT = re.compile(r"[-._](dir|cache|save|export)($|[-._])")
_LLAMA_PRESET = re.compile("--(?!spec-default).+-(default|spec)")
# In place of a draft model, vLLM also takes this method's name, or a class as `module.Name`.
_NO_MODEL = re.compile(r"\[?ngram\]?|\w+(\.\w+)+")


def hub_models(engine: ServingEngine, flags: Flags) -> list[str]:
    """List each `owner/name[@revision]` that the engine can be told a commit of."""
    return [
        value
        for name, value in _leaves(flags)
        if name in revision_flags(engine) and _is_on_the_hub(value)
    ]


@cache
def at_commit(source: str) -> str:
    """Return `owner/name[@revision]` with the commit that it now stands for."""
    repository, _, revision = source.partition("@")
    if not _COMMIT.fullmatch(revision):
        revision = download(repository, revision or None, ["*config.json"]).name
    return f"{repository}@{revision}"


def check_models_are_fixed(engine: ServingEngine, flags: Flags) -> None:
    """Raise InputError unless every model in the flags is known by its commit or its content."""
    pinnable = revision_flags(engine)
    for name, value in _leaves(flags):
        if name in pinnable.values():
            owner = next(flag for flag, revision in pinnable.items() if revision == name)
            raise InputError(f"A space cannot set {name}. Write {owner}: owner/name@{value}.")
        if name.endswith("revision") and not _COMMIT.fullmatch(str(value)):
            raise InputError(f"{name} must be a whole commit hash, since '{value}' could move.")
        if engine is LLAMA_CPP and value and _LLAMA_PRESET.fullmatch(name):
            raise InputError(
                f"{name} downloads a model, which could change unseen. Download the file, and "
                "give it as --model."
            )
        if not isinstance(value, str) or (name in pinnable and _is_on_the_hub(value)):
            continue
        elsewhere = with_paths(name, value, lambda path: "", Path())
        is_read = _NAMES_A_MODEL.search(name) and not _NAMES_AN_OUTPUT.search(name)
        is_bare_name = name in pinnable and elsewhere and not _NO_MODEL.fullmatch(elsewhere)
        if is_bare_name or (is_read and "/" in elsewhere):
            flag = "--spec-draft-model" if name in ("--hf-repo-draft", "--spec-draft-hf") else name
            hub_id = ", or a hub id as owner/name" if name in pinnable else ""
            raise InputError(
                f"{name} names '{value}', which is no file or folder here, so it could change "
                f"unseen between two results. Download it, and give {flag} its path{hub_id}."
            )


def _is_on_the_hub(value: Any) -> bool:
    return isinstance(value, str) and is_hub_id(value.partition("@")[0])


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each plain value inside flags, with its dotted name."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for part in value:
            yield from _leaves(part, name)
    elif value is not None:
        yield name, value
