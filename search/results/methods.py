"""A paper's main table: each method's chosen setting, in each cell of a matrix or in each run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dashboards.labels import count_range, shortened
from dashboards.tables.display import constrained, spelled_settings
from dashboards.tables.methods import BEST_IN, LENGTH, MODEL, TASK, Methods
from dashboards.view import AUP, SPLITS, RunView
from runners.common.errors import InputError
from runners.common.registry import normalise
from search.results.charts import run_names
from search.results.measured_methods import (
    ENDS,
    MeasuredRun,
    Method,
    averaged,
    is_led,
    read_methods,
    timed_seeds,
)
from search.results.run import cells_of
from search.space.cells import SEED, read_index
from search.store.launch import MeasuredSetting
from search.store.reader import has_launch
from search.terms import THROUGHPUT, UNSEEN, Phase, Quantity, Role, Verdict, speed_name

_SPELLINGS = {"passes": "forward_passes", "speed_up": "speedup", "speed": THROUGHPUT}
_LONGEST_REASON, _MOST_REASONS = 120, 3


def methods_table(runs: Sequence[Path], metrics: Sequence[str] = ()) -> Methods:
    """Build a row for each method in each cell or run, averaging those that differ only in seed."""
    wanted = [_SPELLINGS.get(normalise(name), normalise(name)) for name in metrics]
    refusals: dict[str, InputError] = {}
    every_run, notes = _read(runs, wanted, refusals)
    if not (measured := [found for found in every_run if found.methods]):
        why = every_run[-1].view.verdict if every_run else "`search status` shows the progress."
        raise InputError(f"No method has a measured setting. {why}")
    places: dict[str, list[MeasuredRun]] = {}
    for found in measured:
        seeds = [other.view.space.search.seed for other in places.get(found.all_but_seed, ())]
        is_repeat = found.view.space.search.seed in seeds  # and so no further seed
        places.setdefault(found.all_but_seed + (found.source if is_repeat else ""), []).append(
            found
        )
    groups = [_alike(seeds) for seeds in places.values()]
    keys = _keys([seeds[0] for seeds in groups])
    places_rows = [_rows(seeds) for seeds in groups]
    rows = pd.DataFrame(
        {"place": number, **where, **row}
        for number, (where, own) in enumerate(zip(keys, places_rows, strict=True))
        for row in own.values()
    )
    known = [_quantities(seeds) for seeds in groups]
    for name in wanted:
        if name not in rows or not any(name in own for own in known):
            is_paired = name == "speedup" or any(name in own for own in known)
            raise InputError(f"{name} needs a measured baseline.") if is_paired else refusals[name]
    names = wanted or _usual_columns([found.view for found in measured])
    names = [shown for name in names for shown in (name, UNSEEN + name)]
    shown = [[own[n] for n in dict.fromkeys(names) if n in own and n in rows] for own in known]
    rows[BEST_IN] = [
        columns
        for place in zip(groups, places_rows, shown, strict=True)
        for columns in _best_in(*place).values()
    ]
    views = [seeds[0].view for seeds in groups]
    cells = [dict(seeds[0].cell.place) if seeds[0].cell else {} for seeds in groups]
    notes += [*_failure_notes(every_run), *_notes(groups)]
    return Methods(rows, list(keys[0]), shown, views, cells, notes)


def _read(
    runs: Sequence[Path], wanted: Sequence[str], refusals: dict[str, InputError]
) -> tuple[list[MeasuredRun], list[str]]:
    """Read each run and cell that has begun. The notes name those that the table lacks."""
    begun, notes = [], []
    for run, source in zip(runs, run_names(runs), strict=True):
        index, folders, waiting, empty = read_index(run), cells_of(run), [], []
        for cell in index.cells if index else [None]:
            folder = folders[cell.name] if cell else run
            found = read_methods(folder, source, cell, wanted, refusals) if folder else None
            begun += [found] if found else []
            if not (found and found.view.launch.phase is Phase.FINISHED):
                waiting.append(cell.name if cell else source)
            elif not found.methods:
                empty.append(found.name)
        former = [c.name for c in index.former if has_launch(run / c.name)] if index else []
        lacking = {
            "Unfinished or missing": waiting,
            "No method has a chosen setting in": empty,
            "No longer in the matrix, but still in its folder": former,
        }
        notes += [f"{why}: {'; '.join(names)}." for why, names in lacking.items() if names]
    return begun, notes


def _usual_columns(views: Sequence[RunView]) -> list[str]:
    """List the scores, the passes, what else the runs seek or constrain, and the speeds."""
    scores = [name for view in views for name in _scores(view)]
    speeds = [speed_name(view.objectives) for view in views]
    sought = [name for view in views for name in [*view.objectives, *constrained(view)]]
    return [*scores, "forward_passes", *(n for n in sought if n not in speeds), *speeds, "speedup"]


def _best_in(
    seeds: Sequence[MeasuredRun], rows: dict[Method, dict[str, Any]], shown: Sequence[Quantity]
) -> dict[Method, list[str]]:
    """Name the columns in which each method is the best that meets the rule, or ties with it."""
    found: dict[Method, list[str]] = {method: [] for method in rows}
    methods = [method for method in rows if method[1] is not Role.BOUND]
    eligible = [method for method in methods if rows[method]["meets_rule"]] if methods[1:] else []
    for quantity in shown:
        name = quantity.name
        values = {m: rows[m][name] for m in eligible if pd.notna(rows[m].get(name))}
        if not values:
            continue
        leader = (max if quantity.maximise else min)(values, key=values.__getitem__)
        for method, value in values.items():
            is_equal = quantity.format(value) == quantity.format(values[leader])
            if is_equal or (name != AUP and not is_led(method, leader, name, seeds, len(eligible))):
                found[method].append(name)
    return found


def _quantities(seeds: Sequence[MeasuredRun]) -> dict[str, Quantity]:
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


def _alike(seeds: Sequence[MeasuredRun]) -> list[MeasuredRun]:
    """Return the seeds that can be averaged: the finished ones, or else the first."""
    finished = [found for found in seeds if found.view.launch.phase is Phase.FINISHED]
    return [found for found in finished if SPLITS[found.split] == SPLITS[finished[0].split]] or [
        seeds[0]
    ]


def _keys(places: Sequence[MeasuredRun]) -> list[dict[str, str]]:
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


def _lengths(place: MeasuredRun) -> str:
    lengths = {method.setting.parameters["gen_length"] for method in place.methods.values()}
    return ", ".join(map(str, sorted(lengths)))


def _rows(seeds: Sequence[MeasuredRun]) -> dict[Method, dict[str, Any]]:
    view, rows = seeds[0].view, {}
    for method in dict.fromkeys(method for found in seeds for method in found.methods):
        choices = [found.methods[method] for found in seeds if method in found.methods]
        rows[method] = {
            "label": method[0],
            "role": "entry" if method[1] is Role.TRIAL else str(method[1]),
            "sampler": choices[0].setting.sampler,
            "settings": "; ".join(dict.fromkeys(_described(view, c.setting) for c in choices)),
            "feasible": all(choice.feasible for choice in choices),
            "meets_rule": all(choice.meets_rule for choice in choices),
            "verdict": _worst([choice.verdict for choice in choices]),
            "recommended": sum(choice.recommended for choice in choices) == len(seeds),
            "split": seeds[0].split,
            "seeds": len(choices),
            **averaged(method, seeds),
            **_aup(method, seeds),
            "timing": view.timing_of(seeds[0].split),
            "device": view.conditions.device,
            "dtype": view.conditions.dtype,
        }
    return rows


def _worst(verdicts: Sequence[Verdict | None]) -> str | None:
    return next((str(verdict) for verdict in reversed(Verdict) if verdict in verdicts), None)


def _aup(method: Method, seeds: Sequence[MeasuredRun]) -> dict[str, float]:
    """Average a searched entry's AUP over the seeds. It has no interval."""
    areas = []
    for found in seeds:
        results, column = found.view.results, AUP
        if method[1] is Role.TRIAL and column in results:
            areas += results.loc[results["label"].eq(method[0]), column].dropna().tolist()[:1]
    return {AUP + end: float(np.mean(areas)) for end in ENDS} if areas else {}


