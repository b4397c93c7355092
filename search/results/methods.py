"""A paper's main table: each method's chosen setting, in each cell of a matrix or in each run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dashboards.tables.display import describe_settings
from dashboards.tables.methods import LENGTH, MODEL, TASK, Methods
from dashboards.terms import COMPARISONS, Phase, Quantity, Role
from dashboards.view import RunView
from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.registry import normalise
from search.results.charts import run_names
from search.results.chosen import EntryChoice, entry_choices
from search.results.run import Run, snapshot_of
from search.results.tables import measured_row, reported_records
from search.results.view import build_view
from search.space.cells import SEED, MatrixCell, read_index
from search.stats.metrics import Floats, Metric, Records, needs_accuracy
from search.store.reader import has_launch

_COSTS = ("forward_passes", "tokens_per_second", "speedup")
_SPELLINGS = {"passes": "forward_passes", "speed_up": "speedup", "speed": "tokens_per_second"}


@dataclass(frozen=True)
class _Measured:
    """What the table takes from one run."""

    view: RunView
    source: str
    """The name of the run or matrix that was asked for."""
    cell: MatrixCell | None
    split: str
    metrics: Mapping[str, Metric]
    methods: Mapping[tuple[str, Role], tuple[EntryChoice, Records]]
    """The baselines, the entries and then the bounds."""

    @property
    def all_but_seed(self) -> str:
        if self.cell:
            return digest([self.source, self.cell.place])
        space = {**self.view.space, "name": "", "search": {**self.view.space["search"], "seed": 0}}
        return digest([space, self.view.weights, self.view.conditions.hardware, self.split])


def methods_table(runs: Sequence[Run], metrics: Sequence[str] = ()) -> Methods:
    """A row for each method in each place. Runs that differ only in their seed are one place."""
    wanted = [_SPELLINGS.get(normalise(name), normalise(name)) for name in metrics]
    measured, notes = [], []
    refusals: dict[str, InputError] = {}
    for run, source in zip(runs, run_names(runs), strict=True):
        index, waiting = read_index(run.folder), []
        for cell in index.cells if index else [None]:
            own = Run(run.folder / cell.name) if cell else run
            found = _read(own, source, cell, wanted, refusals) if has_launch(own.folder) else None
            measured += [found] if found and found.methods else []
            if not (found and found.methods and found.view.phase is Phase.FINISHED):
                waiting.append(cell.name if cell else source)
        notes += [f"Unfinished or missing: {'; '.join(waiting)}."] if waiting else []
    if not measured:
        raise InputError("No method has a measured setting. `search status` shows the progress.")
    places: dict[str, list[_Measured]] = {}
    for found in measured:
        places.setdefault(found.all_but_seed, []).append(found)
    groups = [_alike(seeds) for seeds in places.values()]
    keys = _keys([seeds[0] for seeds in groups])
    rows = pd.DataFrame(
        {"place": number, **where, **row}
        for number, (where, seeds) in enumerate(zip(keys, groups, strict=True))
        for row in _rows(seeds)
    )
    quantities: dict[str, Quantity] = {n: m for f in measured for n, m in f.metrics.items()}
    quantities |= {name: COMPARISONS[name] for name in COMPARISONS if name in rows}
    for name in wanted:
        if name not in quantities:
            raise refusals.get(name) or InputError(f"{name} needs a measured baseline.")
    scores = [name for found in measured for name in _scores(found.view)]
    shown = {n: quantities[n] for n in wanted or [*scores, *_COSTS] if n in quantities}
    views = [seeds[0].view for seeds in groups]
    return Methods(rows, list(keys[0]), shown, views, [*notes, *_notes(groups)])


def _read(
    run: Run, source: str, cell: MatrixCell | None, wanted: Sequence[str], refusals: dict[str, Any]
) -> _Measured:
    with snapshot_of(run) as snapshot:
        view, metrics = build_view(snapshot), dict(snapshot.launch.metrics)
        for name in set(wanted) - metrics.keys() - COMPARISONS.keys():
            try:
                if not needs_accuracy(metric := snapshot.launch.metric(name)) or view.scored:
                    metrics[name] = metric
                else:
                    raise InputError(f"{view.name} has no {name}: its prompts have no answers.")
            except InputError as error:  # another task may have it
                refusals[name] = error
        fixed = [EntryChoice(subject) for subject in snapshot.baselines]
        choices = [*fixed, *entry_choices(snapshot, view).values()]
        choices.sort(key=lambda choice: choice.subject.role is Role.BOUND)
        split, records = reported_records(snapshot, [choice.subject for choice in choices])
    methods = {
        (choice.subject.label, choice.subject.role): (choice, records[choice.subject.config])
        for choice in choices
        if choice.subject.config in records
    }
    return _Measured(view, source, cell, split, metrics, methods)


def _scores(view: RunView) -> list[str]:
    """The objectives that are scores, or else the run's main one."""
    named = [name for name in view.objectives if view.metrics[name].is_score]
    return named or ([view.score.name] if view.score else [])


