"""Starts a sweep: checks, then the store and workers, then the work, then the report."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dashboards.view import RunView
from search.results.report import DashboardPage, write_outputs
from search.results.run import Run, cells_of, load_run
from search.space.load import Space
from search.space.matrix import Matrix
from search.space.plan import load_plan
from search.space.workers import starts_workers_here
from search.space.workload import Workload, prepare_sweep
from search.store.optuna_storage import optuna_storage
from search.store.setups import changes, earlier_run
from search.sweep.budget import plan_budget
from search.sweep.folders import sweep_folder
from search.sweep.matrix import run_cells
from search.sweep.phases import Sweep
from search.sweep.session import OpenPool, open_session, workers_at

log = logging.getLogger(__name__)
Donors = str | Path | Sequence[str | Path]
"""The folders of runs or matrices whose decodes may be reused."""


def launch(
    space: str | Path | Mapping[str, Any],
    *,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    address: str | None = None,
    reuse: Donors = (),
) -> Run:
    """Run or resume a sweep, as `search launch` does.

    `space` is a file, a shipped space's name or a dict. Each override is `key=value`.
    """
    plan = load_plan(space, overrides)
    if isinstance(plan, Matrix):
        return sweep_matrix(plan, out, address, reuse)
    return run_sweep(plan, out, address, reuse)[0]


def sweep_matrix(
    matrix: Matrix, out: str | Path | None, address: str | None, reuse: Donors = ()
) -> Run:
    """Run a sweep in each cell, and write its report. A cell reuses the runs that match it."""
    folder, donors = sweep_folder(out or Path("runs") / matrix.name, True), _donors(reuse)

    def run(workload: Workload, cell: Path, workers: OpenPool) -> None:
        matching = _matching(donors, workload)
        if donors and not matching:
            log.warning("No run given to --reuse has this cell's model and task.")
        write_outputs(sweep(workload, cell, workers, matching))

    prepare = partial(prepare_sweep, here=starts_workers_here(address))
    return run_cells(matrix, folder, address, prepare, run)


def run_sweep(
    space: Space, out: str | Path | None, address: str | None, reuse: Donors = ()
) -> tuple[Run, RunView]:
    """Run the sweep and write its report. Returns the run, and what that report shows."""
    folder = sweep_folder(out or Path("runs") / space.name)
    workload = prepare_sweep(space, earlier_run(folder), starts_workers_here(address))
    donors = []
    for given in _listed(reuse):  # if no cell of a matrix matches, the first one's refusal says why
        offered = _donors(given)
        donors += _matching(offered, workload) or offered[:1]
    run = sweep(workload, folder, workers_at(address), donors)
    return run, write_outputs(run)


def _listed(reuse: Donors) -> Sequence[str | Path]:
    return [reuse] if isinstance(reuse, str | Path) else reuse


def _donors(reuse: Donors) -> list[Path]:
    """The runs' folders, with a matrix's cells in its place."""
    runs = [load_run(folder) for folder in _listed(reuse)]
    return [own.folder for run in runs for own in cells_of(run).values() or [run] if own]


def _matching(donors: Sequence[Path], workload: Workload) -> list[Path]:
    setup, optional = workload.setup, workload.optional_keys
    return [run for run in donors if not any(changes(earlier_run(run).setup, setup, optional))]


def sweep(workload: Workload, folder: Path, workers: OpenPool, donors: Sequence[Path] = ()) -> Run:
    budget = plan_budget(workload.space, workload.domain)
    log.info("Up to %d trials and %s decodes, in %s.", budget.trials, f"{budget.decodes:,}", folder)
    run = Run(folder)
    page = DashboardPage(run)
    with (
        open_session(workload, folder, workers, donors) as (writer, scheduler, progress),
        optuna_storage(folder) as storage,
    ):
        Sweep(workload, budget, writer, storage, scheduler, progress, page.refresh_if_due).run()
    page.refresh()
    return run
