"""A run as one HTML file: the answer first, then the evidence."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import yaml

from dashboards.figures.importance import importance_chart
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.figures.progress import progress_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.labels import STATES, parameter_label, value_label
from dashboards.render.chart import CannotShow, Chart
from dashboards.render.pages import render_page
from dashboards.tables.display import Cell, describe_settings, interval_cell, results_display
from dashboards.tables.text import status_facts
from dashboards.terms import Quantity
from dashboards.view import RunView

_EXAMPLES_SHOWN = 12
_FAILURES_SHOWN = 50


@dataclass(frozen=True)
class Evidence:
    """What the report shows besides a `RunView`."""

    history: pd.DataFrame
    """As `progress_chart` takes it."""
    outputs: Mapping[str, pd.DataFrame]
    """For each setting to compare, by example: `prompt`, `reference`, `output`, `correct`,
    `tokens` and `forward_passes`."""
    space_file: str | None
    """The recommended setting."""


def report_page(view: RunView, evidence: Evidence) -> str:
    charts, left_out = _charts(view, evidence)
    chosen = view.recommended
    return render_page(
        "report.html",
        view=view,
        gains=_gains(view, chosen) if chosen else {},
        settings=describe_settings(view, chosen) if chosen else "",
        space_file=evidence.space_file,
        charts=charts,
        left_out=left_out,
        results=results_display(view, view.results) if len(view.results) else None,
        trials=_trial_columns(view),
        outcomes=_outcomes(evidence.outputs),
        compared=list(evidence.outputs),
        examples=list(_examples(evidence.outputs, view.score)),
        failures=list(view.failures_by_reason.items())[:_FAILURES_SHOWN],
        facts=status_facts(view),
        space=yaml.safe_dump(
            dict(view.space), sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
    )


def _charts(view: RunView, evidence: Evidence) -> tuple[list[Chart], dict[str, str]]:
    metrics = view.trade_off[::-1]
    makers: dict[str, Callable[[], Chart]] = {
        "Frontier": lambda: pareto_chart({view.name: view}),
        "Sensitivity": lambda: sensitivity_chart(view, metrics),
        "Importance": lambda: importance_chart(view, metrics),
        "Parallel coordinates": lambda: parallel_chart(view, metrics),
        "Progress": lambda: progress_chart(view, evidence.history),
    }
    charts, left_out = [], {}
    for name, make in makers.items():
        try:
            charts.append(make())
        except CannotShow as reason:
            left_out[name] = str(reason)
    return charts, left_out


def _gains(view: RunView, row: Mapping[Any, Any]) -> dict[str, Cell]:
    titles = {}
    if score := view.score:
        gap = "Points" if score.is_share else "Difference"
        titles = {score.name: score.label, score.difference.name: f"{gap} against the baseline"}
    titles |= {
        "speedup": "Speed-up",
        **{name: view.metrics[name].label for name in ("tokens_per_second", "seconds_per_example")},
    }
    # The first baseline's comparisons with itself are exact, and say nothing.
    return {
        title: interval_cell(row, view.quantity(name))
        for name, title in titles.items()
        if pd.notna(row.get(name)) and row[f"{name}_low"] != row[f"{name}_high"]
    }


def _trial_columns(view: RunView) -> list[dict[str, Any]]:
    """The trials column by column, for the page to sort and to show a page at a time."""
    trials = view.trials
    if trials.empty:
        return []
    twins = trials["same_as"].dropna().map("same as {}".format)
    columns = {"Trial": trials["trial"], "State": twins.combine_first(trials["state"].map(STATES))}
    if len(view.searched) > 1:
        columns["Sampler"] = trials["label"]
    for name in view.searched_parameters:
        if name in trials:
            is_numeric = pd.api.types.infer_dtype(trials[name]) in ("integer", "floating")
            words = trials[name].dropna().map(value_label)
            columns[parameter_label(name)] = trials[name] if is_numeric else words
    columns["Examples"] = trials["examples"]
    metrics = dict.fromkeys([*view.objectives, *view.trade_off, "seconds_per_example"])
    scores = {
        view.metrics[name].axis_label: (trials[name] * view.metrics[name].scale).round(6)
        for name in [*metrics, "forward_passes"]
    }
    return [
        {
            "title": title,
            "isScore": title in scores,
            "values": json.loads(values.reindex(trials.index).to_json(orient="records")),
        }
        for title, values in (columns | scores).items()
    ]


def _verdicts(outputs: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Who was right, on the examples that every setting has."""
    correct = [table["correct"] for table in outputs.values()]
    return (
        pd.concat(correct, axis=1, join="inner", ignore_index=True) if correct else pd.DataFrame()
    )


def _outcomes(outputs: Mapping[str, pd.DataFrame]) -> list[tuple[tuple[bool, ...], int]]:
    return Counter(_verdicts(outputs).itertuples(index=False, name=None)).most_common()


def _examples(
    outputs: Mapping[str, pd.DataFrame], score: Quantity | None
) -> Iterator[dict[str, Any]]:
    """The first few of each outcome in turn, so that losses are shown as readily as wins."""
    verdicts = _verdicts(outputs)
    if verdicts.empty:
        return
    if score and score.is_graded:  # an outcome is then who scored above or below the first
        verdicts = verdicts.sub(verdicts[0], axis=0).apply(np.sign)
    turns = verdicts.groupby(list(verdicts.columns)).cumcount().sort_values(kind="stable")
    for name in turns.index[:_EXAMPLES_SHOWN]:
        answers = [table.loc[name].to_dict() for table in outputs.values()]
        yield {"name": name, "answers": answers}
