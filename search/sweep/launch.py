"""`search launch`: a sweep in each cell of a plan, and then the reports."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dashboards.labels import counted
from runners.common.errors import InputError, RunError
from search.results.mirror import Mirror
from search.results.own_files import claim
from search.results.report import REPORT, write_matrix_report, write_outputs
from search.space.matrix import Matrix
from search.space.model import starts_workers_here
from search.space.plan import Plan
from search.space.preparing import prepare_sweep
from search.space.workload import Workload
from search.store.run_store import RunStore
from search.sweep.cells import RunCell, cells_of_plan, run_cells
from search.sweep.costs import least_and_most
from search.sweep.planning import plan_sweep
from search.sweep.resuming import restored
from search.sweep.reusing import Donors
from search.sweep.session import Job, open_session
from search.sweep.spec import Status
from search.sweep.sweep import Sweep
from search.sweep.tune_on import choices_in, only_confirming, with_chosen_settings

log = logging.getLogger(__name__)


def run_launch(plan: Plan, out: str | Path | None, address: str | None, reuse: Donors = ()) -> Path:
    """Run or resume the sweeps of a space or a matrix, and return its folder."""
    top = RunStore.for_sweep(out or Path("runs", plan.name), isinstance(plan, Matrix))
    here, begun = starts_workers_here(address), []

    def prepare(cell: RunCell) -> Workload:
        space = only_confirming(cell.space) if cell.tuned_on else cell.space
        workload = prepare_sweep(space, cell.store.earlier, here)
        plan_sweep(workload)  # This refuses a budget that is too small, before any cell runs.
        return workload

    def run(cell: RunCell, job: Job) -> None:
        begun.append(cell)
        if cell.tuned_on:
            chosen = choices_in(top.folder / cell.tuned_on)
            space = only_confirming(
                with_chosen_settings(cell.space, chosen, job.workload.check_settings)
            )
            job = replace(job, workload=prepare_sweep(space, cell.store.earlier, here))
        sweep(job)
        write_outputs(cell.store.folder)

    def report_on_matrix() -> None:
        if isinstance(plan, Matrix) and begun:
            write_matrix_report(top.folder, report := claim(top.folder / REPORT))
            log.info("Wrote %s.", report)

    try:
        run_cells(plan, cells_of_plan(plan, top), address, prepare, run, reuse)
    except (InputError, RunError):
        report_on_matrix()  # It names the cells that failed, and the others link to it.
        raise
    report_on_matrix()
    return top.folder


def sweep(job: Job) -> None:
    space, folder = job.workload.space, job.store.folder
    spec, mirror = plan_sweep(job.workload), Mirror(folder)
    costs = least_and_most(space, spec.allocation, spec.size)
    decodes = counted([cost.decodes(space) for cost in costs], "decode")
    trials = counted([spec.allocation.trials], "trial")
    log.info("Up to %s, and %s, in %s.", trials, decodes, folder)
    with open_session(job, mirror.refresh) as (writer, scheduler, progress):

        def show(read_status: Callable[[], Status]) -> None:
            progress.update(read_status)
            mirror.refresh_if_due()

        earlier = restored(spec, writer.earlier_points(), scheduler)
        Sweep(spec, writer, scheduler, earlier, show).run()
