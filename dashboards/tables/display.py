"""Tables that people read, before any format is chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dashboards.labels import count_range, cut_off_note, parameter_label, value_label
from dashboards.view import TIMED_EXAMPLES, RunView
from search.terms import SECONDS, UNSEEN, Quantity, Role

RECOMMENDED, OFF_FRONTIER = "*", "\u2020"
BOUND_NOTE = "A bound is an oracle that knows its answer in advance: it has passes, but no speed."


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """An interval, or a setting's parameters."""
    order: float | str | None = None
    """What it sorts by."""
    bold: bool = False


@dataclass(frozen=True)
class Table:
    titles: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str
    note: str
    labels: int = 1
    """How many columns, from the left, name the row."""
    groups: Sequence[str] = ()
    """If given, a title above each column's own. Equal neighbours share one."""


def results_display(
    view: RunView, rows: pd.DataFrame, in_words: bool = False, shows_verdicts: bool = True
) -> Table:
    """Lay out `rows` of the results as a table.

    `in_words` names parameters for a paper, and not as a space does.
    """
    scores = [view.score] if view.score else []
    compared = [name for name in ["speedup", *(s.difference.name for s in scores)] if name in rows]
    bounded = dict.fromkeys([*view.objectives, *(score.name for score in scores)])
    unseen = [UNSEEN + score.name for score in scores if UNSEEN + score.name in rows]
    plain = [SECONDS, "forward_passes"]
    columns = [*dict.fromkeys([*bounded, *unseen, *plain]), *compared]
    has_verdicts = shows_verdicts and any(map(view.verdict_of, rows.to_dict("records")))
    lines, has_counts = [], view.results["examples"].nunique() > 1
    for row in rows.to_dict("records"):
        name = _marked_name(row)
        line = [Cell(name, describe_settings(view, row, in_words), name)]
        for column in columns:
            cell = interval_cell(row, view.quantity(column))
            has_interval = column in [*bounded, *unseen, *compared]
            line.append(cell if has_interval else replace(cell, detail=""))
        if has_counts:
            line.append(Cell(f"{row['examples']:,}", order=row["examples"]))
        if has_verdicts:
            line.append(Cell(verdict := view.verdict_of(row) or "-", order=verdict))
        lines.append(line)
    titles = ["Setting", *(view.quantity(column).heading for column in columns)]
    titles += [title for title, has in [("Examples", has_counts), ("Rule", has_verdicts)] if has]
    return Table(titles, lines, view.caption, _note(view, rows, bool(compared), has_verdicts))


def interval_cell(row: Mapping[Any, Any], quantity: Quantity) -> Cell:
    column = quantity.name
    if math.isnan(row.get(column, math.nan)):
        return Cell("-")
    value, low, high = (quantity.format(row[column + end]) for end in ("", "_low", "_high"))
    is_exact = low == high  # the baseline against itself, a peak, or too few examples to say
    span = "" if is_exact else f"[{low.rstrip('%')}, {high.rstrip('%')}]"
    return Cell(value + ("\u00d7" if column == "speedup" else ""), span, row[column])


def difference_words(score: Quantity) -> str:
    return score.difference.label + (" (in points)" if score.is_share else "")


def describe_settings(view: RunView, row: Mapping[Any, Any], in_words: bool = False) -> str:
    """Return the searched parameters, or the given ones for a baseline or a fixed entry."""
    section = "baselines" if row.get("role") in (Role.BASELINE, Role.BOUND) else "samplers"
    names = view.searched.get(row["label"]) if section == "samplers" else None
    unused = view.unused.get(row["label"] if section == "baselines" else row.get("trial", ""), ())
    values = {
        name: None if pd.isna(row[name]) else row[name]
        for name in names or getattr(view.space, section)[row["label"]]
        if name in row and name not in unused
    }
    if in_words:
        return ", ".join(
            f"{parameter_label(n).lower()} {value_label(v)}" for n, v in values.items()
        )
    return spelled_settings(values)


def spelled_settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={spelled_value(value)}" for name, value in values.items())


def spelled_value(value: Any) -> str:
    """Spell a value as a space file would."""
    if value is None:
        return "null"
    return value if isinstance(value, str) else value_label(value).lower()


def _marked_name(row: Mapping[Any, Any]) -> str:
    if row["role"] == Role.BOUND:
        return f"Bound: {row['label']}"
    if row["role"] == Role.BASELINE:
        name = str(row["label"])
    else:
        name = f"{row['label']} #{row['trial']}" + (
            "" if row["on_frontier"] else f" {OFF_FRONTIER}"
        )
    return f"{RECOMMENDED} {name}" if row["recommended"] else name


def _note(view: RunView, rows: pd.DataFrame, is_compared: bool, has_verdicts: bool) -> str:
    sentences = ["Brackets are 95% intervals."]
    timed = rows[rows["role"].ne(Role.BOUND)]
    if (counts := timed[TIMED_EXAMPLES]).lt(timed["examples"]).any():
        sentences.append(f"Speeds are from {count_range(counts)} examples, timed side by side.")
    if has_verdicts:
        sentences.append("Rule: whether a test at 95% shows that the setting meets `select`.")
    if is_compared:
        first = view.space.first_baseline
        what = f"Speed-up and {difference_words(view.score)} are" if view.score else "Speed-up is"
        sentences.append(f"{what} paired, against '{first}'.")
    if rows["role"].eq(Role.BOUND).any():
        sentences.append(BOUND_NOTE)
    if view.launch.searchable_in_test:
        sentences.append(view.seen_note)
    if view.launch.is_evaluation and (note := cut_off_note(rows)):  # A sweep's verdict has it.
        sentences.append(note)
    if rows["recommended"].any():
        sentences.append(f"{RECOMMENDED} {view.recommended_as}.")
    if (rows["role"].eq(Role.FINALIST) & ~rows["on_frontier"].astype(bool)).any():
        whose = "its entry's" if view.has_own_frontiers else "the"
        sentences.append(f"{OFF_FRONTIER} Not on {whose} frontier.")
    if view.has_own_frontiers:
        sentences.append(f"Each entry has its own frontier. {view.missing_frontiers}".strip())
    return " ".join(sentences)
