"""A run in the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import groupby

from dashboards.answer import Statement, Topic
from dashboards.labels import STATES
from dashboards.render.wrapping import headed, wrap
from dashboards.tables.display import results_display
from dashboards.tables.terminal import text_table
from dashboards.view import RunResults, RunStatus
from search.terms import Phase

_FAILURES_SHOWN = 10
_RESUME = "Run the same command to resume."
_PHASES = {
    Phase.INTERRUPTED: f"interrupted. {_RESUME}",
    Phase.KILLED: f"stopped without warning. {_RESUME}",
    Phase.FAILED: f"failed. {_RESUME}",
}


def frontier_text(view: RunResults, everything: bool = False) -> str:
    if view.results.empty:
        return answer_text(view.answer)
    table = results_display(view, view.results if everything else view.frontier_and_baselines)
    title = "Finalists" if everything else "Frontiers" if view.has_own_frontiers else "Frontier"
    answer = list(view.answer)
    if view.is_modelled:
        answer.append(Statement(Topic.NOTE, f"Time was {view.timing}."))
    parts = [
        text_table(replace(table, caption=f"{title}: {table.caption}")),
        "\n".join(wrap(line, 3) for line in view.ranking),
        answer_text(answer),
    ]
    if view.command:  # It is not wrapped, so that it can be pasted.
        parts.append(f"To continue:\n  {view.command}")
    return "\n\n".join(filter(None, parts))


def answer_text(answer: Sequence[Statement]) -> str:
    return headed(
        [
            ("" if number else topic, statement.text)
            for topic, own in groupby(answer, key=lambda statement: statement.topic)
            for number, statement in enumerate(own)
        ]
    )


def evaluation_text(view: RunResults) -> str:
    rows = view.results.assign(recommended=False, on_frontier=True)
    return text_table(results_display(view, rows, shows_verdicts=view.space.select.is_written))


def status_facts(view: RunStatus) -> dict[str, str]:
    states = view.states
    counts = ", ".join(f"{states[s]:,} {word}" for s, word in STATES.items() if s in states)
    worked = timedelta(seconds=round(view.worker_seconds))
    return {
        "Phase": _PHASES.get(view.launch.phase, view.launch.phase),
        "Setup": view.conditions.caption(),
        "Trials": counts or "none yet",
        "Decodes": f"{view.decodes:,}, in {worked} of worker time",
        "Timing": view.timing,
    }


def status_text(view: RunStatus, name: str = "") -> str:
    facts = status_facts(view)
    facts = {"Run": f"{name or view.name}: {facts.pop('Phase')}", **facts}
    facts["Failures"] = str(len(view.failures) or "none")
    failures = list(view.failures_by_reason.items())
    reasons = [f"{subjects}: {reason}" for reason, subjects in failures[:_FAILURES_SHOWN]]
    if len(failures) > _FAILURES_SHOWN:
        reasons.append("`search export` lists the rest.")
    return headed([*facts.items(), *(("", reason) for reason in reasons)])


def matrix_status_text(cells: Mapping[str, RunStatus | None]) -> str:
    """Return each cell's status. None stands for a cell that has not begun."""
    finished = sum(
        view is not None and view.launch.phase is Phase.FINISHED for view in cells.values()
    )
    parts = [
        status_text(view, name) if view else f"{'Run:':<10}{name}: not begun"
        for name, view in cells.items()
    ]
    return "\n\n".join([*parts, f"{'Matrix:':<10}{finished} of {len(cells)} cells finished"])
