"""Chooses between the two tables of `search table`: that of methods, and an ablation."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from dashboards.render.chart import CannotShow
from dashboards.tables.display import Table
from dashboards.tables.methods import methods_display
from dashboards.tables.pivot import ROW, pivot_display
from runners.common.errors import InputError
from search.results.methods import methods_table
from search.results.run import snapshot_of
from search.results.view import ablations
from search.space.cells import read_index


def paper_table(
    runs: Sequence[Path], metrics: Sequence[str], columns: str | None
) -> tuple[pd.DataFrame, Callable[[], Table]]:
    """Return the table's rows for programs, and a function that lays it out for people."""
    names = [name.strip() for text in metrics for name in text.split(",") if name.strip()]
    has_matrix = any(read_index(run) for run in runs)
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


def _compares_entries(run: Path) -> bool:
    with snapshot_of(run) as snapshot:
        return snapshot.launch.space.has_own_frontiers
