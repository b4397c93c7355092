"""Two entries side by side, at a matched score and a matched speed, or two runs' scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dashboards.labels import counted
from dashboards.tables.display import Cell, Table
from dashboards.view import SPLITS, RunView
from search.terms import Quantity


@dataclass(frozen=True)
class EntryComparison:
    view: RunView
    rows: pd.DataFrame
    """One for each `metric`, `matched_on` and `kind`: a mean, a level or the nearest settings."""
    settings: Mapping[str, int]
    """How many each of the two entries has, by label."""
    caveats: Sequence[str]
    quantities: Mapping[str, Quantity]

    def for_programs(self) -> pd.DataFrame:
        """Return the rows with their conditions.

        An end of an interval that has no bound is empty.
        """
        rows = self.rows.replace([math.inf, -math.inf], math.nan)
        return self.view.labelled(rows.assign(note=" ".join(self.caveats) or None))


@dataclass(frozen=True)
class RunComparison:
    views: tuple[RunView, RunView]
    rows: pd.DataFrame
    """One for each pair of settings: its examples, both scores and their difference."""
    score: Quantity
    caveats: Sequence[str]

    def for_programs(self) -> pd.DataFrame:
        labels = {
            f"{side}_{name}": value
            for side, view in zip("ab", self.views, strict=True)
            for name, value in view.conditions.labels.items()
        }
        return self.rows.assign(**labels, note=" ".join(self.caveats))


def run_comparison_display(comparison: RunComparison) -> Table:
    rows, score = comparison.rows.to_dict("records"), comparison.score
    first, second = rows[0]["a"], rows[0]["b"]
    lines = [
        [
            Cell(" against ".join(dict.fromkeys([row["a_setting"], row["b_setting"]]))),
            Cell(f"{row['examples']:,}"),
            *(Cell(score.format(row[side])) for side in ("a_value", "b_value")),
            gap_cell(row | {"form": "difference"}, score),
            Cell(row["finding"]),
        ]
        for row in rows
    ]
    examples = counted(comparison.rows["examples"], "shared example")
    captions = (
        f"{name}: {view.conditions.caption(examples)}"
        for name, view in zip((first, second), comparison.views, strict=True)
    )
    gap = f"The gap is the {score.noun} of {first} minus that of {second}"
    return Table(
        f"{first} against {second}",
        ["Setting", "Examples", first, second, "Gap", "Finding"],
        lines,
        "; ".join(captions),
        " ".join([f"{gap}, with a paired 95% interval.", *comparison.caveats]),
        labels=1,
    )


def comparison_display(comparison: EntryComparison) -> Table:
    view, table, (first, second) = comparison.view, comparison.rows, comparison.settings
    lines, unmatched = [], []
    for row in table.to_dict("records"):
        read, matched = (comparison.quantities[row[key]] for key in ("metric", "matched_on"))
        is_missing = math.isnan(row["value"])
        unmatched += [row["finding"]] if is_missing else []
        lines.append(
            [
                Cell(read.heading),
                Cell(_place(row, matched)),
                *(Cell(read.format(row[side])) for side in ("a_value", "b_value")),
                gap_cell(row, read),
                Cell("no overlap" if is_missing else row["finding"]),
            ]
        )
    counts = [f"'{n}' has {counted([k], 'setting')}" for n, k in comparison.settings.items()]
    sentences = [
        f"The gap is '{first}' over '{second}' (\u00d7), or minus it, with a paired 95% interval.",
        f"{' and '.join(counts)}; a curve is a staircase through them, averaged over a range.",
        *dict.fromkeys(unmatched),
        *(["The nearest settings are not matched."] if table["kind"].eq("nearest").any() else []),
        *comparison.caveats,
    ]
    examples = counted(table["examples"], SPLITS[table["split"].iloc[0]])
    return Table(
        f"{first} against {second}",
        ["Quantity", "Matched on", first, second, "Gap", "Finding"],
        lines,
        view.conditions.caption(examples + view.caveats(table["split"].iloc[0])),
        " ".join(sentences),
        labels=2,
    )


def _place(row: Mapping[Any, Any], matched: Quantity) -> str:
    name, ends = matched.heading.lower(), [matched.format(row[end]) for end in ("from", "to")]
    if row["kind"] == "nearest":
        return f"nearest: {ends[0]} and {ends[1]}"
    return name if math.isnan(row["from"]) else f"{name} {' to '.join(dict.fromkeys(ends))}"


def gap_cell(row: Mapping[Any, Any], read: Quantity) -> Cell:
    def shown(value: float) -> str:
        if math.isinf(value):
            return "unbounded"
        if row["form"] == "ratio":
            return f"{value:.2f}"
        return f"{value * read.scale:+.1f}" if read.scale == 100 else f"{value * read.scale:+.3g}"

    if math.isnan(row["value"]):
        return Cell("-")
    span = "" if math.isnan(row["low"]) else f"[{shown(row['low'])}, {shown(row['high'])}]"
    return Cell(shown(row["value"]) + ("\u00d7" if row["form"] == "ratio" else ""), span)
