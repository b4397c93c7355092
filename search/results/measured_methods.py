"""Each method's chosen setting in one run, and its numbers over runs that differ only in seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from dashboards.view import AUP, RunView
from runners.common.digests import digest
from runners.common.errors import InputError
from search.results.chosen import entry_choices
from search.results.leads import beats
from search.results.measures import measured_row, without
from search.results.ranking import Ranking
from search.results.recommend import Recommendation, recommend
from search.results.run import snapshot_of
from search.results.tables import on_shared_examples, reported_records
from search.results.view import build_view
from search.space.cells import MatrixCell
from search.stats.metrics import Floats, Metric, Records, needs_accuracy, speed_metric
from search.store.launch import MeasuredSetting
from search.store.reader import Snapshot
from search.terms import UNSEEN, Role, Verdict

ENDS = ("", "_low", "_high")
Method = tuple[str, Role]
"""A label, and whether it is an entry's, a baseline's or a bound's."""


@dataclass(frozen=True)
class MeasuredMethod:
    """A method's chosen setting, with what its run's verdict says of it."""

    setting: MeasuredSetting
    records: Records
    feasible: bool = True
    meets_rule: bool = True
    """Whether its estimates are within the rule and the constraints."""
    verdict: Verdict | None = None
    recommended: bool = False
    ties_with_pick: bool = False
    """Whether neither it nor the recommended method is shown to lead the other."""


@dataclass(frozen=True)
class MeasuredRun:
    """What the table of methods takes from one run."""

    view: RunView
    source: str
    """The name of the run or matrix that was asked for."""
    cell: MatrixCell | None
    split: str
    metrics: Mapping[str, Metric]
    methods: Mapping[Method, MeasuredMethod]
    """The baselines, the entries and then the bounds."""
    seen: Sequence[int]
    """The places of the examples that the settings were chosen on."""

    @property
    def name(self) -> str:
        return self.cell.name if self.cell else self.source

    @property
    def all_but_seed(self) -> str:
        if self.cell:
            return digest([self.source, self.cell.place])
        space = self.view.space.model_dump(exclude={"name": True, "search": {"seed"}})
        return digest([space, self.view.launch.weights, self.view.conditions.hardware, self.split])


def read_methods(
    run: Path,
    source: str,
    cell: MatrixCell | None,
    wanted: Sequence[str],
    refusals: dict[str, InputError],
) -> MeasuredRun:
    """Read a run. `refusals` gets the reason for each `wanted` metric that it lacks."""
    with snapshot_of(run) as snapshot:
        recommendation = recommend(snapshot)
        view, metrics = build_view(snapshot, recommendation), dict(snapshot.launch.metrics)
        for name in set(wanted) - metrics.keys() - {"speedup", AUP}:
            try:
                if not needs_accuracy(metric := snapshot.launch.metric(name)) or view.scored:
                    metrics[name] = metric
                else:
                    raise InputError(f"{view.name} has no {name}: its prompts have no answers.")
            except InputError as error:  # another task may have it
                refusals[name] = error
        chosen = entry_choices(snapshot, recommendation).values()
        settings = sorted([*snapshot.baselines, *chosen], key=lambda s: s.role is Role.BOUND)
        split, records = reported_records(snapshot, settings)
        if snapshot.launch.chosen:
            found = {config: snapshot.records("report").of(config) for config in records}
            most = max(map(len, found.values()), default=0)  # Fewer means that it failed there.
            split, records = "report", {c: own for c, own in found.items() if len(own) == most > 0}
        elif split == "confirm":
            records = on_shared_examples(records)
        measured = [MeasuredMethod(s, records[s.config]) for s in settings if s.config in records]
        methods = {
            (own.setting.label, own.setting.role): own
            for own in _judged(snapshot, recommendation, measured)
        }
    return MeasuredRun(view, source, cell, split, metrics, methods, snapshot.launch.seen_in_test)


def _judged(
    snapshot: Snapshot, recommendation: Recommendation, methods: Sequence[MeasuredMethod]
) -> Iterator[MeasuredMethod]:
    """Give each method what the verdict says of it. It says nothing of a bound."""
    results, judgement = recommendation.results, recommendation.judgement
    rows = [(snapshot.setting(row), row) for row in results.to_dict("records")]
    outside = {setting.config for setting, row in rows if not row["feasible"]}
    pick = next((setting for setting, row in rows if row["recommended"]), None)
    ranking = judgement and Ranking(snapshot.launch, results, judgement)

    def ties(first: MeasuredSetting, second: MeasuredSetting) -> bool:
        return not any(
            ranking and ranking.leads(a.config, b.config, b.label if b.role is Role.TRIAL else None)
            for a, b in permutations([first, second])
        )

    for method in methods:
        setting, feasible = method.setting, method.setting.config not in outside
        if setting.role is Role.BOUND:
            yield method
        elif judgement is None or setting.config not in judgement.evidence.records:
            yield replace(method, feasible=feasible, meets_rule=feasible)
        else:
            meets_rule = judgement.seems_to_meet(setting.config)
            yield replace(
                method,
                feasible=feasible,
                meets_rule=meets_rule,
                verdict=judgement.verdicts.get(setting.config),
                recommended=bool(pick and (pick.label, pick.role) == (setting.label, setting.role)),
                ties_with_pick=bool(pick and meets_rule and ties(pick, setting)),
            )


