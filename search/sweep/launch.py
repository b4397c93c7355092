"""Starts a sweep: checks, then the store and workers, then the work, then the report."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from dashboards.view import RunView
from search.results.mirror import Mirror
from search.results.own_files import claim
from search.results.report import REPORT, write_matrix_report, write_outputs
from search.results.run import Run
from search.space.load import Space
from search.space.matrix import Matrix
from search.space.model import EarlierRun
from search.space.plan import load_plan
from search.space.workers import starts_workers_here
from search.space.workload import Workload, prepare_sweep
from search.store.setups import earlier_run
from search.sweep.budget import plan_sweep
from search.sweep.costs import least_and_most
from search.sweep.folders import sweep_folder
from search.sweep.matrix import run_cells
from search.sweep.phases import Sweep
from search.sweep.resuming import restored
from search.sweep.reusing import Donors, with_donors
from search.sweep.session import OpenPool, open_session, workers_at
from search.sweep.spec import Status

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

    def prepare(space: Space, earlier: EarlierRun, chosen_on: Collection[str]) -> Workload:
        return prepare_sweep(space, earlier, starts_workers_here(address))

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
    spec, mirror = plan_sweep(workload), Mirror(folder)
    least, most = (
        n.decodes(workload.space) for n in least_and_most(workload.space, spec.budget, spec.size)
    )
    log.info(
        "Up to %d trials, and %s to %s decodes, in %s.",
        spec.budget.trials,
        f"{least:,}",
        f"{most:,}",
        folder,
    )
    with open_session(workload, folder, workers, mirror.refresh) as (writer, scheduler, progress):

        def show(read_status: Callable[[], Status]) -> None:
            progress.update(read_status)
            mirror.refresh_if_due()

        earlier = restored(spec, writer.earlier_points(), scheduler)
        Sweep(spec, writer, scheduler, earlier, show).run()
    return Run(folder)
