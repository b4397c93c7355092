"""Pairs the examples of two runs, such as those of two checkpoints, and compares their scores.

Separate runs were never timed together, so their speeds are not compared.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from dashboards.tables.comparison import RunComparison
from dashboards.tables.display import describe_settings
from dashboards.view import RunView
from runners.common.errors import InputError, suggest
from search.results.run import snapshot_of
from search.results.view import build_view
from search.stats.intervals import Interval, paired_difference
from search.stats.metrics import Metric, Records
from search.store.launch import MeasuredSetting
from search.store.reader import Snapshot
from search.terms import Role

_UNSEARCHED = ("report", "test", "confirm")


@dataclass(frozen=True)
class OpenRun:
    name: str
    snapshot: Snapshot
    view: RunView

    @property
    def leader(self) -> MeasuredSetting:
        """Its pick, or else its leading finalist or first baseline."""
        if not self.methods:
            raise InputError(f"{self.name} has no measured setting yet. {self.view.verdict}")
        return self.snapshot.setting(self.view.recommended or self._rows[0])

    @property
    def methods(self) -> dict[tuple[str, Role], MeasuredSetting]:
        """Each entry's leading finalist and each baseline, by label and role."""
        found: dict[tuple[str, Role], MeasuredSetting] = {}
        for setting in map(self.snapshot.setting, self._rows):
            found.setdefault((setting.label, setting.role), setting)
        return found

    @property
    def _rows(self) -> list[dict[Any, Any]]:
        others = self.view.results[self.view.results["role"] != Role.FINALIST]
        return [*self.view.ranked_finalists.to_dict("records"), *others.to_dict("records")]

    def describe(self, setting: MeasuredSetting) -> str:
        row = {"label": setting.label, "role": setting.role, **setting.parameters}
        varied = describe_settings(self.view, row)
        name = setting.label if setting.number is not None else f"baseline {setting.label}"
        return f"{name} ({varied})" if varied else name


@dataclass(frozen=True)
class Pairing:
    """The examples on which a setting of each run was scored alike. Each field is (A's, B's)."""

    splits: tuple[str, str]
    places: tuple[list[int], list[int]]
    records: tuple[Records, Records]
    unpaired: int
    """How many examples only one of the two has."""

    def difference(self, score: Metric) -> Interval:
        return paired_difference(score, *self.records)


@contextmanager
def open_runs(first: Path, second: Path) -> Iterator[tuple[OpenRun, OpenRun]]:
    if first == second:
        raise InputError(f"Both runs are {first}. Name two runs, or two cells of a matrix.")
    # The shortest ends of the two paths that tell them apart.
    depth = next(n for n in range(1, len(first.parts) + 2) if first.parts[-n:] != second.parts[-n:])
    with snapshot_of(first) as one, snapshot_of(second) as other:
        a, b = (
            OpenRun(str(Path(*own.folder.parts[-depth:])), own, build_view(own))
            for own in (one, other)
        )
        yield a, b


def pair_examples(
    runs: tuple[OpenRun, OpenRun], settings: tuple[MeasuredSetting, MeasuredSetting]
) -> Pairing:
    """Match two settings' examples by prompt, reference and scorer, wherever each run has them.

    Search examples are used only if the two have no others in common.
    """
    offers = [_offered(run.snapshot, own) for run, own in zip(runs, settings, strict=True)]
    shares_prompts = False
    for splits in product(*offers):
        own, other = (offer[split] for offer, split in zip(offers, splits, strict=True))
        if shared := [key for key in own if key in other]:
            places = [own[key] for key in shared], [other[key] for key in shared]
            first, second = (
                run.snapshot.records(split).of(setting.config)[chosen]
                for run, split, setting, chosen in zip(runs, splits, settings, places, strict=True)
            )
            unpaired = len(own) + len(other) - 2 * len(shared)
            return Pairing((splits[0], splits[1]), places, (first, second), unpaired)
        shares_prompts |= bool({key[0] for key in own} & {key[0] for key in other})
    both = f"{runs[0].name} and {runs[1].name}"
    if shares_prompts:
        raise InputError(
            f"{both} have prompts in common, but scored them by different answers or scorers. "
            "Launch both again with one task, which scores the stored outputs anew."
        )
    raise InputError(
        f"{both} have no scored example in common. They need the same task, data and shots."
    )


