"""Tables that people read, before any format is chosen."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal

import pandas as pd

from dashboards.answer import Topic
from dashboards.labels import count_range, cut_off_note, parameter_label, printable, value_label
from dashboards.view import TIMED_EXAMPLES, RunResults
from search.terms import SECONDS, UNSEEN, Quantity, Role

RECOMMENDED, UNPROVEN = "*", "?"
OFF_FRONTIER, BREAKS_CONSTRAINT, MISSES_RULE = "\u2020", "\u2021", "\u00a7"
REMARKS = {
    RECOMMENDED: "recommended",
    UNPROVEN: "unproven",
    BREAKS_CONSTRAINT: "breaks a constraint",
    MISSES_RULE: "misses the rule",
}
BOUND_NOTE = "A bound is an oracle that knows its answer in advance: it has passes, but no speed."


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """An interval or, in the cell that names a row, its setting's parameters."""
    order: float | str | None = None
    """What it sorts by."""
    bold: bool = False
    standing: Literal["", "recommended", "ruled-out"] = ""
    remark: str = ""
    """These two give the meaning of a name's marks, for a format with room and colours."""


@dataclass(frozen=True)
class Table:
    title: str
    """What it shows, in a few words."""
    titles: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str
    """What it was measured on."""
    note: str
    labels: int = 1
    """How many columns, from the left, name the row. The last of them may have its settings."""
    groups: Sequence[str] = ()
    """If given, a title above each column's own. Equal neighbours share one."""
    bold_means: str = ""

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each group's title, with its number of columns."""
        return [(title, len(list(own))) for title, own in groupby(self.groups)]

    def note_with(self, bold: str) -> str:
        """Return the note, after a sentence on the cells that a format marks as `bold` says."""
        has_bold = any(cell.bold for row in self.rows for cell in row)
        return f"{bold}: {self.bold_means} {self.note}" if has_bold else self.note

    @property
    def without_settings(self) -> list[list[Cell]]:
        """The rows, for a format that gives their `settings` a table of their own."""
        return [
            [*(replace(cell, detail="") for cell in row[: self.labels]), *row[self.labels :]]
            for row in self.rows
        ]

    @property
    def settings(self) -> "Table | None":
        """The table of the rows' settings. A name with the same ones throughout is listed once."""
        last = self.labels - 1
        described = [
            (*(cell.text for cell in row[:last]), str(row[last].order), row[last].detail)
            for row in self.rows
            if row[last].detail
        ]
        if not described:
            return None
        distinct = list(dict.fromkeys(row[last:] for row in described))
        rows = distinct if len(distinct) == len({name for name, _ in distinct}) else described
        titles = [*self.titles[: self.labels], "Parameters"][-len(rows[0]) :]
        cells = [list(map(Cell, row)) for row in rows]
        return Table(f"{self.title}: parameters", titles, cells, self.caption, "", len(titles))


def results_display(
    view: RunResults, rows: pd.DataFrame, in_words: bool = False, shows_verdicts: bool = True
) -> Table:
    """Lay out `rows` of the results as a table.

    `in_words` is for a paper: it states the rule, and does not spell parameters as a space does.
    """
    scores = [view.score] if view.score else []
    compared = [name for name in ["speedup", *(s.difference.name for s in scores)] if name in rows]
    unseen = [UNSEEN + score.name for score in scores if UNSEEN + score.name in rows]
    with_intervals = [*view.objectives, *(s.name for s in scores), *unseen]
    named = dict.fromkeys([*with_intervals, *constrained(view), SECONDS, "forward_passes"])
    columns = [name for name in [*named, *compared] if rows[name].notna().any()]
    has_verdicts = shows_verdicts and any(map(view.verdict_of, rows.to_dict("records")))
    lines, has_counts = [], view.results["examples"].nunique() > 1
    for row in rows.to_dict("records"):
        line = [_name_cell(row, describe_settings(view, row, in_words))]
        for column in columns:
            cell = interval_cell(row, view.quantity(column))
            has_interval = column in [*with_intervals, *compared]
            line.append(cell if has_interval else replace(cell, detail=""))
        if has_counts:
            line.append(Cell(f"{row['examples']:,}", order=row["examples"]))
        if has_verdicts:
            line.append(Cell(verdict := view.verdict_of(row) or "-", order=verdict))
        lines.append(line)
    titles = ["Setting", *(view.quantity(column).heading for column in columns)]
    titles += [title for title, has in [("Examples", has_counts), ("Rule", has_verdicts)] if has]
    note = _note(view, rows, bool(compared), has_verdicts, in_words)
    title = "Finalists and baselines" if len(rows) == len(view.results) else "The frontier"
    title = "Evaluation" if view.launch.is_evaluation else title
    return Table(title, titles, lines, view.caption, note)


