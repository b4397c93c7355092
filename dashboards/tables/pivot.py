"""An ablation as papers print it: a row for each task and length, a column for each choice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from dashboards.labels import counted, parameter_label, value_label
from dashboards.render.chart import CannotShow
from dashboards.tables.display import (
    BREAKS_CONSTRAINT,
    Cell,
    Table,
    constraint_note,
    difference_words,
    interval_cell,
)
from dashboards.view import SPLITS, RunView
from search.terms import INTERNAL, SECONDS, THROUGHPUT, Quantity, Role, speed_name

ROW = INTERNAL + "row"
_MOST_CHOICES = 6
PivotRow = dict[Any, Any]


def row_parameters(view: RunView, compared: str) -> list[str]:
    """List the parameters that tell one row of the pivot table from another."""
    names = [
        *(["label"] if len(view.searched) > 1 else []),
        "gen_length",
        *view.searched_parameters,
    ]
    return [name for name in dict.fromkeys(names) if name != compared]


def pivot_display(runs: Sequence[tuple[RunView, pd.DataFrame]], compared: str) -> Table:
    """Lay out runs' results as a table, with one column for each value of the compared parameter.

    Each run comes with a record for each setting: the name of its table row (`ROW`), whether it is
    a baseline or a finalist (`role`), its parameters, and its metrics' confidence intervals.
    """
    views = [view for view, _ in runs]
    keys = list(dict.fromkeys(name for view in views for name in row_parameters(view, compared)))
    has_models = len({view.conditions.model for view in views}) > 1
    lines: list[tuple[RunView, list[str], dict[str | None, PivotRow]]] = []
    for view, cells in runs:
        setup = [*([view.conditions.model_name] if has_models else []), view.conditions.task_name]
        for _, members in cells.groupby(ROW):
            rows = members.to_dict("records")
            by_choice = {_named(r, compared) if r["role"] == Role.TRIAL else None: r for r in rows}
            lines.append((view, [*setup, *(_named(rows[0], key) for key in keys)], by_choice))
    seen = dict.fromkeys(choice for *_, by_choice in lines for choice in by_choice)
    choices = [choice for choice in seen if choice is not None]
    if len(choices) > _MOST_CHOICES:
        raise CannotShow(f"{compared} takes {len(choices)} values, too many for columns.")

    shown = [*([None] if None in seen else []), *choices]
    columns = [("speed", choice) for choice in shown]
    if all(view.score for view in views):
        differences = [("difference", choice) for choice in choices[1:]]
        columns = [*(("score", choice) for choice in shown), *differences, *columns]
    labels = [*(["Model"] if has_models else []), "Task", *map(parameter_label, keys)]
    return Table(
        title=f"Ablation of {parameter_label(compared).lower()}",
        titles=[*labels, *("baseline" if choice is None else choice for _, choice in columns)],
        groups=[*[""] * len(labels), *(_heading(views, kind) for kind, _ in columns)],
        rows=[
            [
                *map(Cell, names),
                *(
                    _cell(by_choice.get(choice), _quantities(view)[kind])
                    for kind, choice in columns
                ),
            ]
            for view, names, by_choice in lines
        ],
        caption=_caption(runs),
        note=_note(runs, compared, choices),
        labels=len(labels),
    )


def _quantities(view: RunView) -> dict[str, Quantity]:
    scores = {"score": view.score, "difference": view.score.difference} if view.score else {}
    return scores | {"speed": view.metrics[speed_name(view.objectives)]}


def _heading(views: Sequence[RunView], kind: str) -> str:
    """Return a group's title. Runs on different tasks may have different scores."""
    return " / ".join(dict.fromkeys(_quantities(view)[kind].heading for view in views))


def _named(row: PivotRow, parameter: str) -> str:
    value = None if pd.isna(row.get(parameter)) else row[parameter]
    return str(value) if parameter == "label" else value_label(value)


def _cell(row: PivotRow | None, metric: Quantity) -> Cell:
    if row is None:
        return Cell("-")
    cell = interval_cell(row, metric)
    if not row["feasible"]:
        cell = replace(cell, text=f"{cell.text} {BREAKS_CONSTRAINT}", standing="ruled-out")
    return replace(cell, detail="") if metric.name in (SECONDS, THROUGHPUT) else cell


def _lacks_a_control(view: RunView, cells: pd.DataFrame) -> bool:
    column = _quantities(view)["difference"].name
    return column not in cells or bool(cells[column].isna().any())


def _caption(runs: Sequence[tuple[RunView, pd.DataFrame]]) -> str:
    """Caption the runs. Those on one model and device name them once."""
    tasks: dict[tuple[str, str], list[str]] = {}
    for view, cells in runs:
        on, examples = view.conditions, counted(cells["examples"], SPLITS[cells["split"].iloc[0]])
        examples += (
            ", modelled speeds" if view.is_modelled and cells["split"].iloc[0] == "search" else ""
        )
        tasks.setdefault((on.model_name, on.hardware), []).append(f"{on.task_name}, {examples}")
    return "; ".join(" · ".join([model, *own, device]) for (model, device), own in tasks.items())


def _note(runs: Sequence[tuple[RunView, pd.DataFrame]], compared: str, choices: list[str]) -> str:
    sentences = [f"Columns: {parameter_label(compared).lower()}."]
    if len(scores := [view.score for view, _ in runs if view.score]) == len(runs):
        sentences.append("Brackets are 95% intervals.")
        if choices[1:]:
            what = " / ".join(dict.fromkeys(map(difference_words, scores)))
            sentences.append(f"{what} is paired, against '{choices[0]}'.")
            if any(_lacks_a_control(view, cells) for view, cells in runs):
                sentences.append(f"A row without '{choices[0]}' has none.")
    names = [
        name for _, cells in runs for name in cells.loc[cells["role"] == Role.BASELINE, "label"]
    ]
    if names:
        sentences.append(f"Baseline: {'; '.join(dict.fromkeys(names))}.")
    stated = (constraint for view, _ in runs for constraint in view.constraints)
    sentences.append(constraint_note(stated, not all(own["feasible"].all() for _, own in runs)))
    return " ".join(filter(None, sentences))
