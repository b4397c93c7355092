"""A run as Optuna studies: its results, each entry's own frontier, and its searches."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
from optuna.distributions import BaseDistribution

from dashboards.figures.pareto import pareto_chart
from dashboards.labels import counted
from dashboards.render.chart import CannotShow
from dashboards.render.interactive import plotly_figure
from dashboards.view import RunView, enough_to_lead
from search.space.axes import Choices, Dimension, Range
from search.space.distributions import Distributions
from search.space.domain import Domain
from search.stats.constraints import Constraint
from search.store.optuna_study import (
    EARLIER_SEARCH,
    FRONTIER,
    RESULTS,
    SEARCH,
    Study,
    StudyTrial,
)
from search.store.reader import Snapshot
from search.terms import LIVE_PHASES, Phase, Role, State

_Row = Mapping[Any, Any]
_MOST_ENTRIES_IN_A_CARD = 6
_IMPORTANCE = (
    "Optuna's Hyperparameter Importance says which parameters the best complete trials have in "
    "common. The report's Share of variance says which account for the differences between all "
    "trials. The two can rank parameters in opposite orders."
)


def current_studies(snapshot: Snapshot, view: RunView) -> list[Study]:
    """Return the search, the entries' frontiers and the results."""
    results = _finalists_study(snapshot, view, RESULTS, list(view.searched))
    statements = defaultdict(list)
    for statement in view.answer:
        statements[str(statement.topic)].append(statement.text)
    attributes = {topic: " ".join(texts) for topic, texts in statements.items()}
    figure = None
    if len(view.searched) <= _MOST_ENTRIES_IN_A_CARD:
        with suppress(CannotShow):  # until a trial is back
            figure = plotly_figure(pareto_chart({view.name: view}), in_card=True)
    results = replace(
        results, name=view.name, attributes={**attributes, **results.attributes}, figure=figure
    )
    labels = list(view.searched) if view.has_own_frontiers else []
    frontiers = [_finalists_study(snapshot, view, FRONTIER + own, [own]) for own in labels[::-1]]
    return [_search_study(snapshot, view), *frontiers, results]


def replaced_study(snapshot: Snapshot, view: RunView, run_name: str, number: int) -> Study:
    """Return the folder's `number`th search, which an edit of the space has replaced."""
    study, key = _search_study(snapshot, view), f"{EARLIER_SEARCH}{number}"
    attributes = {**study.attributes, "Run": "An edit of the space has replaced this search."}
    return replace(
        study, key=key, name=f"{run_name}/{key}", attributes=attributes, is_growing=False
    )


def _finalists_study(snapshot: Snapshot, view: RunView, key: str, labels: Sequence[str]) -> Study:
    """Return some entries' finalists, or their leaders so far, with the report's numbers."""
    results = view.results
    split = "confirm" if results["split"].eq("confirm").any() else "search"
    own = results[results["role"].eq(Role.FINALIST) & results["label"].isin(labels)]
    space, periods = _distributions(snapshot, view, labels), snapshot.periods(split)
    hidden = {"role", "trial", *(f"search_{name}" for name in ["examples", *view.objectives])}
    distributions: dict[str, BaseDistribution] = {}
    trials = []
    for row in own.sort_values("trial").to_dict("records"):
        setting, values = snapshot.setting(row), _values(view, row)
        parameters, drawn_from = space.at(setting)
        distributions |= drawn_from
        competes = values and row["feasible"] and pd.isna(row["same_as"])
        first = ["recommended", "on_frontier", "split", "examples"]
        trials.append(
            StudyTrial(
                row["trial"],
                setting.config,
                State.COMPLETE if competes else State.PRUNED,
                parameters,
                _present({name: row[name] for name in [*first, *row] if name not in hidden}),
                values,
                period=periods.get(setting.config),
            )
        )

    if split == "confirm":
        kind, remarks = "confirmed", ["The finalists, on examples that the search did not see."]
    else:
        kind, remarks = "unconfirmed", ["The leaders of the search, whose scores are too high."]
    if view.has_own_frontiers and key == RESULTS:
        remarks.append(f"Each entry's own frontier is in the study {view.name}/{FRONTIER}ENTRY.")
    if any(trial.state is State.PRUNED for trial in trials):
        remarks.append("A pruned one broke a constraint, or decoded like another.")
    remarks.append("They are a chosen few, so plots of importance say little here.")
    return Study(
        key,
        f"{view.name}/{key}",
        f"{snapshot.launch.study}/{split}",
        _objectives(view, split, kind),
        distributions,
        trials,
        {"Trials": " ".join(remarks), "Measured on": view.caption, **_caveats(view, trials)},
        is_growing=view.launch.phase is Phase.SEARCHING,
    )


