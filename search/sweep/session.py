"""What a sweep and an evaluation both start: the store, the workers and the progress display."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from runners.common.aggregation import recorded_figures
from runners.common.errors import InputError
from runners.common.records import UNKNOWN_DTYPE
from runners.samplers import SAMPLERS
from search.results.recommend import recommend
from search.results.run import snapshot_of
from search.results.tables import results_table, trials_table
from search.space.workload import Workload
from search.stats.metrics import check_counts_known
from search.store.launch import SearchTiming
from search.store.optuna_study import optuna_storage
from search.store.run_store import RunStore
from search.store.writer import Writer
from search.sweep.interrupts import interrupts_held, interrupts_unmasked
from search.sweep.progress import Progress, show_progress
from search.sweep.recognition import ask_for_replies, check_same_models
from search.sweep.reusing import copy_greedy, reuse_decodes
from search.sweep.scheduler import Scheduler
from search.sweep.shared_pool import OpenPool
from search.sweep.timing import decide_timing, planned_timing
from search.terms import Phase

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One run to make: a plain space's, or that of one cell of a matrix."""

    workload: Workload
    store: RunStore
    workers: OpenPool
    donors: Sequence[RunStore] = ()
    """The runs whose decodes its search may take, for `--reuse`."""
    other_seeds: Sequence[Sequence[Path]] = ()
    """Groups of runs that differ from it only in their seed, and so have its greedy decodes.

    Each run has copied from those after it in its group, so only the first usable one is read.
    """


def check_against_folder(workload: Workload, store: RunStore) -> None:
    """Refuse a launch that its backend or its folder's earlier results rule out."""
    space = workload.space
    store.check_setup(workload.setup, workload.setup_defaults)
    named = workload.metrics_chosen_by
    for backend in workload.backends:
        where = backend.name if backend.name in SAMPLERS else space.model.path
        check_counts_known(named, backend.missing_counts, f"'{where}'")
    check_counts_known(named, store.missing_counts, f"{store.folder}. Use another --out")
    if "search" in workload.problems:
        planned_timing(workload, store)


def _with_the_setup(
    folders: Sequence[Path], setup: Mapping[str, Any], defaults: Collection[str]
) -> Iterator[RunStore]:
    runs = map(RunStore, folders)
    return (run for run in runs if run.has_decodes and not run.differences(setup, defaults))


def _save_figures(writer: Writer, folder: Path) -> None:
    """Store what a task's own aggregation gives for the run, so that no reader has to run it."""
    with suppress(InputError), recorded_figures() as figures, snapshot_of(folder) as snapshot:
        trials_table(snapshot)
        results_table(snapshot)
        recommend(snapshot)
    writer.save_figures(figures)


@contextmanager
def _recording_the_end(job: Job, writer: Writer, on_end: Callable[[], None]) -> Iterator[None]:
    """Store whether the block finished, failed or was interrupted, and then call `on_end`."""

    def end(phase: Phase) -> None:
        with interrupts_held():
            writer.end(phase)
            if any(score.aggregation.folder for score in job.workload.space.task.named_scores()):
                _save_figures(writer, job.store.folder)
            on_end()

    try:
        with interrupts_unmasked():
            yield
    except KeyboardInterrupt:
        end(Phase.INTERRUPTED)
        raise
    except Exception as error:
        with suppress(Exception):  # The store may be what failed.
            writer.add_error("run", str(error))
            end(Phase.FAILED)
        raise
    end(Phase.FINISHED)


@contextmanager
def open_session(
    job: Job, on_end: Callable[[], None] = lambda: None
) -> Iterator[tuple[Writer, Scheduler, Progress]]:
    """Lock the folder, start the workers and record the launch. On exit, record how it ended.

    `on_end` is called after that, while the folder is still locked.
    """
    workload, store = job.workload, job.store
    with ExitStack() as stack:
        stack.enter_context(store.locked())
        if is_sweep := "search" in workload.problems:
            # This creates Optuna's tables, so that a dashboard can open while the workers start.
            with optuna_storage(store.folder):
                pass
        for backend in workload.backends:
            backend.fetch()
        device = store.earlier.setup.get("device")
        workers = job.workers(workload.worker_setup(), workload.worker_demand(), device)
        pool = stack.enter_context(workers)
        conditions = pool.conditions
        has_one_dtype = conditions.dtype != UNKNOWN_DTYPE and len(workload.backends) == 1
        dtype = f", in {conditions.dtype}" if has_one_dtype else ""
        log.info("Workers: %d, on %s%s.", pool.size, conditions.device, dtype)
        store.check_setup(asdict(conditions))  # A refused launch must not migrate the file.
        setup = {**workload.setup, **asdict(conditions)}
        seeds = [
            other
            for folders in job.other_seeds
            for other in islice(_with_the_setup(folders, setup, workload.setup_defaults), 1)
        ]
        replies = ask_for_replies(workload, pool)
        check_same_models(replies, [store, *job.donors, *seeds])
        if seeds:  # Calibrating again would repeat their decodes.
            timing = replace(seeds[0].timing, seconds_spent=0.0)
        else:
            timing = decide_timing(workload, store, pool) if is_sweep else SearchTiming()
        with interrupts_held():
            writer = store.begin_launch(workload, conditions, timing)
            stack.enter_context(_recording_the_end(job, writer, on_end))
        writer.save_replies(replies)
        copy_greedy(seeds, workload, writer)
        reuse_decodes(job.donors, workload, writer, conditions.dtype)
        writer.update_outputs(workload, has_copied=bool(job.donors))
        writer.note_host_cpus(pool.host_cpus)
        scheduler = stack.enter_context(closing(Scheduler(workload, writer, pool)))
        progress = stack.enter_context(show_progress(workload.domain, lambda: pool.size))
        yield writer, scheduler, progress
        writer.note_host_cpus(pool.host_cpus)  # Nodes may have joined.
