"""Content hashes. Stored results are found by these, so a change here orphans every old run."""

import hashlib
import inspect
import json
from pathlib import Path
from typing import Any

_LENGTH = 20


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]


def code_version(code: Any, declared: int) -> str:
    """Our own code declares its version. A plugin's is its source, so an edit is never missed."""
    if code.__module__.startswith("runners."):
        return str(declared)
    try:
        return file_digest(Path(inspect.getfile(code)))
    except (OSError, TypeError):  # defined in a notebook or at the prompt
        return f"{code.__module__}.{code.__qualname__}/{declared}"
