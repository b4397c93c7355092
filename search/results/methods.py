"""A paper's main table: each method's chosen setting, in each cell of a matrix or in each run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import count_range
from dashboards.tables.display import spelled_settings
from dashboards.tables.methods import LENGTH, MODEL, TASK, Methods
from dashboards.view import AUP, SPLITS, RunView
from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.registry import normalise
from search.results.charts import run_names
from search.results.chosen import EntryChoice, entry_choices
from search.results.measures import measured_row
from search.results.recommend import recommend
from search.results.run import cells_of, snapshot_of
from search.results.tables import on_shared_examples, reported_records
from search.results.view import build_view
from search.space.cells import SEED, MatrixCell, read_index
from search.stats.metrics import Floats, Metric, Records, needs_accuracy, speed_metric
from search.store.launch import MeasuredSetting
from search.store.reader import has_launch
from search.terms import THROUGHPUT, UNSEEN, Phase, Quantity, Role, Verdict, speed_name

_ENDS = ("", "_low", "_high")
Method = tuple[str, Role]
"""A label, and whether it is an entry's, a baseline's or a bound's."""
_SPELLINGS = {"passes": "forward_passes", "speed_up": "speedup", "speed": THROUGHPUT}


@dataclass(frozen=True)
class _Measured:
    """What the table takes from one run."""

    view: RunView
    source: str
    """The name of the run or matrix that was asked for."""
    cell: MatrixCell | None
    split: str
    metrics: Mapping[str, Metric]
    methods: Mapping[Method, tuple[EntryChoice, Records]]
    """The baselines, the entries and then the bounds."""
    seen: Sequence[int]
    """The places of the examples that the settings were chosen on."""

    @property
    def all_but_seed(self) -> str:
        if self.cell:
            return digest([self.source, self.cell.place])
        space = self.view.space.model_dump(exclude={"name": True, "search": {"seed"}})
        return digest([space, self.view.launch.weights, self.view.conditions.hardware, self.split])


def methods_table(runs: Sequence[Path], metrics: Sequence[str] = ()) -> Methods:
    """Build a row for each method in each cell or run, averaging those that differ only in seed."""
    wanted = [_SPELLINGS.get(normalise(name), normalise(name)) for name in metrics]
    measured, notes, found = [], [], None
    refusals: dict[str, InputError] = {}
    for run, source in zip(runs, run_names(runs), strict=True):
        index, begun, waiting = read_index(run), cells_of(run), []
        for cell in index.cells if index else [None]:
            own = begun[cell.name] if cell else run
            found = _read(own, source, cell, wanted, refusals) if own else None
            measured += [found] if found and found.methods else []
            if not (found and found.methods and found.view.launch.phase is Phase.FINISHED):
                waiting.append(cell.name if cell else source)
        notes += [f"Unfinished or missing: {'; '.join(waiting)}."] if waiting else []
        if index and (former := [c.name for c in index.former if has_launch(run / c.name)]):
            notes.append(f"No longer in the matrix, but still in its folder: {'; '.join(former)}.")
    if not measured:
        why = found.view.verdict if found else "`search status` shows the progress."
        raise InputError(f"No method has a measured setting. {why}")
    places: dict[str, list[_Measured]] = {}
    for found in measured:
        seeds = [other.view.space.search.seed for other in places.get(found.all_but_seed, ())]
        is_repeat = found.view.space.search.seed in seeds  # and so no further seed
        places.setdefault(found.all_but_seed + (found.source if is_repeat else ""), []).append(
            found
        )
    groups = [_alike(seeds) for seeds in places.values()]
    keys = _keys([seeds[0] for seeds in groups])
    rows = pd.DataFrame(
        {"place": number, **where, **row}
        for number, (where, seeds) in enumerate(zip(keys, groups, strict=True))
        for row in _rows(seeds)
    )
    known = [_quantities(seeds) for seeds in groups]
    for name in wanted:
        if name not in rows or not any(name in own for own in known):
            is_paired = name == "speedup" or any(name in own for own in known)
            raise InputError(f"{name} needs a measured baseline.") if is_paired else refusals[name]
    scores = [name for found in measured for name in _scores(found.view)]
    speeds = [speed_name(found.view.objectives) for found in measured]
    names = wanted or [*scores, "forward_passes", *speeds, "speedup"]
    names = [shown for name in names for shown in (name, UNSEEN + name)]
    shown = [[own[n] for n in dict.fromkeys(names) if n in own and n in rows] for own in known]
    views = [seeds[0].view for seeds in groups]
    cells = [dict(seeds[0].cell.place) if seeds[0].cell else {} for seeds in groups]
    return Methods(rows, list(keys[0]), shown, views, cells, [*notes, *_notes(groups)])