def _offered(
    snapshot: Snapshot, setting: MeasuredSetting
) -> dict[str, dict[tuple[str, str, int], int]]:
    """Return the places of a setting's examples: in the split that is reported, then the search."""
    counts = {s: len(snapshot.records(s).of(setting.config)) for s in (*_UNSEARCHED, "search")}
    reported = [split for split in _UNSEARCHED if counts[split]][:1]
    examples, offers = snapshot.examples(), {}
    for split in [*reported, "search"]:
        own = examples[examples["split"] == split].head(counts[split])
        repeats: Counter[tuple[str, str]] = Counter()
        places = offers[split] = dict[tuple[str, str, int], int]()
        for place, key in enumerate(zip(own["prompt_key"], own["scorer"], strict=True)):
            repeats[key] += 1
            places[*key, repeats[key]] = place
    return offers


def shared_score(runs: tuple[OpenRun, OpenRun], name: str | None) -> Metric:
    """Return the score that is named or else the first run's, if both runs have it."""
    for run in runs:
        scores = {n: m for n, m in run.snapshot.launch.metrics.items() if m.is_score}
        if run.view.score is None:
            raise InputError(f"The prompts of {run.name} have no answers, so it has no score.")
        if (name := name or run.view.score.name) not in scores:
            raise InputError(f"{run.name} has no score '{name}'. {suggest(name, scores)}")
    assert name is not None
    metrics = (run.snapshot.launch.metrics[name] for run in runs)
    return min(metrics, key=lambda metric: (metric.is_share, not metric.is_graded))


def compare_runs(first: Path, second: Path, score: str | None = None) -> RunComparison:
    """Compare the two runs' picks, and then each entry and baseline that both have."""
    with open_runs(first, second) as runs:
        (a, b), metric = runs, shared_score(runs, score)
        pairs = [(a.leader, b.leader)]
        pairs += [(own, b.methods[key]) for key, own in a.methods.items() if key in b.methods]
        rows, notes = [], list[str]()
        distinct = {tuple((own.label, own.number) for own in pair): pair for pair in pairs}
        for pair in distinct.values():
            pairing = pair_examples(runs, pair)
            span, values = pairing.difference(metric), list(map(metric.value, pairing.records))
            finding = "undecided"
            if span.low > 0 or span.high < 0:
                finding = f"{(a if (span.low > 0) == metric.maximise else b).name} scores better"
            row: dict[str, Any] = {"metric": metric.name, "examples": len(pairing.places[0])}
            for side, run, setting, split, value in zip(
                "ab", runs, pair, pairing.splits, values, strict=True
            ):
                row |= {side: run.name, f"{side}_setting": run.describe(setting)}
                row |= {f"{side}_split": split, f"{side}_value": value}
            rows.append(row | {"value": span.value, "low": span.low, "high": span.high})
            rows[-1]["finding"] = finding
            notes += caveats(runs, pairing)
    return RunComparison((a.view, b.view), pd.DataFrame(rows), metric, list(dict.fromkeys(notes)))


def caveats(runs: tuple[OpenRun, OpenRun], pairing: Pairing) -> Iterator[str]:
    yield "Speeds are not compared, because the two runs were not timed together."
    if pairing.unpaired:
        yield "Examples that only one of the two has are left out."
    for run, split in zip(runs, pairing.splits, strict=True):
        launch = run.snapshot.launch
        if split in ("search", "confirm") and any(launch.searched.values()):
            yield f"The searched settings of {run.name} were chosen on these examples."
    one, other = (run.snapshot.launch.protocol for run in runs)
    if differing := sorted(key for key in one.keys() & other.keys() if one[key] != other[key]):
        yield f"The runs' tasks differ in {', '.join(differing)}."
