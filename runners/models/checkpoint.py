"""Finds a model's files, in the package, a folder or the hub, and says which weights they are."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runners.common.digests import digest, file_digest
from runners.common.errors import InputError, suggest
from runners.common.local_files import files_under, local_identity
from runners.common.model_options import NO_OPTIONS, ModelOptions
from runners.common.plugins import Plugin
from runners.models.custom.registry import find_network
from runners.models.hub import REPOSITORY, download, is_hub_id

log = logging.getLogger(__name__)
BUILTIN = {
    name: Path(__file__).parent / name
    for name in ("builtin", "builtin_causal", "builtin_hometowns", "builtin_worksheet")
}
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
VOCABULARY_FILES = ["tokenizer.json", "vocab.json", "vocab.txt"]
_SINGLE_FILE, _INDEX = "model.safetensors", "model.safetensors.index.json"
# A folder's identity hashes these in this order, so add only at the end.
_SMALL_FILES = [
    *("config.json", "chat_template.jinja", "special_tokens_map.json"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"),
    *("vocab.txt", "added_tokens.json", "generation_config.json", ADAPTER_CONFIG),
]
# A repository often holds its weights again in other formats, which are not worth fetching.
_ANY_NETWORKS_FILES = [
    f"*.{ending}"
    for ending in ("safetensors", "json", "yaml", "yml", "py", "txt", "model", "jinja")
]
PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")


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


def commits_in(identity: str) -> dict[str, str]:
    """Return the commit of each hub repository that a `Checkpoint.identity` names."""
    return dict(re.findall(rf"({REPOSITORY})@(\w+)", identity))


@dataclass(frozen=True)
class Checkpoint:
    """A folder of weights, of a LoRA adapter, or of both."""

    source: str
    folder: Path
    commit: str | None = None
    """Set for a hub model, whose weights are fetched only when they are read."""
    base: "Checkpoint | None" = None
    """The weights of an adapter that comes without any."""
    options: ModelOptions = NO_OPTIONS

    @classmethod
    def find(
        cls,
        source: str | Path,
        revision: str | None = None,
        pinned: str = "",
        options: ModelOptions = NO_OPTIONS,
    ) -> "Checkpoint":
        """Fetch its small files. Repositories named in the identity `pinned` keep that commit."""
        commits = commits_in(pinned)
        found = cls.without_base(str(source), commits.get(str(source), revision))
        found = replace(found, options=options)
        if not found.has_adapter or found.has(_SINGLE_FILE) or found.has(_INDEX):
            return found
        if found.commit and found.has("config.json"):  # its weights are not fetched yet
            download(found.source, found.commit, [_SINGLE_FILE])
            if found.has(_SINGLE_FILE):
                return found
        config = found.read_json(ADAPTER_CONFIG)
        name = str(config.get("base_model_name_or_path") or "")
        try:
            if not name:
                raise InputError("it names none.")
            base = cls.without_base(name, commits.get(name, config.get("revision")))
            if base.has_adapter:
                raise InputError(f"'{name}' has an adapter of its own.")
        except InputError as error:
            raise InputError(
                f"'{source}' is an adapter, and needs the model under base_model_name_or_path in "
                f"its {ADAPTER_CONFIG}: {error}"
            ) from None
        return replace(found, base=base)

    @classmethod
    def without_base(cls, source: str, revision: str | None = None) -> "Checkpoint":
        check_source(source)
        if source in BUILTIN:
            return cls(source, BUILTIN[source])
        if Path(source).is_dir():
            return cls(source, Path(source))
        folder = download(source, revision, [*_SMALL_FILES, _INDEX])
        return cls(source, folder, commit=folder.name)

    @property
    def has_adapter(self) -> bool:
        """Whether it has an adapter to merge. A user's own function loads what it wants."""
        return (self.folder / ADAPTER_CONFIG).is_file() and not self.options.network

    @property
    def is_builtin(self) -> bool:
        return self.source in BUILTIN

    def folder_with(self, *names: str) -> Path:
        """Return its own folder if that holds one of `names`, or else its base's."""
        is_here = any((self.folder / name).is_file() for name in names)
        return self.folder if is_here or self.base is None else self.base.folder

    def has(self, name: str) -> bool:
        return (self.folder_with(name) / name).is_file()

    def read_json(self, name: str, optional: bool = False) -> dict[str, Any]:
        try:
            content = json.loads((self.folder_with(name) / name).read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            if optional:
                return {}
            raise InputError(f"Model '{self.source}' has no {name}.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {name} of '{self.source}': {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{name} of '{self.source}' does not hold a JSON object.")
        return content

    def weight_files(self) -> list[Path]:
        """Return the files that hold its weights, fetched if need be.

        Saving twice in one folder can leave the earlier index, shards or single file behind.
        """
        if self.base:
            return self.base.weight_files()
        shards = sorted(set(self.read_json(_INDEX, optional=True).get("weight_map", {}).values()))
        has_shards = all(map(self.has, shards))
        if not shards or (self.has(_SINGLE_FILE) and (self.commit or not has_shards)):
            return self._fetched([_SINGLE_FILE])  # which transformers prefers too
        if self.has(_SINGLE_FILE) and _SINGLE_FILE not in shards:
            raise InputError(
                f"Model '{self.source}' holds two sets of weights: {_SINGLE_FILE}, and the shards "
                f"that {_INDEX} names. Delete the older set."
            )
        return self._fetched(shards)

    def adapter_files(self) -> list[Path]:
        """Return the adapter's weights, fetched if need be. Empty if there is no adapter."""
        return self._fetched([ADAPTER_WEIGHTS]) if self.has_adapter else []

    def fetch(self) -> None:
        """Bring all its weights to this machine."""
        if self.options.network:
            if self.commit:
                download(self.source, self.commit, _ANY_NETWORKS_FILES)
                if not any(self.folder.rglob("*.safetensors")):
                    download(self.source, self.commit, [f"*{end}" for end in PICKLE_SUFFIXES])
            return
        self.weight_files()
        self.adapter_files()

    def files(self) -> list[Path]:
        """List the files that loading it may read. A user's code may read those of subfolders."""
        if not (self.options.network or self.options.trust_remote_code):
            return sorted(path for path in self.folder.iterdir() if path.is_file())
        found = files_under(self.folder)
        return [
            p for p in found if self.options.network or p.parent == self.folder or p.suffix == ".py"
        ]

    def locate_code(self, reference: str) -> tuple[Path, str]:
        """Fetch the code for an entry of `auto_map`, and return its folder and `module.Class`."""
        repository, _, name = reference.rpartition("--")
        owner = self.base if self.base and not (self.folder / "config.json").is_file() else self
        if repository and repository != owner.source:
            return download(repository, None, ["*.py"]), name
        if owner.commit:
            download(owner.source, owner.commit, ["*.py"])
        return owner.folder, name

    def code_identity(self) -> list[str]:
        """Digest the user's code that loading it may run, with the packages that this imports."""
        versions = [find_network(self.options.network).version()] if self.options.network else []
        if not self.options.trust_remote_code:
            return versions
        names = ("config.json", "tokenizer_config.json")
        maps = [self.read_json(name, optional=True).get("auto_map") for name in names]
        references = set(re.findall(r'"((?:[^"]+--)?)[\w.]+\.\w+"', json.dumps(maps)))
        for folder in dict.fromkeys(self.locate_code(own)[0] for own in sorted(references)):
            files = [path for path in files_under(folder) if path.suffix == ".py"]
            versions += [Plugin.find_code(str(path.absolute()), folder).version for path in files]
        return versions

    def identity(self) -> str:
        """Return a name that changes with its files, options and code, but not with its path."""
        given = self.options.given_options()
        given.pop("trust_remote_code", None)
        if code := self.code_identity():
            given["code"] = code
        return self.files_identity() + (f"+{digest(given)}" if given else "")

    def files_identity(self) -> str:
        """Return the part of `identity` that its weights, config and tokenizer decide."""
        if self.commit:
            own = f"{self.source}@{self.commit}" + ("+adapter" if self.has_adapter else "")
        elif self.options.network:
            own = local_identity(self.folder)
        else:
            files = [path for name in _SMALL_FILES if (path := self.folder / name).is_file()]
            is_adapter_alone = self.has_adapter and not (
                (self.folder / _SINGLE_FILE).exists() or (self.folder / _INDEX).exists()
            )
            files += [*([] if is_adapter_alone else self.weight_files()), *self.adapter_files()]
            with ThreadPoolExecutor() as threads:
                own = digest(list(threads.map(file_digest, files)))
        return f"{own}+{self.base.identity()}" if self.base else own

    def _fetched(self, names: list[str]) -> list[Path]:
        paths = [self.folder / name for name in names]
        if self.commit and not all(path.is_file() for path in paths):
            log.info("Downloading %d weights file(s) of %s.", len(names), self.source)
            download(self.source, self.commit, names)
        for path in paths:
            if not path.is_file():
                raise InputError(f"Model '{self.source}' lacks its weights file {path.name}.")
        return paths
