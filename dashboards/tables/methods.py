"""A paper's main table: a row for each method, and a group of columns for each task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dashboards.labels import count_range, counted, parameter_label
from dashboards.render.chart import CannotShow
from dashboards.tables.display import BOUND_NOTE, OFF_FRONTIER, Cell, Table, interval_cell
from dashboards.view import SPLITS, RunView
from search.terms import Quantity, Role, Verdict

MODEL, TASK, LENGTH = "model", "task", "gen_length"
NO_COLUMNS = "none"
_UNPROVEN, _IS_UNPROVEN_PICK = "?", "is_unproven_pick"
_MOST_COLUMNS = 8
_PAIRED = ("speedup", "_difference")
_PLAIN = ("forward_passes", "tokens_per_second", "seconds_per_example")


@dataclass(frozen=True)
class Methods:
    rows: pd.DataFrame
    """One for each method in each `place`."""
    keys: Sequence[str]
    """The columns that tell the places apart."""
    shown: Sequence[Sequence[Quantity]]
    """For each place. One name may stand for different scores in two tasks."""
    views: Sequence[RunView]
    """A run of each place."""
    cells: Sequence[Mapping[str, str]]
    """Each place's values of its matrix's keys, but for the seed."""
    notes: Sequence[str]

    def for_programs(self) -> pd.DataFrame:
        rows = self.rows.drop(columns="place")
        return rows.astype({LENGTH: int}) if rows[LENGTH].str.isdigit().all() else rows


def methods_display(methods: Methods, across: str | None = None) -> Table:
    """Lay out the table. The key `across` goes over the columns, and the others down the rows.

    By default that is the task, if the page has room.
    """
    rows = methods.rows.assign(**{_IS_UNPROVEN_PICK: _unproven_picks(methods)})
    varied = [key for key in methods.keys if rows[key].nunique() > 1]
    across = _across(methods, across)
    down = [key for key in varied if key != across]
    groups = list(dict.fromkeys(rows[across])) if across else [""]
    rows = rows.assign(group=rows[across] if across else "")
    columns = [(g, q) for g in groups for q in _quantities(methods, rows[rows["group"] == g])]
    lines, has_gaps = [], False
    for _, block in rows.groupby(down or (lambda _: 0), sort=False):
        listed, cells = _listed(methods, block), []
        for group, quantity in columns:
            found = {
                (row["label"], row["role"]): row
                for row in block[block["group"] == group].to_dict("records")
                if _kind(quantity) in map(_kind, methods.shown[row["place"]])
            }
            cells.append(_column([found.get(method) for method in listed], quantity))
        has_gaps |= len(block) < len(listed) * len(groups)
        for (label, role), *numbers in zip(listed, *cells, strict=True):
            name = f"Bound: {label}" if role == Role.BOUND else label
            lines.append([*(Cell(block[key].iloc[0]) for key in down), Cell(name), *numbers])
    titles = [_title(key) for key in down]
    headings = [g if across in (MODEL, TASK) else f"{_title(across or '')} {g}" for g, _ in columns]
    return Table(
        titles=[*titles, "Method", *(quantity.heading for _, quantity in columns)],
        groups=[*[""] * (len(down) + 1), *headings] if across else (),
        rows=lines,
        caption=methods_caption(methods),
        note=" ".join([*_note(methods, has_gaps), *methods.notes]),
        labels=len(down) + 1,
    )


def _unproven_picks(methods: Methods) -> list[bool]:
    """Mark the rows whose setting a search picked without showing that it meets the rule."""
    return [
        row["verdict"] == Verdict.UNPROVEN
        and row["meets_rule"]
        and bool(methods.views[row["place"]].searched.get(row["label"]))
        for row in methods.rows.to_dict("records")
    ]


def _title(key: str) -> str:
    return parameter_label(key.split(".")[-1])


def _kind(quantity: Quantity) -> tuple[str, str, bool]:
    return quantity.name, quantity.label, quantity.maximise


def _quantities(methods: Methods, rows: pd.DataFrame) -> list[Quantity]:
    """Return the columns that these rows fill.

    A score is in percent only if it is a share in all.
    """
    found: dict[tuple[str, str, bool], Quantity] = {}
    for place, own in rows.groupby("place"):
        for quantity in methods.shown[int(str(place))]:
            is_new = _kind(quantity) not in found or quantity.scale == 1
            if is_new and own[quantity.name].notna().any():
                found[_kind(quantity)] = quantity
    names = [quantity.name for own in methods.shown for quantity in own]
    scores_first = len({tuple(q.name for q in own) for own in methods.shown}) > 1
    return sorted(
        found.values(), key=lambda q: (scores_first and not q.is_score, names.index(q.name))
    )


def _across(methods: Methods, asked: str | None) -> str | None:
    if asked is None:
        widths = [len(_quantities(methods, rows)) for _, rows in methods.rows.groupby(TASK)]
        return TASK if widths[1:] and sum(widths) <= _MOST_COLUMNS else None
    asked = LENGTH if asked == f"task.{LENGTH}" else asked
    if asked not in (*methods.keys, NO_COLUMNS):
        names = ", ".join([*methods.keys, NO_COLUMNS])
        raise CannotShow(f"With methods as rows, the columns are one of {names}, not '{asked}'.")
    return None if asked == NO_COLUMNS else asked


def _listed(methods: Methods, block: pd.DataFrame) -> list[tuple[str, str]]:
    """List a block's methods, with every entry that any run has, so that none is left out."""
    entries = [(label, "entry") for view in methods.views for label in view.space.samplers]
    fixed = [
        (label, str(Role.BOUND if entry["sampler"] == "oracle" else Role.BASELINE))
        for place in dict.fromkeys(block["place"])
        for label, entry in methods.views[place].space.baselines.items()
    ]
    order = [str(Role.BASELINE), "entry", str(Role.BOUND)]
    return sorted(dict.fromkeys([*fixed, *entries]), key=lambda method: order.index(method[1]))