def _search_study(snapshot: Snapshot, view: RunView) -> Study:
    """Return every trial, with its scores on the search examples that it has."""
    space = _distributions(snapshot, view, list(view.searched))
    periods, limits = snapshot.periods("search"), list(_limits(snapshot))
    chosen = set(view.results.loc[view.results["recommended"].astype(bool), "trial"].dropna())
    distributions: dict[str, BaseDistribution] = {}
    trials = []
    for setting, row, state in zip(
        snapshot.trials, view.trials.to_dict("records"), _states(view), strict=True
    ):
        parameters, drawn_from = space.at(setting)
        distributions |= drawn_from
        values = [] if state is State.FAIL else _values(view, row)
        attributes = {
            "recommended": row["trial"] in chosen,
            "examples": row["examples"],
            **_present({name: row[name] for name in [*view.metrics, "same_as", "error"]}),
            "timing": view.timing_of("search"),
        }
        trials.append(
            StudyTrial(
                row["trial"],
                setting.config,
                State.PRUNED if state is State.COMPLETE and not values else state,
                parameters,
                attributes,
                values,
                [_excess(limit, row) for limit in limits] if values else [],
                periods.get(setting.config),
            )
        )
    about = (
        "Every trial, on the search examples that it got. The best of many scores is too high: "
        f"report those of the study {view.name}. Only complete trials have the examples to compete."
    )
    return Study(
        SEARCH,
        f"{view.name}/{SEARCH}",
        snapshot.launch.study,
        _objectives(view, "search", "search score"),
        distributions,
        trials,
        {
            "Trials": about,
            "Measured on": view.search_caption,
            "Importance": _IMPORTANCE,
            **_caveats(view, trials),
        },
        is_growing=view.launch.phase is Phase.SEARCHING,
    )


def _states(view: RunView) -> Iterator[State]:
    """Yield each trial's state: its stored one, except in a race that has not ended.

    There a trial is complete for now if it has enough examples to lead, as in the report.
    """
    launch, trials = view.launch, view.trials
    is_racing = launch.finalists is None and view.space.search.strategy == "auto"
    least = enough_to_lead(view.measured_trials["examples"].tolist(), view.space.search.finalists)
    leaders = set(view.results.loc[view.results["role"].eq(Role.FINALIST), "trial"])
    for number, stored, examples in trials[["trial", "state", "examples"]].itertuples(index=False):
        if is_racing and stored != State.FAIL and (examples >= least or number in leaders):
            yield State.COMPLETE
        elif stored == State.RUNNING and launch.phase not in LIVE_PHASES:
            yield State.PRUNED
        else:
            yield State(stored)


def _caveats(view: RunView, trials: Sequence[StudyTrial]) -> dict[str, str]:
    caveats = {}
    if view.launch.phase is not Phase.FINISHED:
        caveats["Run"] = f"Unfinished: {view.launch.phase}."
    if untimed := sum(1 for trial in trials if trial.values and not trial.period):
        caveats["Times"] = f"This run did not record when {counted([untimed], 'trial')} ran."
    return caveats


def _distributions(snapshot: Snapshot, view: RunView, labels: Sequence[str]) -> Distributions:
    """Return the searched axes of some entries, from the launch's description of them."""

    def axis(label: str, name: str) -> Dimension:
        given, own = view.space.samplers[label][name], by_label[label]
        seen = [parameters[name] for parameters in own if name in parameters]
        if isinstance(given, list):
            return Choices(tuple(dict.fromkeys([*given, *seen])))
        return Range(**given, integer=all(isinstance(v, int) for v in seen or [given["low"]]))

    by_label = {own: [t.parameters for t in snapshot.trials if t.label == own] for own in labels}
    axes = {label: {name: axis(label, name) for name in view.searched[label]} for label in labels}
    return Distributions(Domain(axes, []))


def _limits(snapshot: Snapshot) -> Iterator[Constraint]:
    """Return the constraints as plain values. Relative ones wait for the baseline."""
    launch = snapshot.launch
    for limit in launch.constraints:
        if not limit.is_relative:
            yield limit
        elif len(baseline := snapshot.records("search").of(snapshot.baselines[0].config)):
            yield limit.against(baseline)


def _excess(limit: Constraint, row: _Row) -> float:
    """Return how far a row is past a limit, as a finite number. A missing value is past it."""
    excess = limit.excess(row[limit.metric.name])
    return excess if math.isfinite(excess) else -1.0 if excess < 0 else 1.0


def _objectives(view: RunView, split: str, kind: str) -> dict[str, bool]:
    is_modelled = view.timing_of(split) == "modelled"
    return {
        f"{m.name} ({kind}{', modelled' if m.timed and is_modelled else ''})": m.maximise
        for m in view.launch.objectives
    }


def _values(view: RunView, row: _Row) -> list[float]:
    """Return the objectives' values, if all were measured."""
    values = [row[name] for name in view.objectives]
    return [] if any(map(math.isnan, values)) else values


def _present(values: _Row) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not pd.isna(value)}
