"""Chooses between the two tables of `search table`: that of methods, and an ablation."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from dashboards.render.chart import CannotShow
from dashboards.tables.display import Table
from dashboards.tables.methods import methods_display
from dashboards.tables.pivot import ROW, pivot_display
from dashboards.view import has_own_frontiers
from runners.common.errors import InputError
from search.results.methods import methods_table
from search.results.run import Run, snapshot_of
from search.results.view import ablations
from search.space.cells import read_index


def paper_table(
    runs: Sequence[Run], metrics: Sequence[str], columns: str | None
) -> tuple[pd.DataFrame, Callable[[], Table]]:
    """The table's rows for programs, and a function that lays it out for people."""
    names = [name.strip() for text in metrics for name in text.split(",") if name.strip()]
    has_matrix = any(read_index(run.folder) for run in runs)
    if names or has_matrix or (columns is None and all(map(_compares_entries, runs))):
        methods = methods_table(runs, names)
        rows, display = methods.for_programs(), partial(methods_display, methods, columns)
    else:
        tables, columns = ablations(runs, columns)
        rows = pd.concat(view.labelled(own.drop(columns=ROW)) for view, own in tables)
        display = partial(pivot_display, tables, columns)

    def laid_out() -> Table:
        try:
            return display()
        except CannotShow as reason:
            raise InputError(f"{reason} Choose another with --columns.") from None

    return rows.reset_index(drop=True), laid_out


def _compares_entries(run: Run) -> bool:
    with snapshot_of(run) as snapshot:
        return has_own_frontiers(snapshot.launch.space)
