"""Reads the space that a run's folder keeps. Nothing here runs any of its code."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from runners.common.digests import SOURCES
from runners.common.errors import InputError
from runners.common.sources import replace_paths
from search.results.run import snapshot_of
from search.space.cells import read_index
from search.space.record import StoredSpace
from search.store.launch import Launch
from search.store.migrations.spaces import matrix_not_kept, space_of_record
from search.store.reader import has_launch


def top_folder(run: Path) -> Path:
    """Return the folder of the whole launch, which for a cell is its matrix's."""
    index = read_index(run.parent)
    cells = index.current_and_former if index else []
    return run.parent if any(cell.name == run.name for cell in cells) else run


def stored_space(folder: Path, overrides: Sequence[str] = ()) -> tuple[StoredSpace, Launch]:
    """Return the space of a run's or a matrix's newest launch, and that launch.

    `overrides` are those that the user wants to add, for an error that gives the command.
    """
    if index := read_index(folder):
        begun = [folder / cell.name for cell in index.cells if has_launch(folder / cell.name)]
        if not begun:
            raise InputError(f"{folder} has no results yet. Launch its space file again.")
        launch = max(map(_launch_of, begun), key=lambda launch: (launch.started, launch.id))
        if launch.stored is None:
            raise matrix_not_kept(launch, folder, overrides)
        return launch.stored, launch
    with snapshot_of(folder) as snapshot:
        launch = snapshot.launch
        if top_folder(folder) != folder or (launch.stored and launch.stored.is_matrix):
            raise InputError(f"{folder} is one cell of a matrix. Name the matrix's folder.")
        if launch.stored:
            return launch.stored, launch
        count = len(snapshot.examples()) if launch.is_evaluation else None
        return space_of_record(launch, count), launch


def _launch_of(run: Path) -> Launch:
    with snapshot_of(run) as snapshot:
        return snapshot.launch


def places_of(values: Any, stored: StoredSpace | None, run: Path) -> dict[str, str]:
    """Say where the run now keeps each file that some plain values name."""
    top, places = top_folder(run), stored.sources if stored else {}
    return {
        original: str(top / place)
        for original, place in places.items()
        if replace_paths(values, {original: ""}) != values
    }


def with_sources(space: Mapping[str, Any], places: Mapping[str, str]) -> dict[str, Any]:
    return {**space, SOURCES: places} if places else dict(space)


def as_yaml(space: Mapping[str, Any], comments: Sequence[str]) -> str:
    header = "".join(f"# {line}\n" for comment in comments for line in comment.splitlines())
    return header + yaml.safe_dump(dict(space), sort_keys=False, allow_unicode=True)


def stored_space_file(folder: Path) -> str:
    """Return the space that `search launch RUN` runs, as a space file."""
    stored, _ = stored_space(folder)
    space = {"name": stored.name, **stored.content}
    places = places_of([space, stored.overrides], stored, folder)
    comments = [f"The space of {folder}."]
    if flags := [word for text in stored.overrides for word in ("--set", text)]:
        comments.append(f"Each of its cells also has: {shlex.join(flags)}")
    return as_yaml(with_sources(space, places), comments)