def _described(view: RunView, setting: MeasuredSetting) -> str:
    """Spell the parameters that a setting's entry gives."""
    entries = view.space.samplers if setting.role is Role.TRIAL else view.space.baselines
    return spelled_settings(setting.among(sorted(entries[setting.label].keys() - {LENGTH})))


def _failure_notes(runs: Sequence[MeasuredRun]) -> Iterator[str]:
    """Give the error of each method that has no row because it failed."""
    places: dict[tuple[str, str], list[str]] = {}
    for found in runs:
        view = found.view
        failures = [
            (f"The baseline '{label}'", view.failures.get(f"baseline {label}"))
            for label in view.space.baselines
        ]
        for label, own in view.trials.groupby("label", sort=False):
            errors = [view.failures.get(f"trial {number}") for number in own["trial"]]
            failures += [(f"'{label}'", errors[0])] if all(errors) else []
        for name, reason in failures:
            if reason:
                places.setdefault((name, reason), []).append(found.name)
    for (name, reason), names in list(places.items())[:_MOST_REASONS]:
        where = f" in {'; '.join(names)}" if len(names) < len(runs) else ""
        yield f"{name} failed{where}: {shortened(reason, _LONGEST_REASON).rstrip('.')}."
    if len(places) > _MOST_REASONS:
        yield "Others failed too, for the reasons that the report gives."


def _notes(groups: Sequence[Sequence[MeasuredRun]]) -> Iterator[str]:
    places = [seeds[0] for seeds in groups]
    if homes := dict.fromkeys(p.cell.tuned_on for p in places if p.cell and p.cell.tuned_on):
        yield f"Settings were chosen in the cell {'; '.join(map(str, homes))}, and used in all."
    elif any(any(place.view.searched.values()) for place in places):
        yield "A searched method shows the finalist that the rule picks, or else the nearest."
    searched = [place for place in places if any(place.view.searched.values())]
    if any(place.split == "confirm" for place in searched):
        yield "Searched settings were chosen on the reported examples, which flatters them."
    elif any(place.split == "report" for place in searched):
        if any(found.split == "confirm" for seeds in groups for found in seeds):
            yield (
                "No setting was chosen on the reported examples. A cell that did not search "
                "applies the rule to them."
            )
        else:
            yield "No choice, and no test of the rule, saw the examples that are reported."
    if seen := [len(place.seen) for place in places if place.seen]:
        yield (
            f"The choice saw {count_range(seen)} of these examples. The columns marked unseen "
            "leave them out."
        )
    timed = [timed_seeds(seeds) for seeds in groups]
    if any(found.view.has_mixed_timings for seeds in timed for found in seeds):
        yield "Greedy settings were timed under one seed only, and not beside those of other seeds."
    elif sum(map(len, timed)) < sum(map(len, groups)):
        yield "Speeds are from the seeds under which all methods were timed together."
    weights = {
        (found.view.conditions.model, found.view.launch.weights) for g in groups for found in g
    }
    if len(weights) > len(dict(weights)):
        yield "A model's weights are not the same in all its cells."
