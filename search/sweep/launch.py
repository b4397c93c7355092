"""Starts a sweep or an evaluation: checks, then the store and workers, then the work."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from runners.common.errors import InputError, RunError
from runners.models.artifacts import pack_model
from runners.models.trained import BUILTIN, pack_trained
from runners.tasks.base import decoding_stops
from runners.workers.capacity import Demand
from runners.workers.pool import Pool, open_pool
from runners.workers.worker import Failure, Setup
from search.results.report import DashboardPage, write_outputs
from search.results.run import Run
from search.space.load import Space, load_space
from search.space.workload import Workload, prepare_evaluation, prepare_sweep
from search.stats.metrics import Records
from search.store.optuna_storage import optuna_storage
from search.store.sqlite import writing
from search.store.writer import Writer, check_setup, earlier_run, stored_setup
from search.strategies.trial import Trial
from search.sweep.budget import plan_budget
from search.sweep.phases import Sweep
from search.sweep.progress import Progress, Snapshot, show_progress
from search.sweep.scheduler import Scheduler

log = logging.getLogger(__name__)
Workers = Callable[[Setup, Demand, str | None], AbstractContextManager[Pool[Any]]]
"""Opens a pool, as `open_pool` does."""


def launch(
    space: str | Path,
    *,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    address: str | None = None,
) -> Run:
    """Run or resume a sweep, as `search launch` does. Each override is `key=value`."""
    return run_sweep(load_space(space, overrides), out, address)


def run_sweep(space: Space, out: str | Path | None, address: str | None) -> Run:
    folder = run_folder(out or Path("runs") / space.name)
    workload = prepare_sweep(space, earlier_run(folder))
    run = sweep(workload, folder, partial(open_pool, address=address))
    write_outputs(run)
    return run


def sweep(workload: Workload, folder: Path, workers: Workers) -> Run:
    budget = plan_budget(workload.space, workload.domain)
    log.info("Up to %d trials and %s decodes, in %s.", budget.trials, f"{budget.decodes:,}", folder)
    run = Run(folder)
    page = DashboardPage(run)
    with (
        _started(workload, folder, workers) as (writer, scheduler, progress),
        optuna_storage(folder) as storage,
    ):
        Sweep(workload, budget, writer, storage, scheduler, progress, page.refresh_if_due).run()
    page.refresh()
    return run


def run_evaluation(
    space: Space, limit: int | None, out: Path, address: str | None
) -> tuple[Run, int]:
    """Measure each entry of `space` on the test set. Also says how much of it a search sees."""
    folder = run_folder(out)
    workload = prepare_evaluation(space, limit, earlier_run(folder))
    trials = [Trial(number, point) for number, point in enumerate(workload.domain.points)]

    def check(label: str, outcome: Records | Failure) -> None:
        if isinstance(outcome, Failure):
            raise RunError(f"'{label}' failed: {outcome.reason}")

    with _started(workload, folder, partial(open_pool, address=address)) as (
        writer,
        scheduler,
        progress,
    ):
        writer.save_trials([(trial, "COMPLETE", {}) for trial in trials])
        writer.freeze_finalists([trial.number for trial in trials])
        writer.set_phase("evaluating")
        for point in [*workload.domain.points, *workload.baselines]:
            scheduler.order(point, workload.problems["test"], partial(check, point.label))
        while scheduler.busy:
            scheduler.advance(timeout=0.25)
            progress.update(
                lambda: Snapshot("evaluating", scheduler.decodes, *scheduler.outstanding())
            )
    return Run(folder), workload.searchable_in_test


def run_folder(out: str | Path) -> Path:
    folder = Path(out).expanduser().resolve()
    if "/runtime_resources/working_dir_files/" in folder.as_posix():
        raise InputError(
            f"{folder} is in Ray's temporary copy of the working folder, which Ray deletes or "
            "replaces at will. Add --out with an absolute path on a disk that lasts."
        )
    return folder


@contextmanager
def _started(
    workload: Workload, folder: Path, workers: Workers
) -> Iterator[tuple[Writer, Scheduler, Progress]]:
    space = workload.space
    with ExitStack() as stack:
        engine = stack.enter_context(writing(folder))
        with engine.connect() as connection:
            stored = stored_setup(connection)
        check_setup(stored, workload.setup, workload.optional_keys)
        workload.model.checkpoint.fetch()
        log.info("Starting workers.")
        device = stored.get("device")
        pool = stack.enter_context(workers(worker_setup(workload), worker_demand(workload), device))
        conditions = pool.conditions
        log.info("Workers: %d, on %s, in %s.", pool.size, conditions.device, conditions.dtype)
        writer = Writer(engine, workload, asdict(conditions))
        writer.note_host_cpus(pool.host_cpus)
        scheduler = stack.enter_context(closing(Scheduler(engine, writer.setup, workload, pool)))
        progress = stack.enter_context(
            show_progress(workload.domain, space.objectives, lambda: pool.size)
        )
        try:
            yield writer, scheduler, progress
        except KeyboardInterrupt:
            writer.set_phase("interrupted")
            raise
        except Exception as error:
            with suppress(Exception):  # the store may be what failed
                writer.add_error("run", str(error))
                writer.set_phase("failed")
            raise
        writer.note_host_cpus(pool.host_cpus)  # nodes may have joined
        writer.set_phase("finished")


def worker_setup(workload: Workload) -> Setup:
    space = workload.space
    for entry in [*space.samplers, *space.baselines] if space.workers.ray else ():
        if "__main__" in (entry.sampler.decode.__module__, entry.sampler.settings.__module__):
            raise entry.item.error(
                f"Sampler '{entry.sampler.name}' is defined in this program, where Ray's workers "
                "cannot see it. Set workers.ray: false, or put it in a file under `plugins`."
            )
    return Setup(
        model=pack_model(workload.model.checkpoint, workload.setup["model"]["weights"]),
        device=space.model.device,
        dtype=space.model.dtype,
        threads=space.workers.threads,
        batch_size=space.workers.batch_size,
        compile=space.workers.compile,
        stops=decoding_stops(space.task),
        plugins=tuple(space.plugins),
        trained=tuple(
            pack_trained(source, path)
            for source, path in dict(workload.trained).items()
            if source != BUILTIN
        ),
    )


def worker_demand(workload: Workload) -> Demand:
    workers = workload.space.workers
    return Demand(
        count=None if workers.count == "auto" else workers.count,
        use_gpus=None if workers.gpus == "auto" else bool(workers.gpus),
        parameters=workload.model.shape.parameters,
        timeout=workers.timeout,
        ray=workers.ray,
    )
