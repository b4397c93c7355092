"""Measures fixed settings on a task's test set."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runners.common.builtin import model_and_task
from runners.common.digests import digest
from runners.common.errors import InputError, RunError
from runners.common.sources import replace_paths
from search.results.run import snapshot_of
from search.results.stored import stored_space
from search.space.cells import EVALUATION_FOLDER
from search.space.confirmation import TURNS_OF_A_SERVER
from search.space.layers import Source, as_overrides, read_override
from search.space.load import with_bare_keys
from search.space.matrix import Matrix
from search.space.model import starts_workers_here
from search.space.plan import Plan, spaces_of, with_each_space
from search.space.preparing import prepare_evaluation
from search.space.space import Space
from search.space.workload import Workload
from search.stats.metrics import speed_metric
from search.store.migrations.protocols import released_protocol
from search.store.reader import has_launch
from search.store.run_store import RunStore
from search.strategies.trial import Trial
from search.sweep.cells import RunCell, cells_of_plan, run_cells
from search.sweep.measuring import Measurement, stages
from search.sweep.plans import named_run, open_plan
from search.sweep.session import Job, open_session
from search.sweep.spec import Fixed, Status
from search.sweep.tune_on import choices_in, prompts_chosen_on, with_chosen_settings
from search.terms import Phase, State

log = logging.getLogger(__name__)


def load_evaluation(source: Source, overrides: Sequence[str], flags: Sequence[str] = ()) -> Plan:
    plan = open_plan(source, overrides, flags)
    for text in overrides:
        keys = read_override(text)[0]
        if keys[0] == "search" and keys[1:] not in ([], ["seed"]) and not _is_searched(plan):
            log.warning("--set %s changes nothing that is decoded: --examples sets the size.", text)
    return plan


def run_evaluation(
    plan: Plan, limit: int | None, out: str | Path | None, address: str | None
) -> Path:
    """Measure each entry on the first `limit` test examples, or on all, and return the folder.

    Of a matrix that searches, it measures the settings that its launch in `out` chose.
    """
    tuned = RunStore.for_sweep(out or Path("runs", plan.name), True) if _is_searched(plan) else None
    if tuned and not tuned.index:
        raise InputError(
            f"This matrix has settings to search, and {tuned.folder} holds no such search. "
            "Run `search launch` first, or name its folder with --out."
        )
    plan = with_each_space(plan, lambda space: _with_limit(space, limit))
    folder = tuned.folder if tuned else out or _default_folder(plan)
    top = RunStore.for_evaluation(folder, isinstance(plan, Matrix))

    if not isinstance(plan, Matrix):
        _mention_replaced(top.folder, plan)

    def prepare(cell: RunCell) -> Workload:
        space, chosen_on = cell.space, set[str]()
        if tuned:
            home = tuned.folder / (cell.tuned_on or cell.name)
            space, chosen_on = (
                with_chosen_settings(space, choices_in(home)),
                prompts_chosen_on(home),
            )
        elif top.folder.name == EVALUATION_FOLDER and has_launch(top.folder.parent):
            chosen_on = prompts_chosen_on(top.folder.parent)
        here = starts_workers_here(address)
        return prepare_evaluation(space, limit, cell.store.earlier, here, chosen_on)

    cells = cells_of_plan(plan, top, tuned.index if tuned else None)
    run_cells(plan, cells, address, prepare, lambda _, job: _measure(job))
    return top.folder


def _mention_replaced(folder: Path, space: Space) -> None:
    if not has_launch(folder):
        return
    with snapshot_of(folder) as snapshot:
        earlier, commits = snapshot.launch.space, snapshot.launch.pinned_files
    if replace_paths(earlier.samplers, commits) != replace_paths(space.record.samplers, commits):
        log.warning(
            "%s shows an evaluation of other settings (%s), whose place this one takes. Their "
            "decodes are kept. To have both, give each its own --out.",
            folder,
            ", ".join(earlier.samplers),
        )


def stored_evaluation(source: Source, overrides: Sequence[str] = ()) -> Path | None:
    """Return the folder that `source` names, if that holds an evaluation."""
    folder = named_run(source)
    return folder if folder and stored_space(folder, overrides)[1].is_evaluation else None


def evaluate_source(
    source: Source, plan: Plan, limit: int | None, out: str | Path | None, address: str | None
) -> Path:
    """Run the evaluation that was read from `source`. A run's folder supplies what is not given."""
    if folder := named_run(source):
        stored = spaces_of(plan)[0].stored
        limit = limit or (stored.examples if stored else None)
        # The evaluation of a matrix's choices lies inside the folder of their search.
        is_inside = _is_searched(plan) and stored_evaluation(folder)
        out = out or (folder.parent if is_inside else folder)
    return run_evaluation(plan, limit, out, address)


