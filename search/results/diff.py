"""The examples on which a trial does worse than a baseline, of its own run or of another."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from dashboards.labels import counted
from dashboards.render.wrapping import wrap
from dashboards.tables.comparison import gap_cell
from dashboards.tables.diff import example_text
from dashboards.tables.display import describe_settings
from dashboards.view import SPLITS, RunView
from runners.common.errors import InputError, suggest
from search.results.examples import with_examples
from search.results.measures import with_bounds
from search.results.two_runs import caveats, open_runs, pair_examples, shared_score
from search.results.view import build_view
from search.stats.metrics import Metric
from search.store.launch import MeasuredSetting
from search.store.reader import POSITION, Snapshot
from search.terms import Role

_KEYS = ["split", POSITION, "sample"]
_OWN = ["example", "score", "output"]


@dataclass(frozen=True)
class Diff:
    view: RunView
    trial: MeasuredSetting
    baseline: MeasuredSetting
    score: Metric
    pairs: pd.DataFrame
    """Every output that both have, with its `loss` of score."""
    broken: pd.DataFrame
    """The worst first. `first_difference` counts the characters that the two outputs share."""
    caption: str
    names: tuple[str, str]
    """What the baseline and the trial are called."""
    note: str = ""
    columns: dict[str, Any] = field(default_factory=dict)
    """These two describe a comparison with another run, for people and for programs."""

    def for_programs(self) -> pd.DataFrame:
        table = self.broken.assign(trial=self.trial.number, baseline=self.baseline.label)
        return self.view.labelled(table).assign(**self.columns)


def diff(snapshot: Snapshot, number: int | None, against: str | None, score: str | None) -> Diff:
    """Compare a trial, by default the leading one, on every decode that the baseline also has."""
    view = build_view(snapshot)
    trial, baseline = _trial(snapshot, view, number), _baseline(snapshot, against)
    metric = _score(snapshot, view, score)
    pairs = _paired(snapshot.decodes([trial.config]), snapshot.decodes([baseline.config]), metric)
    if pairs.empty:
        failure = f" It failed: {trial.error}" if trial.error else ""
        raise InputError(
            f"Trial {trial.number} and '{baseline.label}' have no example in common yet.{failure}"
        )
    counts = pairs.drop_duplicates(["split", POSITION])["split"].value_counts(sort=False)
    examples = " and ".join(counted([n], SPLITS[str(split)]) for split, n in counts.items())
    caption, names = view.conditions.caption(examples), (_name(baseline), _name(trial))
    return Diff(view, trial, baseline, metric, pairs, _broken(pairs, snapshot), caption, names)


def diff_runs(
    run: Path, other: Path, number: int | None, against: str | None, score: str | None
) -> Diff:
    """Compare a setting of `run` with one of `other`. Each is by default its run's pick."""
    with open_runs(run, other) as runs:
        a, b = runs
        trial = a.leader if number is None else _trial(a.snapshot, a.view, number)
        baseline = b.leader if against is None else _baseline(b.snapshot, against)
        metric = shared_score(runs, _score(a.snapshot, a.view, score).name)
        pairing = pair_examples(runs, (trial, baseline))
        theirs = b.snapshot.decodes([baseline.config])
        theirs = theirs[theirs["split"].eq(pairing.splits[1])]
        places = theirs[POSITION].map(dict(zip(*pairing.places[::-1], strict=True)))
        theirs = theirs.assign(split=pairing.splits[0], **{POSITION: places})[places.notna()]
        theirs = theirs.sort_values(_KEYS)
        pairs = _paired(a.snapshot.decodes([trial.config]), theirs.astype({POSITION: int}), metric)
        broken = _broken(pairs, a.snapshot)
    examples = counted([len(pairing.places[0])], "shared example")
    caption = "\n".join(f"{own.name}: {own.view.conditions.caption(examples)}" for own in runs)
    span = pairing.difference(metric)
    gap = gap_cell({"form": "difference", **vars(span)}, metric)
    summary = f"The paired difference in {metric.noun} is {gap.text} {gap.detail}".strip()
    columns = {f"baseline_{name}": value for name, value in b.view.conditions.labels.items()}
    columns |= {"baseline_run": b.name, **with_bounds(metric.difference.name, span)}
    names = f"{_name(baseline)} of {b.name}", f"{_name(trial)} of {a.name}"
    note = " ".join([f"{summary}.", *caveats(runs, pairing)])
    return Diff(a.view, trial, baseline, metric, pairs, broken, caption, names, note, columns)


def diff_text(found: Diff, whole_prompts: bool) -> str:
    first, second = found.names
    settings = describe_settings(found.view, {"label": found.trial.label, **found.trial.parameters})
    worse, better = "newly wrong", "newly right"
    if found.score.is_graded or not found.score.maximise:
        worse, better = f"worse in {found.score.label}", "better"
    summary = (
        f"{second}{f' with {settings}' if settings else ''}\n{found.caption}\n"
        f"Against {first[0].lower()}{first[1:]}, of {len(found.pairs):,} outputs, "
        f"{len(found.broken):,} are {worse}, and {found.pairs['loss'].lt(0).sum():,} {better}."
    )
    examples = (
        example_text(row, found.score, found.names, whole_prompts)
        for row in found.broken.to_dict("records")
    )
    heading = "\n".join(map(wrap, f"{summary}\n{found.note}".strip().splitlines()))
    return "\n\n".join([heading, *examples])


def _name(setting: MeasuredSetting) -> str:
    if setting.number is None:
        return f"Baseline '{setting.label}'"
    return f"Trial {setting.number} ({setting.label})"


def _paired(own: pd.DataFrame, theirs: pd.DataFrame, score: Metric) -> pd.DataFrame:
    """Join a trial's decodes with the baseline's, and say how much score each loses."""
    theirs = theirs[[*_KEYS, score.field, "output"]]
    theirs = theirs.rename(columns={score.field: "baseline_score", "output": "baseline_output"})
    pairs = theirs.merge(own.rename(columns={score.field: "score"})[[*_KEYS, *_OWN]], on=_KEYS)
    pairs.insert(1, "example", pairs.pop("example"))
    loss = pairs["baseline_score"].astype(float) - pairs["score"].astype(float)
    return pairs.assign(loss=loss if score.maximise else -loss)


def _broken(pairs: pd.DataFrame, snapshot: Snapshot) -> pd.DataFrame:
    worse = pairs[pairs["loss"] > 0].sort_values("loss", ascending=False, kind="stable")
    shared = zip(worse["baseline_output"], worse["output"], strict=True)
    broken = with_examples(worse.drop(columns="loss"), snapshot)
    broken["baseline_output"] = broken.pop("baseline_output")
    broken["first_difference"] = [_shared_length(*pair) for pair in shared]
    return broken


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
