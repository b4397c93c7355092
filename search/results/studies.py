"""A run as two Optuna studies: the report's results, and the search's own scores.

Their form follows from what Optuna Dashboard does with a study:

- Its best trials are the complete ones that no other beats, whatever the constraints.
- Its contour pairs the nth complete trial with the nth trial's parameters, so the complete trials
  must come first. It and the importance leave out all others.
- An open tab fetches trials again only from the first one that is running or waiting.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from dashboards.figures.importance import importance_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.labels import STATES, counted, row_name, shortened
from dashboards.render.cards import bar_cards, text_card
from dashboards.render.chart import CannotShow
from dashboards.render.interactive import plotly_figure
from dashboards.render.traces import Json
from dashboards.tables.display import describe_settings
from dashboards.view import SPLITS, RunView
from search.space.axes import Choices, Dimension, Range
from search.space.distributions import Distributions
from search.space.domain import Domain
from search.stats.constraints import Constraint
from search.stats.metrics import Metric
from search.store.launch import MeasuredSetting
from search.store.optuna_study import Study, StudyTrial
from search.store.reader import Snapshot
from search.terms import LIVE_PHASES, Phase, Role, State

RESULTS = "/results"
"""The key of the results' study. A search's is its name, which has no slash."""
_SETTING = "setting"
_PLACEHOLDER = StudyTrial(
    -1, TrialState.WAITING, {}, {"note": "Not a trial: it keeps an open tab up to date."}
)
_APART = {"group (keeps frontiers apart)": True, "group (again, minimised)": False}


def results_study(snapshot: Snapshot, view: RunView) -> Study:
    """Return the finalists under their trial numbers. Its best trials are the report's frontier.

    A setting is one parameter, so that no contour or importance is drawn from a chosen few.
    """
    results, objectives = view.results, snapshot.launch.objectives
    finalists = sorted(
        results[results["role"] == Role.FINALIST].to_dict("records"), key=lambda row: row["trial"]
    )
    is_confirmed = bool(results["split"].eq("confirm").any())
    split, kind = ("confirm", "confirmed") if is_confirmed else ("search", "unconfirmed")
    groups = _groups(view, finalists)
    trials = []
    for row, group in zip(finalists, groups, strict=True):
        values = _values(row, objectives)
        values += [group] * len(_APART) * (bool(values) and len(set(groups)) > 1)
        state = (
            TrialState.COMPLETE
            if row["feasible"] and values and pd.isna(row["same_as"])
            else TrialState.PRUNED
        )
        setting = {_SETTING: _setting(view, row)}
        trials.append(StudyTrial(row["trial"], state, setting, _result(view, row), values))

    facts = {"Verdict": view.whole_verdict, "Measured on": view.caption}
    if view.launch.phase is not Phase.FINISHED:
        facts["Run"] = f"Unfinished: {view.launch.phase}."
    remarks = [f"The {'finalists' if is_confirmed else 'leaders'}, by their trial numbers."]
    if view.has_own_frontiers:
        remarks += ["The best trials are each entry's own frontier.", view.missing_frontiers]
    if len(set(groups)) > 1:
        remarks.append("The last two objectives are no measurements: they only keep these apart.")
    if any(trial.state is TrialState.PRUNED for trial in trials):
        remarks.append("A pruned one broke a constraint, or decoded like another.")
    remarks.append(
        "The baselines are in the figure. The effects of parameters are in the search's study."
    )
    facts["Trials"] = " ".join(filter(None, remarks))
    chosen = row_name(view.recommended) if view.recommended else "nothing"
    doubt = " (unproven)" if view.is_unproven else ""
    figures = [text_card(facts)]
    with suppress(CannotShow):  # until a trial is back
        figures.append(plotly_figure(pareto_chart({view.name: view}), in_card=True))
    settings = [trial.parameters[_SETTING] for trial in trials]
    return Study(
        RESULTS,
        title(f"{view.name}: {kind} results. Recommended: {shortened(chosen, 60)}{doubt}"),
        _objectives(view, objectives, split, kind) | (_APART if len(set(groups)) > 1 else {}),
        {_SETTING: CategoricalDistribution(settings)} if settings else {},
        [_PLACEHOLDER, *trials],
        snapshot.study_started(),
        {"Recommended": chosen + doubt, **_conditions(view, results["examples"], split)},
        facts,
        figures,
    )


def title(words: str) -> str:
    """Return a study's name.

    It goes unquoted into the header of a download, which a comma would split.
    """
    return words.replace(", ", " ").replace(",", " ")


def _conditions(view: RunView, examples: "pd.Series[int]", split: str) -> dict[str, str]:
    """Return a caption in short parts, since the dashboard cuts off a long attribute."""
    on = view.conditions
    counts = counted(examples, SPLITS[split]) if len(examples) else "no examples yet"
    return {"Examples": counts, "Model": on.model_name, "Task": on.task_name, "Device": on.hardware}


def _groups(view: RunView, finalists: list[dict[Any, Any]]) -> list[int]:
    """Number the finalists so that only rivals share a number.

    Maximised and minimised at once, it keeps one group from beating another. Optuna knows only one
    frontier and, with one objective, only one best trial, even in a tie.
    """
    entries = [row["label"] if view.has_own_frontiers else None for row in finalists]
    keys: list[tuple[object, ...]] = [(entry,) for entry in entries]
    if len(view.objectives) == 1:
        best = [n for n, row in enumerate(finalists) if row["on_frontier"]]
        for earlier, n in pairwise(sorted(best, key=lambda n: str(entries[n]))):
            if entries[earlier] == entries[n]:
                keys[n] += (n,)
    return [list(dict.fromkeys(keys)).index(key) + 1 for key in keys]


def _setting(view: RunView, row: Mapping[Any, Any]) -> str:
    name = f"{row['label']} #{row['trial']}"
    if row["recommended"]:
        name += f" ({view.recommended_as.lower()})"
    return f"{name} {describe_settings(view, row)}".rstrip()


def _result(view: RunView, row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a finalist's columns of `search pareto`, without the search's scores."""
    hidden = {"role", "trial", "feasible", *(f"search_{n}" for n in ["examples", *view.objectives])}
    first = ["recommended", "on_frontier", "split", "examples"]
    return _present({name: row[name] for name in [*first, *row] if name not in hidden})


