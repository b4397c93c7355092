"""Finds a model's files, in the package, a folder or the hub, and says which weights they are."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.digests import digest, file_digest
from runners.errors import InputError, suggest

BUILTIN = {name: Path(__file__).parent / name for name in ("builtin", "builtin_causal")}
_SINGLE_FILE, _INDEX = "model.safetensors", "model.safetensors.index.json"
VOCABULARY_FILES = ["tokenizer.json", "vocab.json", "vocab.txt"]
_SMALL_FILES = [
    *("config.json", "chat_template.jinja", "special_tokens_map.json"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"),
    *("vocab.txt", "added_tokens.json", "generation_config.json"),
]


def is_hub_id(source: str) -> bool:
    return re.fullmatch(r"\w[\w.\-]*/\w[\w.\-]*", source) is not None


def check_source(source: str) -> None:
    """Refuse what cannot be a model, without going to the network."""
    if source in BUILTIN or Path(source).is_dir() or is_hub_id(source):
        return
    if Path(source).is_file():
        raise InputError(f"'{source}' is a file. Give the folder that holds config.json.")
    raise InputError(
        f"Model '{source}' is not a folder, a hub id (owner/name) or a built-in model. "
        + suggest(source, BUILTIN)
    )


@dataclass(frozen=True)
class Checkpoint:
    source: str
    folder: Path
    commit: str | None = None
    """Set for a hub model, whose weights are fetched only when they are read."""

    @classmethod
    def find(cls, source: str | Path, revision: str | None = None) -> "Checkpoint":
        source = str(source)
        check_source(source)
        if source in BUILTIN:
            return cls(source, BUILTIN[source])
        if Path(source).is_dir():
            return cls(source, Path(source))
        folder = _download(source, revision, [*_SMALL_FILES, _INDEX])
        return cls(source, folder, commit=folder.name)

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads((self.folder / name).read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            raise InputError(f"Model '{self.source}' has no {name}.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {name} of '{self.source}': {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{name} of '{self.source}' does not hold a JSON object.")
        return content

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def weight_files(self) -> list[Path]:
        """The files that the index names. Any others in the folder may be stale."""
        names = [_SINGLE_FILE]
        if self.has(_INDEX):
            names = sorted(set(self.read_json(_INDEX).get("weight_map", {}).values()))
        if self.commit:
            _download(self.source, self.commit, names)
        for name in names:
            if not self.has(name):
                raise InputError(f"Model '{self.source}' lacks its weights file {name}.")
        return [self.folder / name for name in names]

    def identity(self) -> str:
        """Changes whenever the weights, config or tokenizer do, wherever the folder is kept."""
        if self.commit:
            return f"{self.source}@{self.commit}"
        files = [self.folder / name for name in _SMALL_FILES if self.has(name)]
        with ThreadPoolExecutor() as threads:
            return digest(list(threads.map(file_digest, files + self.weight_files())))


def _download(repository: str, revision: str | None, names: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=names))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        reason = str(error).strip().split("\n")[0]
        raise InputError(
            f"Model '{repository}' is not a folder here, and the hub did not supply it: {reason}"
        ) from error
