"""Starts a sweep: checks, then the store and workers, then the work, then the report."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dashboards.view import RunView
from search.results.mirror import Mirror
from search.results.own_files import claim
from search.results.report import REPORT, write_matrix_report, write_outputs
from search.results.run import Run
from search.space.load import Space
from search.space.matrix import Matrix
from search.space.plan import load_plan
from search.space.workers import starts_workers_here
from search.space.workload import Workload, prepare_sweep
from search.store.setups import earlier_run
from search.sweep.budget import plan_budget
from search.sweep.folders import sweep_folder
from search.sweep.matrix import run_cells
from search.sweep.phases import Sweep
from search.sweep.reusing import Donors, with_donors
from search.sweep.session import OpenPool, open_session, workers_at

log = logging.getLogger(__name__)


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
    """Run a sweep in each cell, and write the reports. A cell reuses the runs that match it."""
    folder = sweep_folder(out or Path("runs") / matrix.name, is_matrix=True)
    prepare = partial(prepare_sweep, here=starts_workers_here(address))
    run = run_cells(
        matrix, folder, address, prepare, lambda *at: write_outputs(sweep(*at)), reuse=reuse
    )
    write_matrix_report(run, report := claim(folder / REPORT))
    log.info("Wrote %s.", report)
    return run


def run_sweep(
    space: Space, out: str | Path | None, address: str | None, reuse: Donors = ()
) -> tuple[Run, RunView]:
    """Run the sweep and write its report. Returns the run, and what that report shows."""
    folder = sweep_folder(out or Path("runs") / space.name)
    workload = prepare_sweep(space, earlier_run(folder), starts_workers_here(address))
    run = sweep(with_donors([workload], reuse)[0], folder, workers_at(address))
    return run, write_outputs(run)


def sweep(workload: Workload, folder: Path, workers: OpenPool) -> Run:
    budget = plan_budget(workload.space, workload.domain)
    log.info("Up to %d trials and %s decodes, in %s.", budget.trials, f"{budget.decodes:,}", folder)
    mirror = Mirror(folder)
    with open_session(workload, folder, workers, mirror.refresh) as (writer, scheduler, progress):
        Sweep(workload, budget, writer, scheduler, progress, mirror.refresh_if_due).run()
    return Run(folder)
