"""A run folder, as those who read it see it. It may be read while a sweep is writing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dashboards.terms import Phase, free_name
from runners.common.errors import InputError
from search.results.figures import FigureRequest
from search.results.recommend import recommend
from search.results.tables import decodes_table, trials_table
from search.space.cells import INDEX, read_index
from search.store.reader import Snapshot, has_launch
from search.store.sqlite import FILE_NAME, reading

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Run:
    """A sweep's or an evaluation's results. Each method reads them as they are now.

    A matrix's tables are its cells' in turn, with each cell's subfolder in a column `cell`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def pareto(self) -> pd.DataFrame:
        """The frontier, with 95% intervals. `split` says whether it has been confirmed."""
        results = self.results()
        return results[results["on_frontier"].astype(bool)].reset_index(drop=True)

    def results(self) -> pd.DataFrame:
        """As `pareto`, with the baselines and the finalists that fell off the frontier."""
        return self._read(lambda snapshot: recommend(snapshot).results)

    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its scores on the search examples, or an evaluation's."""
        return self._read(trials_table)

    def decodes(self) -> pd.DataFrame:
        """A row for each decode of each trial and baseline."""
        return self._read(decodes_table)

    def table(self, columns: str | None = None) -> pd.DataFrame:
        """The rows of `search table`. `columns` is the parameter that an ablation compares."""
        from search.results.paper_tables import paper_table

        return paper_table([self], (), columns)[0]

    def plot(self, kind: str = "pareto", **options: Any) -> "Figure":
        """A figure of `search plot`, for plotly. The options are its flags, as in `logx=True`."""
        from plotly.graph_objects import Figure

        from dashboards.render.interactive import plotly_figure

        return Figure(plotly_figure(FigureRequest(kind, **options).draw([self])))

    def _read(self, table: Callable[[Snapshot], pd.DataFrame]) -> pd.DataFrame:
        if read_index(self.folder) is None:
            with snapshot_of(self) as snapshot:
                return table(snapshot)
        tables = {name: run._read(table) for name, run in cells_of(self).items() if run}
        if not tables:
            raise InputError(f"{self.folder} has no results yet.")
        name = free_name("cell", {str(column) for own in tables.values() for column in own})
        return pd.concat(tables, names=[name]).reset_index(level=name).reset_index(drop=True)


def load_run(folder: str | Path) -> Run:
    """Open a run by its folder, or by the study.db in it."""
    run = Run(run_folder(folder))
    if read_index(run.folder):
        return run
    with snapshot_of(run):
        return run


def run_folder(given: str | Path) -> Path:
    path = Path(given).expanduser().resolve()
    return path.parent if path.name in (FILE_NAME, INDEX) else path


def cells_of(matrix: Run) -> dict[str, Run | None]:
    """A matrix's runs by their subfolders, with None for one that has not begun since an edit."""
    if (index := read_index(matrix.folder)) is None:
        return {}

    def begun(name: str) -> Run | None:
        if not has_launch((run := Run(matrix.folder / name)).folder):
            return None
        with snapshot_of(run) as snapshot:
            return None if name in index.stale and snapshot.launch.phase is Phase.FINISHED else run

    return {cell.name: begun(cell.name) for cell in index.cells}


@contextmanager
def snapshot_of(run: Run) -> Iterator[Snapshot]:
    if index := read_index(run.folder):
        raise InputError(
            f"{run.folder} is a matrix, and this takes one run. Use `search table`, "
            "`search report` or `search plot --kind concurrency`, or name a cell:"
            + "".join(f"\n  {run.folder / cell.name}" for cell in index.cells)
        )
    with reading(run.folder) as connection:
        yield Snapshot(connection, run.folder)