def _column(rows: Sequence[Mapping[Any, Any] | None], quantity: Quantity) -> list[Cell]:
    """Return a block's cells in one column.

    The best is bold, as is any that is printed the same.
    """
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
            text=cell.text if cell.order is None else cell.text + _mark(row, quantity),
            detail="" if quantity.name in _PLAIN else cell.detail,
            bold=cell.text == best and row["role"] != Role.BOUND,
        )
        if row
        else cell
        for cell, row in zip(cells, rows, strict=True)
    ]


def _mark(row: Mapping[Any, Any], quantity: Quantity) -> str:
    if not row["meets_rule"]:
        return f" {OFF_FRONTIER}"
    return f" {_UNPROVEN}" if quantity.is_score and row[_IS_UNPROVEN_PICK] else ""


def methods_caption(methods: Methods) -> str:
    rows = methods.rows
    tasks = [
        f"{task}, {counted(own['examples'], str(noun))}"
        + (", unconfirmed" if noun == SPLITS["search"] else "")
        + (", modelled speeds" if timing == "modelled" else "")
        for (task, noun, timing), own in rows.groupby(
            [TASK, rows["split"].map(SPLITS), "timing"], sort=False
        )
    ]
    models = dict.fromkeys(view.conditions.model_name for view in methods.views)
    batches: dict[str, dict[str, None]] = {}
    for view in methods.views:
        batches.setdefault(view.conditions.machine, {})[view.conditions.batch] = None
    devices = [
        f"{machine}, batch {', '.join(most)}{' or ' if most else ''}{last}"
        for machine, (*most, last) in batches.items()
    ]
    length = [f"length {rows[LENGTH].iloc[0]}"] if rows[LENGTH].nunique() == 1 else []
    return " \u00b7 ".join(["; ".join(models), *tasks, *length, "; ".join(devices)])


def _note(methods: Methods, has_gaps: bool) -> Iterator[str]:
    rows = methods.rows
    yield "Brackets are 95% intervals. The best estimate among a cell's methods is marked."
    if compared := dict.fromkeys(
        q.label for own in methods.shown for q in own if q.name.endswith(_PAIRED)
    ):
        firsts = dict.fromkeys(name for v in methods.views for name in [*v.space.baselines][:1])
        names = " or ".join(f"'{name}'" for name in firsts)
        yield f"{' and '.join(compared)}: paired, against {names} in the same cell."
    if rows["seeds"].max() > 1:
        yield f"Each example is averaged over {count_range(rows['seeds'])} seeds."
    if rows["role"].eq(Role.BOUND).any():
        yield BOUND_NOTE
    if not rows["meets_rule"].all():
        yield f"{OFF_FRONTIER} The entry's nearest: none of its finalists meets the rule."
    if any(_unproven_picks(methods)):
        yield f"{_UNPROVEN} Unproven: the setting seems to meet the rule, but no test has shown it."
    if has_gaps:
        yield "An empty row of a cell failed there, or has no chosen setting that runs there."
    if len({view.conditions.hardware for view in methods.views}) > 1:
        yield "The cells were timed under different conditions."
