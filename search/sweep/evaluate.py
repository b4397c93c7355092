"""Measures fixed settings on a task's test set."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dashboards.terms import Phase, State
from runners.common.digests import digest
from runners.common.errors import RunError
from runners.common.stored_keys import stored_form
from runners.workers.messages import Failure
from runners.workers.pool import open_pool
from search.results.run import Run
from search.space.layers import as_overrides
from search.space.load import KEYS, Space
from search.space.workload import prepare_evaluation
from search.store.setups import earlier_run
from search.strategies.trial import Trial
from search.sweep.progress import Status
from search.sweep.session import open_session, run_folder


def run_evaluation(space: Space, limit: int | None, out: Path | None, address: str | None) -> Run:
    """Measure each entry of `space` on the first `limit` test examples, or on all."""
    folder = run_folder(out or _default_folder(space))
    workload = prepare_evaluation(space, limit, earlier_run(folder))
    trials = [Trial(number, point) for number, point in enumerate(workload.domain.points)]
    with open_session(workload, folder, partial(open_pool, address=address)) as session:
        writer, scheduler, progress = session
        writer.save_trials([(trial, State.RUNNING) for trial in trials])
        writer.freeze_finalists([trial.number for trial in trials])
        writer.set_phase(Phase.EVALUATING)
        scheduler.take_turns_by_batch()
        for point in [*workload.domain.points, *workload.baselines]:
            scheduler.order(point, point, workload.problems["test"])
        while scheduler.busy:
            for point, outcome in scheduler.step():
                if isinstance(outcome, Failure):
                    raise RunError(f"'{point.label}' failed: {outcome.reason}")
                writer.save_trials([(t, State.COMPLETE) for t in trials if t.point is point])
            progress.update(
                lambda: Status(Phase.EVALUATING, scheduler.decodes, *scheduler.outstanding())
            )
    return Run(folder)


def evaluation_overrides(
    model: str | None, task: str | None, sampler: str | None, given: Sequence[str]
) -> list[str]:
    """`search eval`'s flags as overrides. With a `sampler`, a bare key is its parameter."""
    if sampler is None:
        return [*as_overrides({"model": model, "task": task}), *given]
    flags = {"model": model or "builtin", "task": task or "arithmetic", f"samplers.{sampler}": {}}
    return as_overrides(flags) + [
        text if text.split("=")[0].split(".")[0] in KEYS else f"samplers.{sampler}.{text}"
        for text in given
    ]


def _default_folder(space: Space) -> Path:
    """One folder for each model and protocol, so that any configuration can resume in it."""
    timing = space.workers.model_dump(include={"batch_size", "threads", "compile"})
    setup = digest([stored_form(space.model), space.task.protocol(), timing])
    return Path("runs") / f"eval-{space.task_name}-{setup[:8]}"
