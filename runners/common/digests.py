"""Content hashes. Stored results are found by these, so a change here orphans every old run."""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

PLUGIN_STAMP = "__source_digest__"
"""The attribute in which a plugin's modules carry its version."""
_LENGTH = 20


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def decode_seed(seed: int, prompt_key: str, sample: int) -> int:
    """From what is decoded alone, so that neither the worker nor the order of work matters."""
    return int(digest([seed, prompt_key, sample])[:15], 16)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]


def code_version(code: Any, declared: int) -> str:
    """Our own code declares its version. A plugin's is its source, so an edit is never missed."""
    module = sys.modules.get(code.__module__)
    if stamp := getattr(module, PLUGIN_STAMP, None):
        return str(stamp)
    path = Path(getattr(module, "__file__", None) or "")
    if code.__module__.startswith("runners.") or not path.is_file():
        return str(declared)
    return file_digest(path)  # in an installed package that a plugin imports
