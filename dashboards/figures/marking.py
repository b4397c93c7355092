"""What every figure says alike of a setting: its hover, a broken constraint, and the pick."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from dashboards.answer import Topic
from dashboards.labels import counted, row_name
from dashboards.render.chart import Style
from dashboards.tables.display import describe_settings
from dashboards.view import SPLITS, VERDICT, RunView
from search.terms import Role, Verdict

BROKEN = "Breaks a constraint"
CROSS = Style("#b2182b", "x-thin", 4, "hollow")
"""Is drawn over the marker of a setting that breaks a constraint."""
_VERDICTS = {
    Verdict.HOLDS: "proven to meet the rule",
    Verdict.UNPROVEN: "not proven to meet the rule",
    Verdict.FAILS: "fails the rule",
}


def pick_name(view: RunView) -> str:
    """Name the recommended setting for a legend, with how far it can be trusted."""
    if _is_proven(view):
        return "Recommended, proven"
    if view.is_unconfirmed and not view.is_unproven:
        return "Recommended but unconfirmed"
    return view.recommended_as


def is_pick_in_doubt(view: RunView) -> bool:
    return not _is_proven(view) and (view.is_unproven or view.is_unconfirmed)


def _is_proven(view: RunView) -> bool:
    """Say whether a test proved the pick. The rule's own reference holds with none."""
    return any(statement.topic is Topic.PROVEN for statement in view.answer)


def pick_in_words(view: RunView, row: Mapping[Any, Any]) -> str:
    verdict = view.verdict_of(row)
    if verdict is None or (verdict is Verdict.HOLDS and not _is_proven(view)):
        return row_name(row)
    return f"{row_name(row)}, {_VERDICTS[verdict]}"


def setting_hover(
    view: RunView, row: Mapping[Any, Any], metrics: Iterable[str], split: str, kind: str = ""
) -> str:
    """Describe a row of the trials or the results, whose numbers are from `split`."""
    name = row["label"] if pd.isna(row["trial"]) else f"Trial {row['trial']} ({row['label']})"
    examples = counted([row["examples"]], SPLITS[split])
    lines = [name, f"{kind}, {examples}" if kind else examples]
    if row.get("recommended"):
        lines.append(pick_name(view))
    elif pd.notna(row.get(VERDICT)):
        lines.append(_VERDICTS[Verdict(row[VERDICT])].capitalize())
    if not row["feasible"] and row.get("role") != Role.BOUND:
        lines.append(BROKEN)
    for metric in (view.metrics[name] for name in dict.fromkeys(metrics)):
        is_modelled = split == "search" and view.has_modelled_values(metric.name)
        remark = " (modelled)" if is_modelled else ""
        lines.append(f"{metric.label}: {metric.with_unit(row[metric.name])}{remark}")
    return "\n".join([*lines, *split_settings(describe_settings(view, row))])


def split_settings(settings: str) -> list[str]:
    """Split `a=1, b=[2, 3]` into its parameters."""
    return re.split(r", (?=[^\s,=]+=)", settings)
