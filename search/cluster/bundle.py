"""Packs a space, and the local files that it names, into a job's working folder."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from runners.common.options import Options
from runners.common.plugins import Plugin
from runners.models.trained import trained_parameters
from search.space.cells import INDEX, MatrixIndex
from search.space.matrix import Matrix
from search.space.plan import Plan
from search.space.space import Space

log = logging.getLogger(__name__)
SPACE_FILE = "space.yaml"
MAX_BYTES = 90 * 2**20  # the Jobs API takes 100 MiB


def write_bundle(plan: Plan, target: Path) -> str:
    """Write the archive that a job runs from, and return the name of the file that it launches.

    A space goes as one file, with what it extends and every override applied. A matrix goes as its
    index, and such a file for each cell.
    """
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        bundle = _Bundle(archive)
        if not isinstance(plan, Matrix):
            bundle.add_space(plan, SPACE_FILE)
            return SPACE_FILE
        for cell, space in zip(plan.cells, plan.spaces, strict=True):
            bundle.add_space(space, cell.space_file)
        archive.writestr(INDEX, MatrixIndex(name=plan.name, cells=[*plan.cells]).model_dump_json())
        return INDEX


class _Bundle:
    def __init__(self, archive: ZipFile) -> None:
        self._archive, self._bytes_left = archive, MAX_BYTES
        self._placed: dict[str, str] = {}

    def add_space(self, space: Space, name: str) -> None:
        described = space.describe()
        described["plugins"] = [self.add_plugin(plugin) for plugin in space.plugins]
        self.relocate(described["task"], type(space.task))
        for section, entries in (("samplers", space.samplers), ("baselines", space.baselines)):
            for entry in entries:
                self.relocate(described[section][entry.label], entry.sampler.settings)
        described["model"]["path"] = self.add(space.model.path)
        # JSON is YAML in which no text can be taken for a number.
        self._archive.writestr(name, json.dumps(described, ensure_ascii=False, indent=1))

    def add_plugin(self, plugin: Plugin) -> str:
        if plugin.path not in self._placed:
            folder, name = self._new_folder(), Path(plugin.path).name
            self._archive.writestr(f"{folder}/{name}", plugin.source)
            for module, source in plugin.neighbours.items():
                self._archive.writestr(f"{folder}/{module}.py", source)
            self._placed[plugin.path] = f"{folder}/{name}"
        return self._placed[plugin.path]

    def relocate(self, values: dict[str, Any], options: type[Options]) -> None:
        for name in filter(options.is_open, values):
            relocated = partial(
                options.with_paths, name, change=lambda path: self.add(str(path)), folder=Path()
            )
            given = values[name]
            values[name] = (
                list(map(relocated, given)) if isinstance(given, list) else relocated(given)
            )
        for name in options.model_fields:
            names_files = Path in options.types(name) or name in trained_parameters(options)
            names_files |= name in options.file_endings
            if names_files and (given := values.get(name)):
                many = isinstance(given, list)
                values[name] = [p and self.add(p) for p in given] if many else self.add(given)

    def add(self, source: str) -> str:
        """Add a file or folder, and return where the job will find it."""
        if not Path(source).is_absolute():  # a name, on the hub or in the package
            return source
        if source not in self._placed:
            self._placed[source] = self._copy(Path(source)) or source
        return self._placed[source]

    def _copy(self, path: Path) -> str | None:
        files, bytes_left = [], self._bytes_left
        for file in _files(path):
            files.append(file)
            if (bytes_left := bytes_left - file.stat().st_size) < 0:
                break
        if bytes_left < 0 or not files:
            why = f"would take the job over {MAX_BYTES // 2**20} MiB" if files else "is not here"
            log.info("%s %s, so the cluster must have it at that path.", path, why)
            return None
        self._bytes_left, place = bytes_left, f"{self._new_folder()}/{path.name}"
        for file in files:
            self._archive.write(file, place / file.relative_to(path))
        return place

    def _new_folder(self) -> str:
        return f"files/{len(self._placed)}"


def _files(path: Path) -> Iterator[Path]:
    """List a folder's files, but for hidden ones such as a clone's history."""
    if path.is_file():
        yield path
    for file in path.rglob("*"):
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(path).parts):
            yield file
