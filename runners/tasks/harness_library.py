"""Finds and builds a task or group of lm-evaluation-harness, which is an optional extra."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from runners.common.aggregation import catalogue
from runners.common.digests import digest, file_digest
from runners.common.errors import InputError, describe_error

YAML_ENDINGS = (".yaml", ".yml")
SHOT_SEED = 1234  # these two are the defaults of its simple_evaluate
_PYTHON_SEED = 0
Config = dict[str, Any]


@dataclass(frozen=True)
class Definition:
    """What a name or a file stands for. A single task is its own only member."""

    name: str
    members: Sequence[Config]
    """Each task's configuration, with its groups' overrides."""
    files: Sequence[Path]
    group: Config | None
    """None for a single task. A tag is a group with no settings."""

    def digest(self) -> str:
        """Return what changes with the library, the tasks' files or the code beside those."""
        config = repr([self.group, *self.members] if self.group is not None else self.members[0])
        folders = sorted({file.resolve().parent for file in self.files}, reverse=True)
        for folder in folders:
            config = config.replace(str(folder), "")
        beside = sorted(file for folder in folders for file in folder.glob("*.py"))
        code = [file_digest(file) for file in beside if file.stem in config]
        return digest([version("lm_eval"), config, code])


def read_definition(name: str, include_path: Path | None, imports: bool = False) -> Definition:
    """Find a task, group or tag by its file's path, under `include_path`, or in the catalogue.

    No data is fetched. Unless it `imports` them, a task's functions are given by their paths.
    """
    catalogue()  # refuses if the library is not installed
    folders = [include_path] if include_path else []
    with blamed(name):
        found = Path(name) if name.endswith(YAML_ENDINGS) else _find(name, folders)
        if found is None:
            near = ", ".join(get_close_matches(name, _index(catalogue()), 5, 0.5))
            advice = f" Near names: {near}." if near else ""
            raise InputError(f"lm-eval has no task or group '{name}'.{advice}")
        reader = _Reader(folders, imports)
        config = reader.read(found)
        is_group = "group" in config and "class" not in config
        members = list(reader.members(config, {})) if is_group else [config]
    name = str(config.get("group" if is_group else "task") or name)
    if not members:
        raise InputError(f"The group '{name}' has no tasks.")
    return Definition(name, members, reader.files, config if is_group else None)


class _Reader:
    """Expands a group as the library's `TaskFactory` does, which would also fetch its data."""

    def __init__(self, folders: Sequence[Path], imports: bool) -> None:
        self._folders, self._imports = list(folders), imports
        self.files: list[Path] = []

    def read(self, found: Path | list[str]) -> Config:
        from lm_eval.tasks._yaml_loader import load_yaml

        if isinstance(found, list):
            return {"group": None, "task": found}
        self.files.append(found)
        return dict(load_yaml(found.resolve(), resolve_func=self._imports))

    def members(self, group: Config, overrides: Mapping[str, Any]) -> Iterator[Config]:
        from lm_eval.config.group import GroupConfig

        own = {field.name for field in fields(GroupConfig)}
        overrides = {k: v for k, v in {**group, **overrides}.items() if k not in own}
        # A group's tasks are nearly always beside it, which saves reading the whole catalogue.
        self._folders += [file.resolve().parent for file in self.files[-1:]]
        for listed in group["task"]:
            item = {"task": listed} if isinstance(listed, str) else listed
            name = item.get("group") or item["task"]
            found = _find(name, self._folders)
            if found is None and isinstance(listed, str):
                raise InputError(f"lm-eval has no task '{name}', which this group lists.")
            config = item if found is None else self.read(found)
            if "group" in config and "class" not in config:
                yield from self.members(config, overrides if found is None else overrides | item)
            else:
                yield config | overrides | item


def _find(name: str, folders: Sequence[Path]) -> Path | list[str] | None:
    """Return the file of a task or group, or the names of a tag's tasks."""
    from lm_eval.tasks._yaml_loader import load_yaml

    entry = next((_index(f)[name] for f in dict.fromkeys(folders) if name in _index(f)), None)
    # The catalogue's index reads some 14,000 files, and most entries have a file of their own name.
    for path in () if entry else _catalogue_files().get(name, ()):
        config = load_yaml(path, resolve_func=False)
        if name in (config.get("task"), config.get("group")):
            return path
    if entry is None and (catalogue() / name).is_dir():
        entry = _index(catalogue() / name).get(name)
    entry = entry or _index(catalogue()).get(name)
    return entry and (Path(entry.yaml_path) if entry.yaml_path else sorted(entry.tags))


@cache
def _catalogue_files() -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in sorted(catalogue().glob("**/*.yaml")):
        files.setdefault(path.stem.replace("-", "_").lstrip("_"), []).append(path)
    return files


def _index(folder: Path) -> dict[str, Any]:
    """Return the library's index of a folder. That of a user's folder is renewed after an edit."""
    files = () if folder.is_relative_to(catalogue()) else sorted(folder.glob("**/*.yaml"))
    return _read_index(folder, tuple((file, file.stat().st_mtime_ns) for file in files))


@cache
def _read_index(folder: Path, _stamps: tuple[tuple[Path, int], ...]) -> dict[str, Any]:
    from lm_eval.tasks._index import TaskIndex

    return dict(TaskIndex.build([folder]))


def build_tasks(name: str, include_path: Path | None) -> list[Any]:
    """Return the library's own object for each member, with its data."""
    from lm_eval.tasks import TaskManager

    with blamed(name), seeded():
        manager = TaskManager(include_defaults=False)
        members = read_definition(name, include_path, imports=True).members
        return [built for config in members for built in manager.load(config)["tasks"].values()]


@contextmanager
def seeded() -> Iterator[None]:
    """Seed the global generators as the library does, since some tasks shuffle with them."""
    states = random.getstate(), np.random.get_state()
    random.seed(_PYTHON_SEED)
    np.random.seed(SHOT_SEED)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def blamed(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a task's own code may raise anything
        raise InputError(f"lm-eval cannot load {name}: {describe_error(error)}") from error