def timed_seeds(seeds: Sequence[MeasuredRun]) -> Sequence[MeasuredRun]:
    """Choose the seeds whose speeds count: those under which every setting was timed together."""

    def settings(found: MeasuredRun) -> set[tuple[Method, str]]:
        return {(method, own.setting.config) for method, own in found.methods.items()}

    timed_together = [found for found in seeds if not found.view.has_mixed_timings]
    is_whole = timed_together and all(
        settings(found) <= settings(timed_together[0]) for found in seeds
    )
    return timed_together if is_whole else seeds


def averaged(method: Method, seeds: Sequence[MeasuredRun]) -> dict[str, Any]:
    """Average a method's metrics over its seeds, and compare them with the baseline's."""
    numbers, timed = _averaged(method, seeds), timed_seeds(seeds)
    if len(timed) == len(seeds):
        return numbers
    speeds = ("speedup", *(name for name, metric in seeds[0].metrics.items() if metric.timed))
    together = _averaged(method, timed)
    return numbers | {n + end: together[n + end] for n in speeds if n in together for end in ENDS}


def _averaged(method: Method, seeds: Sequence[MeasuredRun]) -> dict[str, Any]:
    having = [found for found in seeds if method in found.methods]
    first = having[0].view.space.first_baseline or "", Role.BASELINE
    records = _joined(method, having)
    reference = records if method == first else None
    if method != first and all(first in found.methods for found in having):
        reference = _joined(first, having)
    metrics = [_over_seeds(metric, len(having)) for metric in having[0].metrics.values()]
    speed = speed_metric(having[0].view.objectives)
    return measured_row(method[1], records, metrics, reference, speed, _seen(having))


def is_led(
    method: Method, leader: Method, column: str, seeds: Sequence[MeasuredRun], rivals: int
) -> bool:
    """Say whether a paired test shows `leader` to be better in a column, as one of `rivals`."""
    metrics, name = seeds[0].metrics, column.removeprefix(UNSEEN)
    if name == "speedup":
        name = speed_metric(seeds[0].view.objectives).name
    metric = metrics.get(name) or metrics[name.removesuffix("_difference")]
    seeds = timed_seeds(seeds) if metric.timed else seeds
    if not (shared := [found for found in seeds if found.methods.keys() >= {method, leader}]):
        return False
    if metric.name in (ranked.name for ranked in shared[0].view.launch.rule().ranked_by):
        # A verdict allows for each method's other finalists too, so its ties stand.
        pairs = ((found.methods[method], found.methods[leader]) for found in shared)
        if any(a.ties_with_pick and b.recommended for pair in pairs for a, b in permutations(pair)):
            return False
    seen = _seen(shared) if column.startswith(UNSEEN) else []
    ahead, behind = (without(_joined(each, shared), seen) for each in (leader, method))
    return beats({_over_seeds(metric, len(shared)): 1}, ahead, behind, rivals)


def _seen(seeds: Sequence[MeasuredRun]) -> list[int]:
    return sorted({place for found in seeds for place in found.seen})


def _joined(method: Method, seeds: Sequence[MeasuredRun]) -> Records:
    """Join the seeds' records as [example, seed and sample], with each run's batches kept apart."""
    whole = [found.methods[method].records for found in seeds]
    parts = [records[: min(map(len, whole))].copy() for records in whole]
    for number, records in enumerate(parts):
        records["batch"] = records["batch"] * len(parts) + number
    return np.concatenate(parts, axis=1)


def _over_seeds(metric: Metric, seeds: int) -> Metric:
    """Return the metric of joined records, with each example's terms averaged over the seeds."""

    def terms(records: Records) -> tuple[Floats, Floats]:
        tops, bottoms = zip(*map(metric.terms, np.split(records, seeds, axis=1)), strict=True)
        return np.mean(tops, axis=0), np.mean(bottoms, axis=0)

    return replace(metric, terms=terms)
