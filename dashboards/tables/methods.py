"""A paper's main table: a row for each method, and a group of columns for each task."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dashboards.labels import count_range, counted, parameter_label
from dashboards.render.chart import CannotShow
from dashboards.tables.display import (
    BOUND_NOTE,
    BREAKS_CONSTRAINT,
    MISSES_RULE,
    RECOMMENDED,
    REMARKS,
    UNPROVEN,
    Cell,
    Table,
    constraint_note,
    interval_cell,
    rule_note,
)
from dashboards.view import SPLITS, RunView
from search.terms import INTERNAL, Quantity, Role, Verdict

MODEL, TASK, LENGTH = "model", "task", "gen_length"
BEST_IN = INTERNAL + "best_in"
"""The column that names the quantities in which a method is its cell's best, or ties with it."""
NO_COLUMNS = "none"
_MOST_COLUMNS = 8
_PAIRED = ("speedup", "_difference")
_PLAIN = ("forward_passes", "tokens_per_second", "seconds_per_example")
MethodRow = Mapping[Any, Any]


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
        rows = self.rows.drop(columns=["place", BEST_IN])
        return rows.astype({LENGTH: int}) if rows[LENGTH].str.isdigit().all() else rows


def methods_display(methods: Methods, across: str | None = None) -> Table:
    """Lay out the table. The key `across` goes over the columns, and the others down the rows.

    By default that is the task, if the page has room.
    """
    rows = methods.rows
    varied = [key for key in methods.keys if rows[key].nunique() > 1]
    across = _across(methods, across)
    down = [key for key in varied if key != across]
    prefix = "" if across in (MODEL, TASK) else f"{_title(across or '')} "
    rows = rows.assign(group=prefix + rows[across] if across else "")
    groups = list(dict.fromkeys(rows["group"]))
    columns = [(g, q) for g in groups for q in _quantities(methods, rows[rows["group"] == g])]
    lines, has_gaps = [], False
    for _, block in rows.groupby(down or (lambda _: 0), sort=False):
        listed = _listed(methods, block)
        has_gaps |= len(block) < len(listed) * len(groups)
        found = {(row["label"], row["role"], row["group"]): row for row in block.to_dict("records")}
        for label, role in listed:
            own = {g: found[label, role, g] for g in groups if (label, role, g) in found}
            name = f"Bound: {label}" if role == Role.BOUND else label
            named = Cell(name, _settings(own), name)
            numbers = [_number(methods, own.get(group), quantity) for group, quantity in columns]
            if across:  # Each group has its own verdicts.
                for group, row in own.items():
                    first = [column[0] for column in columns].index(group)
                    numbers[first] = _marked(numbers[first], row)
            elif own:
                named = _marked(named, own[""])
            keys = [Cell(value := block[key].iloc[0], order=value) for key in down]
            lines.append([*keys, named, *numbers])
    titles = [_title(key) for key in down]
    return Table(
        title="Each method's chosen setting",
        titles=[*titles, "Method", *(quantity.heading for _, quantity in columns)],
        groups=[*[""] * (len(down) + 1), *(group for group, _ in columns)] if across else (),
        rows=lines,
        caption=methods_caption(methods),
        note=" ".join(filter(None, [*_note(methods, has_gaps), *methods.notes])),
        labels=len(down) + 1,
        bold_means="the best of the methods that meet the rule, and any that it is not shown to "
        "lead (paired, at 95% over all pairs).",
    )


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


def _settings(by_group: Mapping[str, MethodRow]) -> str:
    """Spell a method's settings, with the group of columns that each is in if they differ."""
    spelled = {}
    for group, row in by_group.items():
        sampler = "" if row["sampler"] == row["label"] else f"sampler={row['sampler']}"
        spelled[group] = ", ".join(filter(None, [sampler, row["settings"]]))
    if len(set(spelled.values())) < 2:
        return next(iter(spelled.values()), "")
    return "; ".join(f"{group}: {settings}" for group, settings in spelled.items())


def _number(methods: Methods, row: MethodRow | None, quantity: Quantity) -> Cell:
    if row is None or _kind(quantity) not in map(_kind, methods.shown[row["place"]]):
        return Cell("-")
    cell = interval_cell(row, quantity)
    detail = "" if quantity.name in _PLAIN else cell.detail
    return replace(cell, detail=detail, bold=quantity.name in row[BEST_IN])


def _mark(row: MethodRow) -> str:
    """Return the sign of what keeps a setting from being proven, if anything does."""
    if not row["feasible"]:
        return BREAKS_CONSTRAINT
    if not row["meets_rule"]:
        return MISSES_RULE
    return UNPROVEN if row["verdict"] == Verdict.UNPROVEN else ""


def _marked(cell: Cell, row: MethodRow) -> Cell:
    before, after = RECOMMENDED if row["recommended"] else "", _mark(row)
    return replace(
        cell,
        text=f"{before} {cell.text} {after}".strip(),
        standing="recommended" if before else "" if row["meets_rule"] else "ruled-out",
        remark=", ".join(REMARKS[mark] for mark in (before, after) if mark),
    )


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


def _outside_here(methods: Methods) -> list[str]:
    """Name the methods that met the constraints, but whose figures in this table do not."""
    labels = [
        f"'{row['label']}'"
        for row in methods.rows.to_dict("records")
        for name, bounds in methods.views[row["place"]].space.constraints.items()
        for sign, limit in ((1, bounds.min), (-1, bounds.max))
        if row["feasible"] and row["role"] != Role.BOUND and limit is not None
        if sign * (limit - row.get(name, math.nan)) > 1e-9
    ]
    return list(dict.fromkeys(labels))


def _note(methods: Methods, has_gaps: bool) -> Iterator[str]:
    rows = methods.rows
    marks, has_seeds = set(map(_mark, rows.to_dict("records"))), rows["seeds"].max() > 1
    if rows["recommended"].any():
        yield f"{RECOMMENDED} Recommended{' under every seed' if has_seeds else ''}."
    if UNPROVEN in marks:
        yield f"{UNPROVEN} Unproven: it seems to meet the rule, but no test has shown it."
    if MISSES_RULE in marks:
        seed = " under some seed" if has_seeds else ""
        yield f"{MISSES_RULE} Its estimate misses the rule{seed}."
    stated = (constraint for view in methods.views for constraint in view.constraints)
    yield constraint_note(stated, BREAKS_CONSTRAINT in marks)
    if outside := _outside_here(methods):
        yield f"Within them where tested, but not on these examples: {', '.join(outside)}."
    yield rule_note(methods.views)
    yield "Brackets are 95% intervals."
    if compared := dict.fromkeys(
        q.label for own in methods.shown for q in own if q.name.endswith(_PAIRED)
    ):
        firsts = dict.fromkeys(name for v in methods.views for name in [*v.space.baselines][:1])
        names = " or ".join(f"'{name}'" for name in firsts)
        where = " in the same cell" if methods.views[1:] else ""
        yield f"{' and '.join(compared)}: paired, against {names}{where}."
    if has_seeds:
        yield f"Each example is averaged over {count_range(rows['seeds'])} seeds."
    if rows["role"].eq(Role.BOUND).any():
        yield BOUND_NOTE
    if has_gaps:
        yield "A method with dashes failed, broke the constraints, or has no setting chosen there."
    if len({view.conditions.hardware for view in methods.views}) > 1:
        yield "The cells were timed under different conditions."
