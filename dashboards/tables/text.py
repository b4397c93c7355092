"""A run in the terminal."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import groupby

from dashboards.labels import STATES
from dashboards.tables.display import Table, results_display
from dashboards.view import RunView
from search.terms import Phase

_FAILURES_SHOWN = 10
_RESUME = "Run the same launch command to resume."
_PHASES = {
    Phase.INTERRUPTED: f"interrupted. {_RESUME}",
    Phase.KILLED: f"stopped without warning. {_RESUME}",
    Phase.FAILED: f"failed. {_RESUME}",
}


def frontier_text(view: RunView, everything: bool = False) -> str:
    if view.results.empty:
        return _wrap(view.verdict)
    table = results_display(view, view.results if everything else view.frontier_and_baselines)
    title = "Finalists" if everything else "Frontiers" if view.has_own_frontiers else "Frontier"
    parts = [
        f"{title}: {text_table(table)}",
        "\n".join(map(_wrap, view.ranking)),
        _wrap(view.verdict),
    ]
    if view.command:  # It is not wrapped, so that it can be pasted.
        parts.append(f"To continue:\n  {view.command}")
    if view.is_modelled:
        parts.append(_wrap(f"Time was {view.timing}."))
    return "\n\n".join(filter(None, parts))


def evaluation_text(view: RunView) -> str:
    rows = view.results.assign(recommended=False, on_frontier=True)
    return text_table(results_display(view, rows, shows_verdicts=view.space.select.is_written))


def status_facts(view: RunView) -> dict[str, str]:
    states = Counter(view.trials["state"])
    counts = ", ".join(f"{states[s]:,} {word}" for s, word in STATES.items() if states[s])
    worked = timedelta(seconds=round(view.worker_seconds))
    return {
        "Phase": _PHASES.get(view.launch.phase, view.launch.phase),
        "Setup": view.caption,
        "Trials": counts or "none yet",
        "Decodes": f"{view.decodes:,}, in {worked} of worker time",
        "Timing": view.timing,
    }


def status_text(view: RunView, name: str = "") -> str:
    facts = status_facts(view)
    facts = {"Run": f"{name or view.name}: {facts.pop('Phase')}", **facts}
    facts["Failures"] = str(len(view.failures) or "none")
    lines = [f"{name + ':':<10}{value}" for name, value in facts.items()]
    failures = list(view.failures_by_reason.items())
    lines += [f"  {subjects}: {reason}" for reason, subjects in failures[:_FAILURES_SHOWN]]
    if len(failures) > _FAILURES_SHOWN:
        lines.append("  `search export` lists the rest.")
    return "\n".join(lines)


def matrix_status_text(cells: Mapping[str, RunView | None]) -> str:
    """Return each cell's status. None stands for a cell that has not begun."""
    finished = sum(
        view is not None and view.launch.phase is Phase.FINISHED for view in cells.values()
    )
    parts = [
        status_text(view, name) if view else f"{'Run:':<10}{name}: not begun"
        for name, view in cells.items()
    ]
    return "\n\n".join([*parts, f"{'Matrix:':<10}{finished} of {len(cells)} cells finished"])


def text_table(table: Table) -> str:
    """Lay out a table for a terminal. A row's parameters go under it, to keep it narrow."""
    cells = [list(table.titles)] + [
        [
            c.text if n < table.labels else f"{'*' if c.bold else ''}{c.text} {c.detail}".strip()
            for n, c in enumerate(row)
        ]
        for row in table.rows
    ]
    cells = [[_plain(text) for text in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    above = [_group_line(table.groups, widths)] if table.groups else []
    aligns = [str.ljust if n < table.labels else str.rjust for n in range(len(widths))]
    heading, *body = (
        "  ".join(
            align(text, width) for align, text, width in zip(aligns, row, widths, strict=True)
        )
        for row in cells
    )
    lines = [table.caption, "", *above, heading, "-" * len(heading)]
    for line, row in zip(body, table.rows, strict=True):
        lines.append(line.rstrip())
        lines += [f"    {part}" for part in textwrap.wrap(row[0].detail, len(heading) - 4)]
    return "\n".join([*lines, "", _wrap(_plain(table.note))])


def _group_line(groups: Sequence[str], widths: list[int]) -> str:
    """Return the line of group titles.

    It widens the columns of a group whose title would not fit.
    """
    titles = []
    for title, members in groupby(range(len(groups)), key=groups.__getitem__):
        columns, text = list(members), _plain(title)
        span = sum(widths[n] + 2 for n in columns) - 2
        widths[columns[0]] += max(len(text) - span, 0)
        is_shared = bool(text) and span > len(text) + 2
        titles.append(f" {text} ".center(span, "-") if is_shared else text.rjust(span))
    return "  ".join(titles)


def _plain(text: str) -> str:
    """Put the text on one line, without the signs of ours that a terminal may lack."""
    for sign, spelled in {
        "\u00d7": "x",
        "\u0394 accuracy": "Accuracy diff",
        "\u0394": "Diff in",
        "\u2020": "~",
    }.items():
        text = text.replace(sign, spelled)
    return " ".join(text.split())


def _wrap(text: str) -> str:
    width = min(shutil.get_terminal_size((100, 0)).columns, 120)
    return textwrap.fill(text, width, break_on_hyphens=False)
