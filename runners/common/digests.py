"""Content hashes. Stored results are found by these, so a change here orphans every old run."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

PLUGIN_STAMP = "__source_digest__"
"""The attribute in which a plugin's modules carry its version."""
_LENGTH = 20
SOURCES = "sources"
COPY_FOLDER = re.compile(rf"[0-9a-f]{{{_LENGTH}}}")
"""A run keeps each copy of a file in a folder under `SOURCES`, named by its content."""


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def decode_seed(seed: int, prompt_key: str, sample: int) -> int:
    """Derive a seed from what is decoded alone, so that no worker or order of work alters it."""
    return int(digest([seed, prompt_key, sample])[:15], 16)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]
