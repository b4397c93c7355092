"""Content hashes. Stored results are found by these, so a change here orphans every old run."""

import hashlib
import json
import sys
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
    return str(getattr(sys.modules.get(code.__module__), "__source_digest__", declared))