def search_study(snapshot: Snapshot, view: RunView, may_change: bool) -> Study:
    """Return every trial, with its scores on the search examples that it has.

    While they `may_change`, an unfinished trial and all later ones wait, and failures are left out.
    """
    launch = snapshot.launch
    may_change &= launch.finalists is None or any(t.state is State.RUNNING for t in snapshot.trials)
    space = Distributions(Domain(_axes(view, snapshot.trials), []))
    wanted, spent = launch.space.search.examples, snapshot.seconds_spent("search")
    limits = list(_limits(snapshot))
    distributions: dict[str, BaseDistribution] = {}
    trials, failed, is_waiting = [], [], False
    for setting, row in zip(snapshot.trials, view.trials.to_dict("records"), strict=True):
        parameters, drawn_from = space.at(setting)
        distributions |= drawn_from
        values, examples = _values(row, launch.objectives), row["examples"]
        attributes = {"state": STATES[State(row["state"])], "examples": examples}
        attributes |= _present({name: row[name] for name in [*view.metrics, "same_as", "error"]})
        attributes["timing"] = view.timing_of("search")
        seconds = spent.pop(setting.config, 0.0) if examples else None  # a twin's cost nothing
        if setting.error:
            failed.append(
                StudyTrial(row["trial"], TrialState.FAIL, parameters, attributes, seconds=seconds)
            )
            continue
        is_waiting |= may_change and examples < wanted
        if is_waiting:
            is_new = not examples and view.launch.phase in LIVE_PHASES
            state = TrialState.RUNNING if is_new else TrialState.WAITING
            trials.append(StudyTrial(row["trial"], state, parameters, attributes, seconds=seconds))
        elif values:
            excess = [wanted - examples, *(_excess(limit, row) for limit in limits)]
            state = TrialState.COMPLETE
            trials.append(
                StudyTrial(row["trial"], state, parameters, attributes, values, excess, seconds)
            )

    figures, importance, caveat = _importance(view, space)
    facts = _search_facts(snapshot, view, caveat, is_waiting, len(failed) * may_change)
    return Study(
        launch.study,
        launch.study,
        _objectives(view, launch.objectives, "search", "search score"),
        distributions,
        trials if may_change else trials + failed,
        snapshot.study_started(),
        {
            "Scores": "The search's own, unconfirmed",
            **_conditions(view, view.measured_trials["examples"], "search"),
        },
        facts,
        [text_card(facts), *figures],
        importance,
    )


