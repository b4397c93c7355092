"""The table of all trials, column by column, for trials.js to filter, sort and page."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dashboards.labels import STATES, parameter_label, shortened, value_label
from dashboards.tables.display import constrained, spelled_value
from dashboards.view import RunView
from search.terms import SECONDS, THROUGHPUT, Role, State, Verdict

Column = dict[str, Any]
_VERDICTS = {Verdict.HOLDS: "proven", Verdict.UNPROVEN: "unproven", Verdict.FAILS: "fails the rule"}
_LONGEST_ERROR = 300
_BREAKS = "breaks a constraint"


def has_search_scores(view: RunView) -> bool:
    """Say whether the trials' own scores mean anything: not where the settings were handed over."""
    return not view.launch.is_given_its_settings or _confirmed(view).empty


def trial_columns(view: RunView) -> list[Column]:
    """Describe the trials' columns, each with its `kind`, `title`, `name` in exports, and `values`.

    A column of words has their `spellings` in a space, and `aliases` are its other titles on the
    page. The kinds `hidden` and `error` have no column of their own, but can be filtered by.
    """
    trials = view.trials
    if trials.empty:
        return []
    errors = trials["trial"].map(lambda number: view.failures.get(f"trial {number}"))
    errors = errors.map(lambda error: shortened(error, _LONGEST_ERROR), na_action="ignore")
    fixed = (name for entry in view.space.samplers.values() for name in entry)
    columns = [
        _column("fact", "Trial", "trial", trials["trial"]),
        _column("fate", "Fate", "state", _fates(view, errors)),
        _column("error", "Error", "error", errors),
        _column(
            "fact" if len(view.searched) > 1 else "hidden", "Sampler", "label", trials["label"]
        ),
        *(
            _parameter("parameter" if name in view.searched_parameters else "hidden", trials[name])
            for name in dict.fromkeys([*view.searched_parameters, *fixed])
            if name in trials
        ),
        _measured(view, "count", "Examples", "examples"),
    ]
    # On a causal model, every setting writes the same text.
    scores = [view.score.name] if view.score and not view.is_causal else []
    names = [*view.objectives, *view.trade_off, *scores, *constrained(view)]
    for name in dict.fromkeys([*names, SECONDS, THROUGHPUT, "forward_passes"]):
        if trials[name].notna().any():
            metric = view.metrics[name]
            title = metric.axis_label + (" (modelled)" if view.has_modelled_values(name) else "")
            aliases = [metric.label, metric.axis_label, metric.heading]
            column = _measured(view, "score", title, name, metric.scale)
            columns.append(column | {"isShare": metric.is_share, "aliases": aliases})
    return columns


def _confirmed(view: RunView) -> pd.DataFrame:
    results = view.results
    return results[results["role"].eq(Role.FINALIST) & results["split"].eq("confirm")]


def _fates(view: RunView, errors: "pd.Series[Any]") -> "pd.Series[str]":
    """Say what became of each trial, in phrases that commas divide."""
    trials, launch = view.trials, view.launch
    words = dict(STATES)
    if launch.finalists is not None and not launch.is_evaluation:
        words[State.COMPLETE] = "dropped"
    twins = trials["same_as"].dropna().map("same as #{}".format)
    fates = twins.combine_first(trials["state"].map(words))
    fates = fates.where(trials["feasible"], fates + f", {_BREAKS}")
    fates = fates.mask(trials["trial"].isin(launch.finalists or ()), "finalist, unconfirmed")
    fates = fates.mask(errors.notna(), STATES[State.FAIL])
    rows = view.results[view.results["role"].eq(Role.FINALIST)].to_dict("records")
    reported = trials["trial"].map({row["trial"]: _reported_fate(view, row) for row in rows})
    return reported.astype(object).combine_first(fates)


def _reported_fate(view: RunView, row: Mapping[Any, Any]) -> str:
    phrases = [{"search": "leading", "test": "evaluated"}.get(row["split"], "finalist")]
    if row["recommended"]:
        phrases.append("recommended")
    if not row["feasible"]:
        phrases.append(_BREAKS)
    elif verdict := view.verdict_of(row):
        phrases.append(_VERDICTS[verdict])
    return ", ".join(phrases)


def _measured(view: RunView, kind: str, title: str, name: str, scale: float = 1) -> Column:
    """Return a column of the search's numbers, with the finalists' `confirmed` ones by trial."""
    finalists, trials = _confirmed(view).set_index("trial"), view.trials
    confirmed = finalists.get(name, pd.Series()) * scale
    if not has_search_scores(view):
        return _column(kind, title, name, trials["trial"].map(confirmed))
    # Four digits more than are printed keep the order, and keep a long run's page small.
    values = (trials[name] * scale).map(lambda value: float(f"{value:.7g}"))
    return _column(kind, title, name, values) | {"confirmed": json.loads(confirmed.to_json())}


def _parameter(kind: str, values: "pd.Series") -> Column:
    name, given = str(values.name), values.dropna()
    if pd.api.types.infer_dtype(values) in ("integer", "floating"):
        return _column(kind, parameter_label(name), name, values)
    spellings = {value_label(value): spelled_value(value) for value in given.unique().tolist()}
    words = given.map(value_label).reindex(values.index)
    return _column(kind, parameter_label(name), name, words) | {"spellings": spellings}


def _column(kind: str, title: str, name: str, values: "pd.Series") -> Column:
    """Return a column's values, or a single value if they are all the same."""
    values = values.sort_index()[: 1 if values.nunique(dropna=False) == 1 else None]
    listed = json.loads(values.to_json(orient="records", double_precision=12))
    return {"kind": kind, "title": title, "name": name, "values": listed}
