"""What a sweep and an evaluation both start: the store, the workers and the progress display."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dashboards.terms import Phase
from runners.workers.capacity import Demand
from runners.workers.messages import Setup
from runners.workers.pool import Pool, open_pool
from search.space.workload import Workload
from search.store.optuna_storage import optuna_storage
from search.store.setups import check_setup, earlier_run
from search.store.sqlite import writing
from search.store.timing import SearchTiming, earlier_timing
from search.store.writer import Writer
from search.sweep.progress import Progress, show_progress
from search.sweep.reusing import alike_seeds, copy_greedy, reuse_decodes
from search.sweep.scheduler import Scheduler
from search.sweep.timing import planned_timing, settle_timing
from search.sweep.usable import check_metrics

log = logging.getLogger(__name__)
OpenPool = Callable[[Setup, Demand, str | None], AbstractContextManager[Pool[Any]]]
"""Opens a pool, as `open_pool` does."""


def workers_at(address: str | None) -> OpenPool:
    """Start workers on that Ray cluster, or else here."""

    def start(
        setup: Setup, demand: Demand, device: str | None
    ) -> AbstractContextManager[Pool[Any]]:
        log.info("Starting workers.")
        return open_pool(setup, demand, device, address)

    return start


@contextmanager
def open_session(
    workload: Workload, folder: Path, start: OpenPool, on_end: Callable[[], None] = lambda: None
) -> Iterator[tuple[Writer, Scheduler, Progress]]:
    """Lock the folder, start the workers and record the launch; on exit, record how it ended.

    `on_end` is called after that, while the folder is still locked.
    """
    space = workload.space
    with ExitStack() as stack:
        engine = stack.enter_context(writing(folder))
        stored = earlier_run(folder).setup
        check_setup(stored, workload.setup, workload.optional_keys)
        check_metrics(space, folder)
        if is_sweep := "search" in workload.problems:
            planned_timing(space, folder)
            with optuna_storage(folder):  # so that a dashboard can open while the workers start
                pass
        workload.model.checkpoint.fetch()
        workers = start(workload.worker_setup(), workload.worker_demand(), stored.get("device"))
        pool = stack.enter_context(workers)
        conditions = pool.conditions
        log.info("Workers: %d, on %s, in %s.", pool.size, conditions.device, conditions.dtype)
        check_setup(stored, asdict(conditions))  # before a refused launch could migrate the file
        if seeds := alike_seeds(workload, asdict(conditions)):  # calibrating would decode again
            timing = replace(earlier_timing(seeds[0])[0], seconds_spent=0.0)
        else:
            timing = settle_timing(workload, folder, pool) if is_sweep else SearchTiming()
        writer = Writer(engine, workload, asdict(conditions), timing)
        copy_greedy(seeds, workload, writer)
        writer.note_host_cpus(pool.host_cpus)
        reuse_decodes(workload, writer, conditions.dtype)
        scheduler = stack.enter_context(closing(Scheduler(workload, writer, pool)))
        progress = stack.enter_context(
            show_progress(workload.domain, space.objectives, lambda: pool.size)
        )
        stack.callback(on_end)
        try:
            yield writer, scheduler, progress
        except KeyboardInterrupt:
            writer.set_phase(Phase.INTERRUPTED)
            raise
        except Exception as error:
            with suppress(Exception):  # the store may be what failed
                writer.add_error("run", str(error))
                writer.set_phase(Phase.FAILED)
            raise
        writer.note_host_cpus(pool.host_cpus)  # nodes may have joined
        writer.set_phase(Phase.FINISHED)