def _read(
    run: Path, source: str, cell: MatrixCell | None, wanted: Sequence[str], refusals: dict[str, Any]
) -> _Measured:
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
        fixed = [EntryChoice(setting) for setting in snapshot.baselines]
        choices = [*fixed, *entry_choices(snapshot, recommendation).values()]
        choices.sort(key=lambda choice: choice.setting.role is Role.BOUND)
        split, records = reported_records(snapshot, [choice.setting for choice in choices])
        if snapshot.launch.chosen:
            found = {config: snapshot.records("report").of(config) for config in records}
            most = max(map(len, found.values()), default=0)  # Fewer means that it failed there.
            split, records = "report", {c: own for c, own in found.items() if len(own) == most > 0}
        elif split == "confirm":
            records = on_shared_examples(records)
    methods = {
        (choice.setting.label, choice.setting.role): (choice, records[choice.setting.config])
        for choice in choices
        if choice.setting.config in records
    }
    return _Measured(view, source, cell, split, metrics, methods, snapshot.launch.seen_in_test)


def _quantities(seeds: Sequence[_Measured]) -> dict[str, Quantity]:
    """List the quantities that a cell can show.

    A score is a share only if it is under every seed.
    """
    metrics = sorted(
        (m for found in seeds for m in found.metrics.values()), key=lambda m: -m.is_share
    )
    paired = [replace(m.difference, maximise=m.maximise) for m in metrics if m.field]
    view = seeds[0].view
    quantities: list[Quantity] = [*metrics, view.quantity("speedup"), *paired, Quantity(AUP, "AUP")]
    quantities += [quantity.unseen for quantity in [*metrics, *paired] if seeds[0].seen]
    return {quantity.name: quantity for quantity in quantities}


def _scores(view: RunView) -> list[str]:
    """Return the scores to show: the objectives' or the main one, and any acceptance."""
    named = [name for name in view.objectives if view.metrics[name].is_score]
    accepted = [name for name in view.objectives if name == "acceptance_length"]
    return [*(named or ([view.score.name] if view.score else [])), *accepted]


def _alike(seeds: Sequence[_Measured]) -> list[_Measured]:
    """Return the seeds that can be averaged: the finished ones, or else the first."""
    finished = [found for found in seeds if found.view.launch.phase is Phase.FINISHED]
    return [found for found in finished if SPLITS[found.split] == SPLITS[finished[0].split]] or [
        seeds[0]
    ]


def _keys(places: Sequence[_Measured]) -> list[dict[str, str]]:
    """Name each cell by its model, task and length, and by whatever else tells it apart."""
    columns = {
        MODEL: [place.view.conditions.model_name for place in places],
        TASK: [place.view.conditions.task_name for place in places],
        LENGTH: [_lengths(place) for place in places],
    }
    values = [place.cell.values if place.cell else {} for place in places]
    named = dict.fromkeys(key for own in values for key in own if key != SEED)
    others = {key: [own.get(key, "-") for own in values] for key in named}
    for key, column in (others | {"run": [place.source for place in places]}).items():
        before = len(set(zip(*columns.values(), strict=True)))
        if len(set(zip(*columns.values(), column, strict=True))) > before:
            columns[key] = column  # for `model` or `task`, in place of names that coincide
    return [dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)]


def _lengths(place: _Measured) -> str:
    lengths = {choice.setting.parameters["gen_length"] for choice, _ in place.methods.values()}
    return ", ".join(map(str, sorted(lengths)))


def _rows(seeds: Sequence[_Measured]) -> Iterator[dict[str, Any]]:
    view, timed = seeds[0].view, _timed_seeds(seeds)
    speeds = ("speedup", *(name for name, metric in seeds[0].metrics.items() if metric.timed))
    for method in dict.fromkeys(method for found in seeds for method in found.methods):
        choices = [found.methods[method][0] for found in seeds if method in found.methods]
        settings = [_described(choice.setting, _given(view, choice.setting)) for choice in choices]
        numbers = _averaged(method, seeds)
        if len(timed) < len(seeds):
            timed_together = _averaged(method, timed)
            numbers |= {
                n + end: timed_together[n + end]
                for n in speeds
                if n in timed_together
                for end in _ENDS
            }
        yield {
            "label": method[0],
            "role": "entry" if method[1] is Role.TRIAL else str(method[1]),
            "sampler": choices[0].setting.sampler,
            "settings": "; ".join(dict.fromkeys(settings)),
            "meets_rule": all(choice.meets_rule for choice in choices),
            "verdict": _worst([choice.verdict for choice in choices]),
            "split": seeds[0].split,
            "seeds": len(choices),
            **numbers,
            **_aup(method, seeds),
            "timing": view.timing_of(seeds[0].split),
            "device": view.conditions.device,
            "dtype": view.conditions.dtype,
        }


