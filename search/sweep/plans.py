"""Reads what a command is to run from its argument, which is a space or a run's folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from search.results.run import run_folder
from search.results.stored import stored_space
from search.space.cells import INDEX, in_earlier_folders, read_index
from search.space.layers import Source
from search.space.matrix import Matrix
from search.space.plan import Plan, load_plan, restore_plan
from search.store.run_store import RunStore
from search.store.sqlite import FILE_NAME
from search.sweep.cells import runs_to_follow


def named_run(source: Source) -> Path | None:
    """Return the folder of the run or matrix that `source` names. None if it names a space."""
    if not isinstance(source, str | Path):
        return None
    folder = run_folder(source)
    return folder if any((folder / name).is_file() for name in (FILE_NAME, INDEX)) else None


def open_plan(source: Source, overrides: Sequence[str] = (), flags: Sequence[str] = ()) -> Plan:
    """Read a space, or the one that a run keeps, as `load_plan` does.

    A run's space keeps the commits of its files on the hub, also when it is repeated elsewhere.
    """
    if (folder := named_run(source)) is None:
        return load_plan(source, overrides, flags)
    stored, _ = stored_space(folder, overrides)
    plan = restore_plan(stored, folder, overrides, flags)
    if not isinstance(plan, Matrix):
        return replace(plan, repeats=RunStore(folder).earlier)
    index = read_index(folder)
    cells = in_earlier_folders(plan.cells, index.current_and_former if index else ())
    runs = [RunStore(folder / cell.name).earlier for cell in cells]
    followed = zip(plan.spaces, runs_to_follow(plan.spaces, runs), strict=True)
    return replace(plan, spaces=[replace(space, repeats=run) for space, run in followed])
