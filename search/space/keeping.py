"""Works out what a run folder, or a job, must keep for its space to be launched from it alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.common.digests import SOURCES
from runners.common.document import Item
from runners.common.errors import InputError
from runners.common.options import Options
from runners.common.server_flags import with_paths
from runners.common.sources import MAX_KEPT_BYTES, Files, place_of, read_source
from runners.models.trained import trained_parameters
from runners.setting.reading import default_files
from search.space.layers import Override, as_overrides
from search.space.record import StoredSpace, WhyNotKept
from search.space.space import Space

MAX_JOB_BYTES = 90 * 2**20  # the Jobs API takes 100 MiB
_MODEL_KEYS = ("model", "path")


def keep(
    stored: StoredSpace,
    root: Item,
    changes: Sequence[Override],
    spaces: Sequence[Space],
    for_cluster: bool,
) -> tuple[StoredSpace, list[Files]]:
    """Fill in a stored space from what the `spaces` were read from, and read the files to keep.

    A job also takes a small model along. A run folder never keeps one.
    """
    writing, plugins = _Writing(spaces), spaces[0].plugins
    sections = {k: v for k, v in root.entries().items() if k not in ("plugins", SOURCES)}
    content = writing.plain(replace(root, value=sections))
    writing.paths |= _write_default_files(content, spaces)
    overrides = [
        f"{'.'.join(keys)}=null"
        if item.value is None
        else as_overrides({".".join(keys): writing.plain(item)})[0]
        for keys, item in changes
        if keys[0] not in ("plugins", SOURCES)
    ]
    kept: dict[str, Files] = {plugin.name: plugin.files() for plugin in plugins}
    room, not_kept = MAX_JOB_BYTES if for_cluster else MAX_KEPT_BYTES, dict[str, WhyNotKept]()
    room -= sum(len(content) for files in kept.values() for content in files.values())
    copies = {path: copy for space in spaces for path, copy in space.copies.items()}
    models = {space.record.model.path for space in spaces}
    for path in sorted(writing.paths - kept.keys(), key=lambda path: (path in models, path)):
        if path in models and not for_cluster:
            not_kept[path] = "model"
        elif files := read_source(copies.get(path, path), room):
            kept[path], room = files, room - sum(map(len, files.values()))
        else:
            not_kept[path] = "job" if for_cluster else "size"
    found = {
        "content": ({"plugins": [plugin.name for plugin in plugins]} if plugins else {}) | content,
        "overrides": overrides,
        "is_matrix": spaces[0].is_matrix_cell,
        "sources": {path: place_of(files) for path, files in kept.items()},
        "not_kept": not_kept,
        "spellings": {**writing.spellings, **stored.spellings} if spaces[0].is_matrix_cell else {},
    }
    return stored.model_copy(update=found), list(kept.values())


def _write_default_files(content: dict[str, Any], spaces: Sequence[Space]) -> set[str]:
    """Name in `content` the files that options have by default, and return those.

    Such a default is often built on `__file__`, which is another in the run's copy of a plugin.
    """
    written: set[str] = set()

    def write(section: dict[str, Any], key: str, defaults: Mapping[str, Any]) -> None:
        given = section.get(key) or {}
        given = {"name": given} if isinstance(given, str) else given
        if added := {name: path for name, path in defaults.items() if name not in given}:
            section[key] = given | added
        for paths in added.values():
            written.update(paths if isinstance(paths, list) else [paths])

    write(content, "task", default_files(list({type(space.task) for space in spaces})))
    for name, entries in (("samplers", spaces[0].samplers), ("baselines", spaces[0].baselines)):
        for entry in entries:
            if entry.label in (section := content.get(name) or {}):
                write(section, entry.label, entry.default_files)
    return written


class _Writing:
    """Turns items into plain values that mean the same in any folder."""

    def __init__(self, spaces: Sequence[Space]) -> None:
        self._named: dict[str, set[str]] = defaultdict(set)
        for space in spaces:
            for option, path in _named_files(space):
                self._named[option].add(path)
        self._task_options = {"name"}.union(*(type(space.task).model_fields for space in spaces))
        self.paths: set[str] = set()
        """The files that the items so far have named."""
        self.spellings: dict[str, str] = {}

    def plain(self, item: Item) -> Any:
        if isinstance(item.value, list):
            return list(map(self.plain, item.value))
        if isinstance(item.value, dict):
            # An option that was inherited from another task would be refused as this one's.
            return {
                name: self.plain(part)
                for name, part in item.value.items()
                if not (item.key == "task" and part.if_known and name not in self._task_options)
            }
        value = self._with_absolute_paths(item)
        if value != item.value and not item.key.startswith("tune_on"):
            self.spellings[value] = item.value
        return value

    def _with_absolute_paths(self, item: Item) -> Any:
        if not isinstance(item.value, str):
            return item.value
        if flag := re.search(r"(?<=\.)--.*", item.key):
            value = with_paths(flag[0], item.value, os.path.abspath, item.folder)
            written = replace(item, value=value)
            self.paths.update(filter(written.mentions, self._named["--"]))
            return value
        if named := self._named.get(item.key.rpartition(".")[2]):
            with suppress(InputError):
                if (path := item.value if item.value in named else str(item.path())) in named:
                    self.paths.add(path)
                    return path
        return item.value


def _named_files(space: Space) -> Iterator[tuple[str, str]]:
    """Yield each local file that a space names, with its option."""
    described = space.describe()
    found = [(key, described["model"]["path"]) for key in _MODEL_KEYS]
    found += files_in(described["task"], type(space.task))
    found += (("--", original) for original in space.copies)  # A flag's file may be gone.
    for section, entries in (("samplers", space.samplers), ("baselines", space.baselines)):
        for entry in entries:
            found += files_in(described[section][entry.label], entry.sampler.settings)
    return ((option, path) for option, path in found if path and Path(path).is_absolute())


def files_in(values: Mapping[str, Any], options: type[Options]) -> list[tuple[str, str]]:
    """List the values that may name a file, each with its option, or with `--` for a flag."""
    found = []
    naming_files = {*options.path_options(), *trained_parameters(options), *options.file_endings}

    def note(path: Path) -> str:
        found.append(("--", str(path)))
        return str(path)

    for name, given in values.items():
        for value in given if isinstance(given, list) else [given]:
            if options.is_open(name):
                options.with_paths(name, value, note, Path())
            elif name in naming_files:
                own = options.unflattened(name, value)
                listed = own if isinstance(own, list) else [own]
                found += [(name, path) for path in listed if isinstance(path, str)]
    return found