def constrained(view: RunResults) -> list[str]:
    """Name the metrics that a constraint is on, but for comparisons with the baseline."""
    return [name for name in view.space.constraints if name in view.metrics]


def constraint_note(constraints: Iterable[str], is_broken: bool = False) -> str:
    """State the constraints. If a table marks a row that `is_broken`, also explain that mark."""
    stated = list(dict.fromkeys(constraints))
    if is_broken:
        which = "at least one of these constraints" if stated[1:] else "a constraint"
        return f"{BREAKS_CONSTRAINT} Breaks {which}: {'; '.join(stated)}."
    return f"Constraint{'s' if stated[1:] else ''}: {'; '.join(stated)}." if stated else ""


def rule_note(views: Iterable[RunResults]) -> str:
    """State the rules by which these runs recommend a setting."""
    rules = dict.fromkeys(view.phrase(Topic.RULE) for view in views)
    return " ".join(f"The rule picks {rule}." for rule in rules if rule)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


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


def describe_settings(view: RunResults, row: Mapping[Any, Any], in_words: bool = False) -> str:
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


def _name_cell(row: Mapping[Any, Any], settings: str) -> Cell:
    if row["role"] == Role.BOUND:
        return Cell(name := f"Bound: {row['label']}", settings, name)
    name = row["label"] if row["role"] == Role.BASELINE else f"{row['label']} #{row['trial']}"
    if not row["feasible"]:
        text, remark = f"{name} {BREAKS_CONSTRAINT}", REMARKS[BREAKS_CONSTRAINT]
        return Cell(text, settings, name, standing="ruled-out", remark=remark)
    is_beaten = row["role"] == Role.FINALIST and not row["on_frontier"]
    text = f"{name} {OFF_FRONTIER}" if is_beaten else name
    if row["recommended"]:
        text, remark = f"{RECOMMENDED} {text}", REMARKS[RECOMMENDED]
        return Cell(text, settings, name, standing="recommended", remark=remark)
    return Cell(text, settings, name)


def _note(
    view: RunResults, rows: pd.DataFrame, is_compared: bool, has_verdicts: bool, states_rule: bool
) -> str:
    sentences = ["Brackets are 95% intervals."]
    timed = rows[rows["role"].ne(Role.BOUND)]
    if (counts := timed[TIMED_EXAMPLES]).lt(timed["examples"]).any():
        sentences.append(f"Speeds are from {count_range(counts)} examples, timed side by side.")
    if has_verdicts:
        sentences.append(
            "Rule: whether a test at 95%, which is stricter than an interval, shows that the "
            "setting meets the rule."
        )
    if states_rule:
        sentences.append(rule_note([view]))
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
    is_feasible = timed["feasible"].astype(bool)
    sentences.append(constraint_note(view.constraints, not is_feasible.all()))
    if (is_feasible & timed["role"].eq(Role.FINALIST) & ~timed["on_frontier"].astype(bool)).any():
        whose = "its entry's" if view.has_own_frontiers else "the"
        sentences.append(f"{OFF_FRONTIER} Not on {whose} frontier.")
    if view.has_own_frontiers:
        sentences.append(f"Each entry has its own frontier. {view.missing_frontiers}".strip())
    return " ".join(filter(None, sentences))
