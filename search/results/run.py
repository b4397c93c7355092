"""A run folder, as those who read it see it. It may be read while a sweep is writing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from search.results.figures import FigureRequest
from search.results.recommend import recommended_results
from search.results.tables import decodes_table, trials_table
from search.store.reader import Snapshot
from search.store.sqlite import FILE_NAME, reading

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Run:
    """A sweep's or an evaluation's results. Each method reads them as they are now."""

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
        with snapshot_of(self) as snapshot:
            return recommended_results(snapshot)[0]

    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its scores on the search examples, or an evaluation's."""
        with snapshot_of(self) as snapshot:
            return trials_table(snapshot)

    def decodes(self) -> pd.DataFrame:
        """A row for each decode of each trial and baseline."""
        with snapshot_of(self) as snapshot:
            return decodes_table(snapshot)

    def plot(self, kind: str = "pareto", **options: Any) -> "Figure":
        """A figure of `search plot`, for plotly. The options are its flags, as in `logx=True`."""
        from plotly.graph_objects import Figure

        from dashboards.render.interactive import plotly_figure

        return Figure(plotly_figure(FigureRequest(kind, **options).draw([self])))


def load_run(folder: str | Path) -> Run:
    """Open a run by its folder, or by the study.db in it."""
    path = Path(folder).expanduser().resolve()
    run = Run(path.parent if path.name == FILE_NAME else path)
    with snapshot_of(run):
        return run


@contextmanager
def snapshot_of(run: Run) -> Iterator[Snapshot]:
    with reading(run.folder) as connection:
        yield Snapshot(connection, run.folder)
