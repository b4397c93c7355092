"""The results as a table that people read."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dashboards.labels import format_value, metric_label, value_label
from dashboards.view import RunView

_SHORT = {
    "tokens_per_second": "Tokens/s",
    "seconds_per_example": "s/example",
    "forward_passes": "Passes",
}


def display_table(view: RunView, rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` of the results as text: intervals for the objectives, and the baseline comparison."""
    plain = ["accuracy", "tokens_per_second", "seconds_per_example", "forward_passes"]
    compared = {"speedup": "Speed-up", "accuracy_difference": "Accuracy vs baseline"}
    lines = []
    for row in rows.to_dict("records"):
        line = {"Setting": _name(row), "Parameters": describe_settings(view, row)}
        for metric in dict.fromkeys([*view.objectives, *plain]):
            line[_SHORT.get(metric, metric_label(metric))] = (
                _with_interval(row, metric)
                if metric in view.objectives
                else format_value(metric, row[metric])
            )
        line |= {
            title: _with_interval(row, name) for name, title in compared.items() if name in row
        }
        lines.append(line)
    return pd.DataFrame(lines)


def describe_settings(view: RunView, row: Mapping[Any, Any]) -> str:
    """The parameters that were searched; for a baseline or a fixed entry, those that were given."""
    section = "baselines" if row.get("role") == "baseline" else "samplers"
    names = view.searched.get(row["label"]) if section == "samplers" else None
    names = names or view.space[section][row["label"]]
    return ", ".join(f"{name}={_spelled(row[name])}" for name in names)


def _spelled(value: Any) -> str:
    """As a space file would have it."""
    if pd.isna(value):
        return "null"
    return value if isinstance(value, str) else value_label(value).lower()


def _name(row: Mapping[Any, Any]) -> str:
    name = row["label"] if row["role"] == "baseline" else f"{row['label']} #{row['trial']}"
    return f"* {name}" if row["recommended"] else str(name)


def _with_interval(row: Mapping[Any, Any], column: str) -> str:
    value, low, high = (format_value(column, row[column + end]) for end in ("", "_low", "_high"))
    return f"{value}{'x' if column == 'speedup' else ''} [{low.rstrip('%')}, {high.rstrip('%')}]"
