"""Measures fixed settings on a task's test set."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from dashboards.terms import Phase, State
from runners.common.builtin import model_and_task
from runners.common.digests import digest
from runners.common.errors import InputError, RunError
from runners.common.stored_keys import stored_form
from search.results.run import Run
from search.space.cells import EVALUATION_FOLDER, read_index
from search.space.layers import Source, as_overrides, read_override
from search.space.load import Space, with_bare_keys
from search.space.matrix import Matrix
from search.space.model import EarlierRun
from search.space.plan import Plan, load_plan
from search.space.workers import starts_workers_here
from search.space.workload import Workload, prepare_evaluation
from search.stats.metrics import speed_metric
from search.store.reader import has_launch
from search.store.setups import earlier_run
from search.strategies.trial import Trial
from search.sweep.carrying import prompts_chosen_on
from search.sweep.folders import evaluation_folder, sweep_folder
from search.sweep.matrix import run_cells
from search.sweep.measuring import Measurement
from search.sweep.session import OpenPool, open_session, workers_at
from search.sweep.spec import Fixed, Status

log = logging.getLogger(__name__)


def evaluate(
    space: str | Path | Mapping[str, Any],
    *,
    overrides: Sequence[str] = (),
    examples: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
) -> Run:
    """Measure a space's fixed settings on the test set, as `search eval` does.

    `space` is a file, a shipped space's name or a dict. Each override is `key=value`.
    """
    if examples is not None and examples < 1:
        raise InputError(f"examples must be at least 1, not {examples}.")
    return run_evaluation(load_evaluation(space, overrides), examples, out, address)


def load_evaluation(source: Source, overrides: Sequence[str], flags: Sequence[str] = ()) -> Plan:
    plan = load_plan(source, overrides, flags)
    for text in overrides:
        keys = read_override(text)[0]
        if keys[0] == "search" and keys[1:] not in ([], ["seed"]) and not _is_searched(plan):
            log.warning("--set %s changes nothing that is decoded: --examples sets the size.", text)
    return plan


def run_evaluation(
    plan: Plan, limit: int | None, out: str | Path | None, address: str | None
) -> Run:
    """Measure each entry on the first `limit` test examples, or on all.

    Of a matrix that searches, it measures the settings that its launch in `out` chose.
    """

    def prepare(space: Space, earlier: EarlierRun, chosen_on: Collection[str]) -> Workload:
        return prepare_evaluation(space, limit, earlier, starts_workers_here(address), chosen_on)

    if isinstance(plan, Matrix):
        tuned = sweep_folder(out or Path("runs", plan.name), True) if _is_searched(plan) else None
        if tuned and not read_index(tuned):
            raise InputError(
                f"This matrix has settings to search, and {tuned} holds no such search. "
                "Run `search launch` first, or name its folder with --out."
            )
        folder = evaluation_folder(tuned or out or Path("runs", f"eval-{plan.name}"), True)
        return run_cells(plan, folder, address, prepare, _measure, is_evaluation=True, tuned=tuned)
    folder = evaluation_folder(out or _default_folder(plan))
    is_beside_a_sweep = folder.name == EVALUATION_FOLDER and has_launch(folder.parent)
    chosen_on = prompts_chosen_on(folder.parent) if is_beside_a_sweep else ()
    return _measure(prepare(plan, earlier_run(folder), chosen_on), folder, workers_at(address))


def _is_searched(plan: Plan) -> bool:
    return isinstance(plan, Matrix) and any(e.axes for s in plan.spaces for e in s.samplers)


def _measure(workload: Workload, folder: Path, workers: OpenPool) -> Run:
    trials = [Trial(number, point) for number, point in enumerate(workload.domain.points)]
    with open_session(workload, folder, workers) as session:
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
    return Run(folder)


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
    measurement.measure_all(count, timed=range(stored, count))


def evaluation_overrides(
    model: str | None, task: str | None, sampler: str | None, given: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The overrides of `search eval`, and its flags as such. A bare key is the `sampler`'s."""
    if sampler is None:
        return list(given), as_overrides({"model": model, "task": task})
    flags = {**model_and_task(model, task), f"samplers.{sampler}": {}}
    return with_bare_keys(given, sampler), as_overrides(flags)


def _default_folder(space: Space) -> Path:
    """One folder for each model and protocol, so that any configuration can resume in it."""
    timing = space.workers.model_dump(include={"batch_size", "threads", "compile"})
    setup = digest([stored_form(space.model), space.task.protocol(), timing])
    return Path("runs") / f"eval-{space.task_name}-{setup[:8]}"