def _worst(verdicts: Sequence[Verdict | None]) -> str | None:
    return next((str(verdict) for verdict in reversed(Verdict) if verdict in verdicts), None)


def _aup(method: Method, seeds: Sequence[_Measured]) -> dict[str, float]:
    """Average a searched entry's AUP over the seeds. It has no interval."""
    areas = []
    for found in seeds:
        results, column = found.view.results, AUP
        if method[1] is Role.TRIAL and column in results:
            areas += results.loc[results["label"].eq(method[0]), column].dropna().tolist()[:1]
    return {AUP + end: float(np.mean(areas)) for end in _ENDS} if areas else {}


def _timed_seeds(seeds: Sequence[_Measured]) -> Sequence[_Measured]:
    """Choose the seeds whose speeds count: those under which every setting was timed together."""

    def settings(found: _Measured) -> set[tuple[Method, str]]:
        return {(method, own[0].setting.config) for method, own in found.methods.items()}

    timed_together = [found for found in seeds if not found.view.has_mixed_timings]
    is_whole = timed_together and all(
        settings(found) <= settings(timed_together[0]) for found in seeds
    )
    return timed_together if is_whole else seeds


def _averaged(method: Method, seeds: Sequence[_Measured]) -> dict[str, Any]:
    """Average a method's metrics over its seeds, and compare them with the baseline's."""
    having = [found for found in seeds if method in found.methods]
    first = having[0].view.space.first_baseline or "", Role.BASELINE
    records = _joined([found.methods[method][1] for found in having])
    reference = records if method == first else None
    if method != first and all(first in found.methods for found in having):
        reference = _joined([found.methods[first][1] for found in having])
    metrics = [_over_seeds(metric, len(having)) for metric in having[0].metrics.values()]
    speed, seen = speed_metric(having[0].view.objectives), {n for f in having for n in f.seen}
    return measured_row(method[1], records, metrics, reference, speed, sorted(seen))


def _given(view: RunView, setting: MeasuredSetting) -> list[str]:
    entry = (view.space.samplers if setting.role is Role.TRIAL else view.space.baselines)[
        setting.label
    ]
    return sorted(entry.keys() - {LENGTH})


def _described(setting: MeasuredSetting, names: Sequence[str]) -> str:
    return spelled_settings(setting.among(names))


def _joined(seeds: Sequence[Records]) -> Records:
    """Join the seeds' records as [example, seed and sample], with each run's batches kept apart."""
    parts = [records[: min(map(len, seeds))].copy() for records in seeds]
    for number, records in enumerate(parts):
        records["batch"] = records["batch"] * len(parts) + number
    return np.concatenate(parts, axis=1)


def _over_seeds(metric: Metric, seeds: int) -> Metric:
    """Return the metric of joined records, with each example's terms averaged over the seeds."""

    def terms(records: Records) -> tuple[Floats, Floats]:
        tops, bottoms = zip(*map(metric.terms, np.split(records, seeds, axis=1)), strict=True)
        return np.mean(tops, axis=0), np.mean(bottoms, axis=0)

    return replace(metric, terms=terms)


def _notes(groups: Sequence[Sequence[_Measured]]) -> Iterator[str]:
    places = [seeds[0] for seeds in groups]
    if homes := dict.fromkeys(p.cell.tuned_on for p in places if p.cell and p.cell.tuned_on):
        yield f"Settings were chosen in the cell {'; '.join(map(str, homes))}, and used in all."
    elif any(any(place.view.searched.values()) for place in places):
        yield "A searched entry shows the finalist that `select` picks in that cell."
    searched = [place for place in places if any(place.view.searched.values())]
    if any(place.split == "confirm" for place in searched):
        yield "Searched settings were chosen on the reported examples, which flatters them."
    elif any(place.split == "report" for place in searched):
        yield "No choice saw the examples that are reported."
    if seen := [len(place.seen) for place in places if place.seen]:
        yield (
            f"The choice saw {count_range(seen)} of these examples. The columns marked unseen "
            "leave them out."
        )
    for label, names in {k: v for p in places for k, v in p.view.searched.items() if v}.items():
        found = [run.methods.get((label, Role.TRIAL)) for seeds in groups for run in seeds]
        if len(settings := {_described(own[0].setting, names) for own in found if own}) == 1:
            yield f"'{label}' has {settings.pop()}."
    timed = [_timed_seeds(seeds) for seeds in groups]
    if any(found.view.has_mixed_timings for seeds in timed for found in seeds):
        yield "Greedy settings were timed under one seed only, and not beside those of other seeds."
    elif sum(map(len, timed)) < sum(map(len, groups)):
        yield "Speeds are from the seeds under which all methods were timed together."
    weights = {
        (found.view.conditions.model, found.view.launch.weights) for g in groups for found in g
    }
    if len(weights) > len(dict(weights)):
        yield "A model's weights are not the same in all its cells."
