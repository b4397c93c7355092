"""The examples on which a trial does worse than a baseline."""

from dataclasses import dataclass

import pandas as pd

from dashboards.labels import counted
from dashboards.tables.diff import example_text
from dashboards.tables.display import describe_settings
from dashboards.view import SPLITS, RunView
from runners.common.errors import InputError, suggest
from search.results.examples import with_examples
from search.results.view import build_view
from search.stats.metrics import Metric
from search.store.launch import MeasuredSetting
from search.store.reader import POSITION, Snapshot
from search.terms import Role

_KEYS = ["split", "example", "sample"]


@dataclass(frozen=True)
class Diff:
    view: RunView
    trial: MeasuredSetting
    baseline: MeasuredSetting
    score: Metric
    broken: pd.DataFrame
    """The worst first. `first_difference` counts the characters that the two outputs share."""
    better: int
    compared: int
    caption: str


def diff(snapshot: Snapshot, number: int | None, against: str | None, score: str | None) -> Diff:
    """Compare a trial, by default the leading one, on every decode that the baseline also has."""
    view = build_view(snapshot)
    trial, baseline = _trial(snapshot, view, number), _baseline(snapshot, against)
    metric = _score(snapshot, view, score)
    own, theirs = (snapshot.decodes([setting.config]) for setting in (trial, baseline))
    keys = [*_KEYS, POSITION]
    theirs = theirs[[*keys, metric.field, "output"]]
    theirs.columns = pd.Index([*keys, "baseline_score", "baseline_output"])
    own = own[[*keys, metric.field, "output"]].rename(columns={metric.field: "score"})
    pairs = theirs.merge(own, on=keys)
    if pairs.empty:
        failure = f" It failed: {trial.error}" if trial.error else ""
        raise InputError(
            f"Trial {trial.number} and '{baseline.label}' have no example in common yet.{failure}"
        )
    sign = 1 if metric.maximise else -1
    loss = sign * (pairs["baseline_score"].astype(float) - pairs["score"].astype(float))
    broken = pairs.loc[loss[loss > 0].sort_values(ascending=False, kind="stable").index]
    shared = zip(broken["baseline_output"], broken["output"], strict=True)
    broken = with_examples(broken, snapshot)
    broken["baseline_output"] = broken.pop("baseline_output")
    broken["first_difference"] = [_shared_length(*pair) for pair in shared]
    counts = pairs.drop_duplicates(["split", POSITION])["split"].value_counts(sort=False)
    examples = " and ".join(counted([n], SPLITS[str(split)]) for split, n in counts.items())
    caption = view.conditions.caption(examples)
    return Diff(view, trial, baseline, metric, broken, int((loss < 0).sum()), len(pairs), caption)


def diff_text(found: Diff, whole_prompts: bool) -> str:
    first, second = (
        f"Baseline '{s.label}'" if s.number is None else f"Trial {s.number} ({s.label})"
        for s in (found.baseline, found.trial)
    )
    settings = describe_settings(found.view, {"label": found.trial.label, **found.trial.parameters})
    worse, better = "newly wrong", "newly right"
    if found.score.is_graded or not found.score.maximise:
        worse, better = f"worse in {found.score.label}", "better"
    summary = (
        f"{second}{f' with {settings}' if settings else ''}\n{found.caption}\n"
        f"Against {first[0].lower()}{first[1:]}, of {found.compared:,} outputs, "
        f"{len(found.broken):,} are {worse}, and {found.better:,} {better}."
    )
    examples = (
        example_text(row, found.score, (first, second), whole_prompts)
        for row in found.broken.to_dict("records")
    )
    return "\n\n".join([summary, *examples])


def _shared_length(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _trial(snapshot: Snapshot, view: RunView, number: int | None) -> MeasuredSetting:
    if number is None:
        if view.ranked_finalists.empty:
            raise InputError("The run has no finalist yet. Name a trial with --trial.")
        number = int(view.ranked_finalists["trial"].iloc[0])
    if not 0 <= number < len(snapshot.trials):
        raise InputError(f"There is no trial {number}: the run has {len(snapshot.trials)}, from 0.")
    return snapshot.trials[number]


def _baseline(snapshot: Snapshot, against: str | None) -> MeasuredSetting:
    """Return the first baseline, or the baseline or trial that is named."""
    baselines = {setting.label: setting for setting in snapshot.baselines}
    if against is None:
        if first := next((b for b in baselines.values() if b.role is Role.BASELINE), None):
            return first
        raise InputError("The run has no baseline. Name a trial's number with --against.")
    if against in baselines:
        return baselines[against]
    if against.isdecimal() and int(against) < len(snapshot.trials):
        return snapshot.trials[int(against)]
    hint = f" {suggest(against, baselines)}" if baselines else ""
    raise InputError(f"There is no baseline or trial '{against}'.{hint}")


def _score(snapshot: Snapshot, view: RunView, name: str | None) -> Metric:
    scores = snapshot.launch.score_metrics
    if view.score is None:
        raise InputError("This run's prompts have no answers, so none can be wrong.")
    if name and name not in scores:
        raise InputError(f"The run has no score '{name}'. {suggest(name, scores)}")
    return scores[name or view.score.name]