def _with_limit(space: Space, limit: int | None) -> Space:
    stored = space.stored and space.stored.model_copy(update={"examples": limit})
    return replace(space, stored=stored)


def _is_searched(plan: Plan) -> bool:
    return isinstance(plan, Matrix) and any(e.axes for s in plan.spaces for e in s.samplers)


def _measure(job: Job) -> None:
    """Run confirmation's `Measurement` alone, with every entry as a finalist."""
    workload = job.workload
    trials = [Trial(number, point) for number, point in enumerate(workload.domain.points)]
    with open_session(job) as session:
        writer, scheduler, progress = session
        writer.save_trials([(trial, State.RUNNING) for trial in trials])
        writer.freeze_finalists([trial.number for trial in trials])
        writer.set_phase(Phase.EVALUATING)
        scheduler.begin_confirmation()

        def drain() -> list[str]:
            while scheduler.busy:
                for setting, outcome in scheduler.step():
                    if isinstance(setting, Fixed) and isinstance(outcome, RunError):
                        raise RunError(f"'{setting.name}' failed: {outcome}")
                progress.update(
                    lambda: Status(Phase.EVALUATING, scheduler.decodes, *scheduler.outstanding())
                )
            return []

        points = [*workload.baselines, *workload.domain.points]
        measurement = Measurement(scheduler, drain, "test", [Fixed(p.label, p) for p in points])
        _decode_test_set(workload, measurement)
        writer.save_trials([(trial, State.COMPLETE) for trial in trials])


def _decode_test_set(workload: Workload, measurement: Measurement) -> None:
    """Time every example that is new to all the settings.

    Where some settings have outputs already, as when one is added, all are timed together again,
    but only until their speeds are known.
    """
    space, count = workload.space, len(workload.problems["test"])
    stored = max(map(len, measurement.records().values()), default=0)
    if stored and len(measurement.lacking_timings(stored)) == stored:
        step = space.confirmation_size(count).first_timed or count
        measurement.time_until_known(speed_metric(space.named_metrics["objectives"]), step, count)
    turns = TURNS_OF_A_SERVER if space.has_restarts else 1
    batch = space.workers.batch_size
    for added in stages(math.ceil((count - stored) / turns / batch) * batch or 1, count - stored):
        # An output that only lacks its score, or whose prompt is repeated, may be timed already.
        new = [place for place in measurement.lacking_timings(stored + added) if place >= stored]
        measurement.measure_all(stored + added, timed=new)
    measurement.measure_all(count)


def evaluation_overrides(
    model: str | None, task: str | None, sampler: str | None, given: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the overrides of `search eval`, and its flags as such.

    A bare key is the `sampler`'s.
    """
    if sampler is None:
        return list(given), as_overrides({"model": model, "task": task})
    flags = {**model_and_task(model, task), f"samplers.{sampler}": {}}
    return with_bare_keys(given, sampler), as_overrides(flags)


def _default_folder(plan: Plan) -> Path:
    """Name one folder for each model and protocol, so that any setting can resume in it."""
    if isinstance(plan, Matrix):
        return Path("runs", f"eval-{plan.name}")
    timing = plan.workers.model_dump(include={"batch_size", "threads", "compile"})
    model = plan.model.as_json(known=("path", "revision", "dtype", "device"))
    released, current = (
        Path("runs", f"eval-{plan.task_name}-{digest([model, protocol, timing])[:8]}")
        for protocol in (released_protocol(plan.task), plan.task.changed_protocol())
    )
    return released if released.exists() else current
