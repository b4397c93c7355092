"""A paper's main table: a row for each method, and a group of columns for each task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dashboards.labels import count_range, counted, parameter_label
from dashboards.render.chart import CannotShow
from dashboards.tables.display import BOUND_NOTE, OFF_FRONTIER, Cell, Table, interval_cell
from dashboards.terms import COMPARISONS, Quantity, Role
from dashboards.view import SPLITS, RunView

MODEL, TASK, LENGTH = "model", "task", "gen_length"
NO_COLUMNS = "none"
_MOST_COLUMNS = 8
_PLAIN = ("forward_passes", "tokens_per_second", "seconds_per_example")


@dataclass(frozen=True)
class Methods:
    rows: pd.DataFrame
    """One for each method in each `place`."""
    keys: Sequence[str]
    """The columns that tell the places apart."""
    shown: Mapping[str, Quantity]
    views: Sequence[RunView]
    """A run of each place."""
    notes: Sequence[str]

    def for_programs(self) -> pd.DataFrame:
        return self.rows.drop(columns="place")


def methods_display(methods: Methods, across: str | None = None) -> Table:
    """Lay out the table. The key `across` goes over the columns, and the others down the rows.

    By default that is the task, if the page has room.
    """
    rows = methods.rows
    varied = [key for key in methods.keys if rows[key].nunique() > 1]
    across = _across(methods, across)
    down = [key for key in varied if key != across]
    groups = list(dict.fromkeys(rows[across])) if across else [""]
    rows = rows.assign(group=rows[across] if across else "")
    columns = [
        (group, quantity)
        for group in groups
        for name, quantity in methods.shown.items()
        if rows.loc[rows["group"] == group, name].notna().any()
    ]
    lines, has_gaps = [], False
    for _, block in rows.groupby(down or (lambda _: 0), sort=False):
        found = {(r["label"], r["role"], r["group"]): r for r in block.to_dict("records")}
        listed = _listed(methods, block)
        cells = [
            _column([found.get((*method, group)) for method in listed], quantity)
            for group, quantity in columns
        ]
        has_gaps |= len(found) < len(listed) * len(groups)
        for (label, role), *numbers in zip(listed, *cells, strict=True):
            name = f"Bound: {label}" if role == Role.BOUND else label
            lines.append([*(Cell(block[key].iloc[0]) for key in down), Cell(name), *numbers])
    titles = [parameter_label(key.split(".")[-1]) for key in down]
    headings = [g if across in (MODEL, TASK) else f"{across} {g}" for g, _ in columns]
    return Table(
        titles=[*titles, "Method", *(quantity.heading for _, quantity in columns)],
        groups=[*[""] * (len(down) + 1), *headings] if across else (),
        rows=lines,
        caption=_caption(methods),
        note=" ".join([*_note(methods, has_gaps), *methods.notes]),
        labels=len(down) + 1,
    )


def _across(methods: Methods, asked: str | None) -> str | None:
    if asked is None:
        tasks = methods.rows[TASK].nunique()
        return TASK if tasks > 1 and tasks * len(methods.shown) <= _MOST_COLUMNS else None
    asked = LENGTH if asked == f"task.{LENGTH}" else asked
    if asked not in (*methods.keys, NO_COLUMNS):
        names = ", ".join([*methods.keys, NO_COLUMNS])
        raise CannotShow(f"With methods as rows, the columns are one of {names}, not '{asked}'.")
    return None if asked == NO_COLUMNS else asked


def _listed(methods: Methods, block: pd.DataFrame) -> list[tuple[str, str]]:
    """A block's methods, with every entry that any place has, so that none is passed over."""
    entries = [(label, "entry") for view in methods.views for label in view.space["samplers"]]
    fixed = [
        (label, str(Role.BOUND if entry["sampler"] == "oracle" else Role.BASELINE))
        for place in dict.fromkeys(block["place"])
        for label, entry in methods.views[place].space["baselines"].items()
    ]
    order = [str(Role.BASELINE), "entry", str(Role.BOUND)]
    return sorted(dict.fromkeys([*fixed, *entries]), key=lambda method: order.index(method[1]))


def _column(rows: Sequence[Mapping[Any, Any] | None], quantity: Quantity) -> list[Cell]:
    """A block's cells in one column. The best is bold, as is any that is printed the same."""
    cells = [interval_cell(row or {}, quantity) for row in rows]
    rivals = [
        (float(cell.order), cell.text)
        for cell, row in zip(cells, rows, strict=True)
        if row and row["role"] != Role.BOUND and cell.order is not None
    ]
    best = (max if quantity.maximise else min)(rivals)[1] if rivals[1:] else None
    return [
        replace(
            cell,
            text=cell.text
            + f" {OFF_FRONTIER}" * (cell.order is not None and not row["meets_rule"]),
            detail="" if quantity.name in _PLAIN else cell.detail,
            bold=cell.text == best and row["role"] != Role.BOUND,
        )
        if row
        else cell
        for cell, row in zip(cells, rows, strict=True)
    ]


def _caption(methods: Methods) -> str:
    rows = methods.rows
    tasks = [
        f"{task}, {counted(own['examples'], SPLITS[str(split)])}"
        + ", unconfirmed" * (split == "search")
        for (task, split), own in rows.groupby([TASK, "split"], sort=False)
    ]
    models = dict.fromkeys(view.conditions.model_name for view in methods.views)
    devices = dict.fromkeys(view.conditions.hardware for view in methods.views)
    length = [f"length {rows[LENGTH].iloc[0]}"] * (rows[LENGTH].nunique() == 1)
    return " \u00b7 ".join(["; ".join(models), *tasks, *length, "; ".join(devices)])


def _note(methods: Methods, has_gaps: bool) -> Iterator[str]:
    rows = methods.rows
    yield "Brackets are 95% intervals. The best estimate among a cell's methods is marked."
    if compared := [q.label for name, q in methods.shown.items() if name in COMPARISONS]:
        firsts = dict.fromkeys(name for v in methods.views for name in [*v.space["baselines"]][:1])
        names = " or ".join(f"'{name}'" for name in firsts)
        yield f"{' and '.join(compared)}: paired, against {names} in the same cell."
    if rows["seeds"].max() > 1:
        yield f"Each example is averaged over {count_range(rows['seeds'])} seeds."
    if rows["role"].eq(Role.BOUND).any():
        yield BOUND_NOTE
    if not rows["meets_rule"].all():
        yield f"{OFF_FRONTIER} The entry's best score: none of its finalists meets the rule."
    if has_gaps:
        yield "An empty row of a cell failed there, or has no chosen setting that runs there."
    if len({view.conditions.hardware for view in methods.views}) > 1:
        yield "The cells were timed under different conditions."
