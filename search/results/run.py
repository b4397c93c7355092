"""Opens a run folder for reading. It may be read while a sweep is writing to it."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from runners.common.errors import InputError
from search.results.versions import across_versions
from search.space.cells import INDEX, read_index
from search.store.reader import Snapshot, has_launch
from search.store.sqlite import FILE_NAME, reading
from search.terms import Phase


def open_run(given: str | Path) -> Path:
    """Return the folder of a run or a matrix, and refuse one that holds no results."""
    folder = run_folder(given)
    if not (read_index(folder) or has_launch(folder)):
        with snapshot_of(folder):  # This raises the error that says what the folder lacks.
            pass
    return folder


def run_folder(given: str | Path) -> Path:
    path = Path(given).expanduser().resolve()
    return path.parent if path.name in (FILE_NAME, INDEX) else path


def cells_of(matrix: Path) -> dict[str, Path | None]:
    """Map a matrix's cells to their folders, or to None for one that has not run since an edit."""
    if (index := read_index(matrix)) is None:
        return {}

    def begun(name: str) -> Path | None:
        if not has_launch(folder := matrix / name):
            return None
        with snapshot_of(folder) as snapshot:
            is_outdated = name in index.stale and snapshot.launch.phase is Phase.FINISHED
        return None if is_outdated else folder

    return {cell.name: begun(cell.name) for cell in index.cells}


def read_table(
    folder: Path, table: Callable[[Snapshot], pd.DataFrame], all_versions: bool = False
) -> pd.DataFrame:
    """Return a run's table. A matrix's is its cells' in turn, with their names in `cell`."""
    if read_index(folder) is None:
        if all_versions:
            return across_versions(folder, table)
        with snapshot_of(folder) as snapshot:
            return table(snapshot)
    tables = {
        name: read_table(own, table, all_versions) for name, own in cells_of(folder).items() if own
    }
    if not tables:
        raise InputError(f"{folder} has no results yet.")
    return pd.concat(tables, names=["cell"]).reset_index(level="cell").reset_index(drop=True)


@contextmanager
def snapshot_of(folder: Path) -> Iterator[Snapshot]:
    if index := read_index(folder):
        raise InputError(
            f"{folder} is a matrix of several runs, and this command takes one. "
            "Use `search table`, "
            "`search report` or `search plot --kind concurrency`, or name one of its runs:"
            + "".join(f"\n  {shlex.quote(str(folder / cell.name))}" for cell in index.cells)
        )
    with reading(folder) as connection:
        yield Snapshot(connection, folder)
