"""Parameters that are a server's own flags or request fields, and how they become arguments."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runners.common.errors import InputError

REQUEST = "request"
_NAME = re.compile(rf"(--[A-Za-z0-9][\w-]*|{REQUEST}(?=\.))(\.[\w-]+)*", re.ASCII)
_NUMBER = re.compile(r"-[\d.]+(e[-+]?\d+)?")
_READS_FILES = re.compile(r"model|path|file|lora|tokenizer")
_WRITES_FILES = re.compile(r"(^|[-.])(log|dir|save|dynamic|output)($|[-.])")
Flags = dict[str, Any]
"""By a flag's name, its value. That of a JSON or YAML flag is a dict."""


def is_open_name(name: object) -> bool:
    """Say whether a parameter's name is that of a flag or of a request field."""
    return isinstance(name, str) and (name.startswith("--") or name.split(".")[0] == REQUEST)


def check_open_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"'{name}' is not the name of a flag or of a request field. Write one as in "
            "--max-num-seqs: 8, --speculative-config.method: ngram or request.min_p: 0.1."
        )


def flag_of(name: str) -> str:
    """Return the flag that a parameter belongs to. To the engines, `_` and `-` are the same."""
    return name.split(".")[0].replace("_", "-")


def read_open_value(name: str, value: Any) -> Any:
    """Validate one value. A list or a mapping is kept as JSON text, so that it can be a choice."""
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, list | dict):
        value = json.dumps(value, sort_keys=True)
    if not isinstance(value, str | int | float | None):
        raise InputError(f"{name} should be text, a number, true, false or null.")
    if name.startswith("--") and "." not in name:
        for word in as_words(_structured(value)):
            if word.startswith("-") and not _NUMBER.fullmatch(word):
                raise InputError(f"{name} cannot be '{word}', which would be read as a flag.")
    return value


def nested(parameters: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Collect the parameters that start with `prefix`, with a level for each dot. Null is unset."""
    tree: dict[str, Any] = {}
    for name, value in sorted(parameters.items(), key=lambda pair: pair[0].count(".")):
        if value is None or not (name.startswith(prefix) and is_open_name(name)):
            continue
        *parents, last = flag_of(name), *name.split(".")[1:]
        level: Any = tree
        for key in parents:
            level = level.setdefault(key, {})
            if not isinstance(level, dict):
                raise InputError(f"{name} goes inside {key}, which is already given as a whole.")
        if last in level:
            raise InputError(f"{name} is given twice.")
        level[last] = _structured(value)
    return tree


def as_words(value: Any) -> list[str]:
    """Return the arguments that follow a flag with this value."""
    if value is None or isinstance(value, bool):
        return []
    if isinstance(value, list):
        return [word for part in value for word in as_words(part)]
    return [json.dumps(value, sort_keys=True) if isinstance(value, dict) else str(value)]


def with_paths(name: str, value: Any, change: Callable[[Path], str], folder: Path) -> Any:
    """Apply `change` to each existing file or folder that a flag's value names for reading.

    A value may list several, as in `a.gguf:0.5,b.gguf:1`. Relative ones start at `folder`.
    """
    if not (isinstance(value, str) and name.startswith("--")) or _WRITES_FILES.search(name):
        return value

    def changed(text: str) -> str:
        # A bare word, such as `none`, is a choice even if a file happens to have that name.
        if text.strip("./") and ("/" in text or "." in text or _READS_FILES.search(name)):
            with suppress(OSError, RuntimeError):
                if (path := folder / Path(text).expanduser()).exists():
                    return change(path)
        return text

    if isinstance(parsed := _structured(value), dict | list):

        def walk(part: Any) -> Any:
            if isinstance(part, dict):
                return {k: walk(v) for k, v in part.items()}
            if isinstance(part, list):
                return list(map(walk, part))
            return with_paths(name, part, change, folder)

        return json.dumps(walk(parsed), sort_keys=True)
    if (whole := changed(value)) != value:
        return whole
    return re.sub(r"[^,:=]+", lambda part: changed(part[0]), value)


def _structured(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
    return value
