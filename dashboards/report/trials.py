"""The table of all trials, column by column, for trials.js to filter, sort and page."""

import json
from typing import Any

import pandas as pd

from dashboards.labels import STATES, parameter_label, value_label
from dashboards.tables.display import spelled_value
from dashboards.view import VERDICT, RunView
from search.terms import Role, Verdict

Column = dict[str, Any]


def trial_columns(view: RunView) -> list[Column]:
    """Describe the trials' columns, each with its `kind`, `title`, `name` in exports, and `values`.

    A column of words has their `spellings` in a space. The kind `hidden` is only for the filter.
    """
    trials = view.trials
    if trials.empty:
        return []
    results = view.results[view.results["role"].eq(Role.FINALIST)]
    confirmed = results[results["split"].eq("confirm")].set_index("trial")
    twins = trials["same_as"].dropna().map("same as #{}".format)
    states = twins.combine_first(trials["state"].map(STATES))
    states = states.mask(trials["trial"].isin(confirmed.index), "finalist")
    verdicts = confirmed[VERDICT]
    fates = verdicts.map(
        {Verdict.HOLDS: "proven", Verdict.UNPROVEN: "unproven", Verdict.FAILS: "fails the rule"}
    )
    fates = fates.fillna("confirmed")
    fixed = (name for entry in view.space.samplers.values() for name in entry)
    columns = [
        _column("fact", "Trial", "trial", trials["trial"]),
        _measured("fact", "State", states.rename("state"), fates),
        _column(
            "fact" if len(view.searched) > 1 else "hidden", "Sampler", "label", trials["label"]
        ),
        *(
            _parameter("parameter" if name in view.searched_parameters else "hidden", trials[name])
            for name in dict.fromkeys([*view.searched_parameters, *fixed])
            if name in trials
        ),
    ]
    columns.append(_measured("count", "Examples", trials["examples"], confirmed["examples"]))
    names = [*view.objectives, *view.trade_off, "seconds_per_example", "forward_passes"]
    for name in dict.fromkeys(names):
        metric = view.metrics[name]
        title = metric.axis_label + (" (modelled)" if view.has_modelled_values(name) else "")
        again = confirmed.get(name, pd.Series()) * metric.scale
        column = _measured("score", title, (trials[name] * metric.scale).round(6), again)
        columns.append(column | {"isShare": metric.is_share})
    return columns


def _measured(kind: str, title: str, values: "pd.Series", confirmed: "pd.Series") -> Column:
    again = json.loads(confirmed.to_json())
    return _column(kind, title, str(values.name), values) | {"confirmed": again}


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