def _importance(
    view: RunView, space: Distributions
) -> tuple[list[Json], list[dict[str, float]], str]:
    """Return the parameters' importance as cards, as shares by objective, and a note."""
    try:
        chart = importance_chart(view, view.objectives)
    except CannotShow as reason:
        return [], [], f"The report gives none. {reason}"
    shares: dict[str, dict[str, float]] = {name: {} for name in view.objectives}
    for row in chart.data.to_dict("records"):
        if row["parameter"] in view.searched[row["label"]]:
            shares[row["metric"]][space.name(row["label"], row["parameter"])] = row["share"]
    caption = "The report's importance. Where Optuna's bars above differ, trust these."
    within = " Each entry is taken by itself." if space.is_conditional else ""
    note = f"Trust the report's. {chart.note}{within}"
    return bar_cards(replace(chart, caption=caption)), list(shares.values()), note


def _search_facts(
    snapshot: Snapshot, view: RunView, caveat: str, is_waiting: bool, unlisted: int
) -> dict[str, str]:
    facts = {
        "Search scores": "Unconfirmed, and the best of many is too high: do not report the best "
        "trials of this study. See the study of results. Grey ('infeasible') trials were "
        "stopped early, or break a constraint.",
        "Measured on": view.search_caption,
        "Importance": f"{caveat} Plain optuna-dashboard draws its own estimate, from the top "
        "trials alone, which may rank parameters the other way round.",
        "Plots": "In the contour only the dots were measured, and each shows the last trial there; "
        "the colour between them is interpolated. A timeline bar is a trial's worker time, drawn "
        "from the start of the search.",
    }
    notes = []
    if not snapshot.is_newest:
        notes.append("An edit of the space has replaced this search.")
    elif snapshot.launch.id > 1:
        notes.append(f"Resumed at {snapshot.launch.started}: reload a tab that is older.")
    if is_waiting:
        notes.append("Waiting trials enter Optuna's plots once they and all before them are final.")
    if unlisted:
        notes.append(f"Failed trials are listed when the search ends; there are {unlisted:,}.")
    return facts | ({"Run": " ".join(notes)} if notes else {})


def _axes(view: RunView, trials: list[MeasuredSetting]) -> dict[str, dict[str, Dimension]]:
    """Return the searched axes, from the launch's description of them."""

    def axis(label: str, name: str) -> Dimension:
        given = view.space.samplers[label][name]
        seen = [t.parameters[name] for t in trials if t.label == label and name in t.parameters]
        if isinstance(given, list):
            return Choices(tuple(dict.fromkeys([*given, *seen])))
        return Range(**given, integer=all(isinstance(v, int) for v in seen or [given["low"]]))

    return {label: {n: axis(label, n) for n in names} for label, names in view.searched.items()}


def _limits(snapshot: Snapshot) -> Iterator[Constraint]:
    """Return the constraints as plain values. Relative ones wait for the baseline."""
    launch = snapshot.launch
    for limit in launch.constraints:
        if not limit.is_relative:
            yield limit
        elif len(baseline := snapshot.records("search").of(snapshot.baselines[0].config)):
            yield limit.against(baseline)


def _excess(limit: Constraint, row: Mapping[Any, Any]) -> float:
    """Return how far a row is past a limit, as a finite number. A missing value is past it."""
    excess = limit.excess(row[limit.metric.name])
    return excess if math.isfinite(excess) else -1.0 if excess < 0 else 1.0


def _objectives(view: RunView, metrics: list[Metric], split: str, kind: str) -> dict[str, bool]:
    def name(metric: Metric) -> str:
        is_modelled = metric.timed and view.timing_of(split) == "modelled"
        return f"{metric.name} ({kind}{', modelled' if is_modelled else ''})"

    return {name(metric): metric.maximise for metric in metrics}


def _values(row: Mapping[Any, Any], objectives: list[Metric]) -> list[float]:
    """Return the objectives' values, if all were measured."""
    values = [row[metric.name] for metric in objectives]
    return [] if any(map(math.isnan, values)) else values


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not pd.isna(value)}