def _alike(seeds: Sequence[_Measured]) -> list[_Measured]:
    """The seeds that can be averaged: the finished ones, or else the first."""
    finished = [found for found in seeds if found.view.phase is Phase.FINISHED]
    return [found for found in finished if found.split == finished[0].split] or [seeds[0]]


def _keys(places: Sequence[_Measured]) -> list[dict[str, str]]:
    """Each place's model, task and length, and whatever else it takes to tell them apart."""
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
    lengths = {choice.subject.parameters["gen_length"] for choice, _ in place.methods.values()}
    return ", ".join(map(str, sorted(lengths)))


def _rows(seeds: Sequence[_Measured]) -> Iterator[dict[str, Any]]:
    view = seeds[0].view
    first = (next(iter(view.space["baselines"]), ""), Role.BASELINE)
    for key in dict.fromkeys(key for found in seeds for key in found.methods):
        having = [found for found in seeds if key in found.methods]
        records = _joined([found.methods[key][1] for found in having])
        reference = records if key == first else None
        if key != first and all(first in found.methods for found in having):
            reference = _joined([found.methods[first][1] for found in having])
        metrics = [_over_seeds(metric, len(having)) for metric in seeds[0].metrics.values()]
        choices = [found.methods[key][0] for found in having]
        settings = [_described(f.view, c) for f, c in zip(having, choices, strict=True)]
        yield {
            "label": key[0],
            "role": "entry" if key[1] is Role.TRIAL else str(key[1]),
            "settings": "; ".join(dict.fromkeys(settings)),
            "meets_rule": all(choice.meets_rule for choice in choices),
            "split": seeds[0].split,
            "seeds": len(having),
            **measured_row(key[1], records, metrics, reference),
            "device": view.conditions.device,
            "dtype": view.conditions.dtype,
        }


def _described(view: RunView, choice: EntryChoice) -> str:
    subject = choice.subject
    row = {"label": subject.label, "role": subject.role, **subject.parameters}
    return describe_settings(view, row)


def _joined(seeds: Sequence[Records]) -> Records:
    """[example, seed and sample], with each run's batches kept apart."""
    parts = [records[: min(map(len, seeds))].copy() for records in seeds]
    for number, records in enumerate(parts):
        records["batch"] = records["batch"] * len(parts) + number
    return np.concatenate(parts, axis=1)


def _over_seeds(metric: Metric, seeds: int) -> Metric:
    """The metric of joined records, with each example's terms averaged over the seeds."""

    def terms(records: Records) -> tuple[Floats, Floats]:
        tops, bottoms = zip(*map(metric.terms, np.split(records, seeds, axis=1)), strict=True)
        return np.mean(tops, axis=0), np.mean(bottoms, axis=0)

    return replace(metric, terms=terms)


def _notes(groups: Sequence[Sequence[_Measured]]) -> Iterator[str]:
    places = [seeds[0] for seeds in groups]
    if homes := dict.fromkeys(p.cell.tuned_on for p in places if p.cell and p.cell.tuned_on):
        yield f"Settings were chosen in the cell {'; '.join(map(str, homes))}, and carried over."
    elif any(any(place.view.searched.values()) for place in places):
        yield "A searched entry shows the finalist that `select` picks in that cell."
    weights = {(found.view.conditions.model, found.view.weights) for g in groups for found in g}
    if len(weights) > len(dict(weights)):
        yield "A model's weights are not the same in all its cells."
