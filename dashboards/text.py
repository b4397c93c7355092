"""A run in the terminal."""

import shutil
import textwrap
from collections import Counter
from datetime import timedelta

import pandas as pd

from dashboards.tables import display_table
from dashboards.view import RunView

_FAILURES_SHOWN = 10
_RESUME = "Run the same launch command to resume."
_PHASES = {
    "interrupted": f"interrupted. {_RESUME}",
    "killed": f"stopped without warning. {_RESUME}",
    "failed": f"failed. {_RESUME}",
}


def frontier_text(view: RunView, everything: bool = False) -> str:
    results = view.results
    if results.empty:
        return "Nothing has been measured yet."
    shown = (
        results if everything else results[results["on_frontier"] | (results["role"] == "baseline")]
    )
    notes = "Brackets are 95% intervals. Comparisons are paired, against the first baseline."
    title = "Finalists" if everything else "Frontier"
    return "\n\n".join(
        [f"{title}: {view.caption}", _table(view, shown), _wrap(notes), _wrap(view.verdict)]
    )


def evaluation_text(view: RunView) -> str:
    return f"{view.caption}\n\n{_table(view, view.results.assign(recommended=False))}"


def status_text(view: RunView) -> str:
    states = Counter(view.trials["state"])
    words = {
        "COMPLETE": "complete",
        "PRUNED": "stopped early",
        "RUNNING": "unfinished",
        "FAIL": "failed",
    }
    counts = ", ".join(
        f"{states[state]:,} {word}" for state, word in words.items() if states[state]
    )
    worked = timedelta(seconds=round(view.worker_seconds))
    lines = [
        f"Run:      {view.name}: {_PHASES.get(view.phase, view.phase)}",
        f"Setup:    {view.caption}",
        f"Trials:   {counts or 'none yet'}",
        f"Decodes:  {view.decodes:,}, in {worked} of worker time",
        f"Failures: {len(view.failures) or 'none'}",
    ]
    subjects: dict[str, list[str]] = {}
    for subject, reason in view.failures.items():
        subjects.setdefault(reason, []).append(subject)
    for reason, names in list(subjects.items())[:_FAILURES_SHOWN]:
        others = f" and {len(names) - 3} more" if len(names) > 3 else ""
        lines.append(f"  {', '.join(names[:3])}{others}: {reason}")
    if len(subjects) > _FAILURES_SHOWN:
        lines.append("  `search export` lists the rest.")
    return "\n".join(lines)


def _table(view: RunView, rows: pd.DataFrame) -> str:
    """Parameters go under each row, which keeps the table narrow enough for a terminal."""
    table = display_table(view, rows)
    parameters = table.pop("Parameters")
    cells = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    heading, *body = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        for name, *numbers in cells
    )
    lines = [heading, "-" * len(heading)]
    for line, settings in zip(body, parameters, strict=True):
        lines += [
            line,
            textwrap.fill(settings, len(heading), initial_indent="    ", subsequent_indent="    "),
        ]
    return "\n".join(lines)


def _wrap(text: str) -> str:
    return textwrap.fill(text, min(shutil.get_terminal_size((100, 0)).columns, 120))
