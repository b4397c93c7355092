"""Shows a launch's progress on standard error: live on a terminal, a line now and then in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from dashboards.labels import counted, printable
from dashboards.render.wrapping import wrap
from dashboards.tables.display import spelled_settings
from search.console import console
from search.space.domain import Domain
from search.stats.metrics import Metric
from search.stats.pareto import as_gains, first_score, on_frontier
from search.strategies.trial import Goal, Trial
from search.sweep.spec import Status
from search.terms import Phase

_LIVE_SECONDS, _LOG_SECONDS = 1.0, 10.0
_MOST_LEADERS = 4


class Progress:
    def __init__(self, live: Live | None, domain: Domain, workers: Callable[[], int]) -> None:
        self._live, self._domain, self._workers = live, domain, workers
        self._due = time.monotonic() + _LIVE_SECONDS
        self._logged_leaders: Sequence[Trial] = []

    def update(self, read_status: Callable[[], Status]) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        now = read_status()
        summary, leaders, lines = self._summary(now), [], []
        if now.goal and now.phase is Phase.SEARCHING:
            leaders = _leaders(now.trials, now.goal)
        if now.goal and leaders:
            objectives = [m.seen_in(*(t.records for t in leaders)) for m in now.goal.objectives]
            lines = [line for trial in leaders for line in self._describe(trial, objectives)]
        heading = ["Leaders so far, unconfirmed:"] if leaders else []
        if self._live:
            bar = ProgressBar(now.decodes_done + now.decodes_left, now.decodes_done, width=60)
            below = Text("\n".join([*heading, *lines]))
            self._live.update(Group(Text(summary), bar, below), refresh=True)
        else:
            news = [*heading, *lines] if leaders != self._logged_leaders else []
            console.print("\n".join([summary, *news]), soft_wrap=True)
            self._logged_leaders = leaders
        self._due = time.monotonic() + self._pause_after(time.monotonic() - started)

    def _pause_after(self, seconds_drawing: float) -> float:
        # In a huge run, drawing must not take the time that the workers need from the driver.
        return max(_LIVE_SECONDS if self._live else _LOG_SECONDS, 50 * seconds_drawing)

    def _summary(self, now: Status) -> str:
        parts = [now.phase.capitalize()]
        if now.phase is Phase.SEARCHING:
            failed = sum(bool(trial.error) for trial in now.trials)
            ended = sum(bool(trial.examples or trial.error) for trial in now.trials)
            trials = counted([now.planned_trials or ended], "trial")
            if now.planned_trials:
                trials = f"{ended:,} of {trials}"
            parts.append(f"{trials}, {failed:,} failed" if failed else trials)
        parts.append(counted([now.decodes_done], "decode"))
        if now.decodes_done and (seconds := round(now.worker_seconds_left / self._workers())):
            # Confirmation orders more examples only when it has seen the last ones.
            bound = "at least" if now.phase is Phase.CONFIRMING else "about"
            parts.append(f"{bound} {timedelta(seconds=seconds)} left")
        return " | ".join(parts)

    def _describe(self, trial: Trial, objectives: Sequence[Metric]) -> list[str]:
        """Write a trial's figures on one line, and its searched parameters on the next."""
        point = trial.point
        figures = ", ".join(m.in_words(m.value(trial.records)) for m in objectives)
        examples = counted([trial.examples], "example")
        lines = [wrap(f"  {point.label} #{trial.number}: {figures}, on {examples}", 4)]
        if parameters := point.among(self._domain.axes[point.label]):
            lines.append(wrap(f"    {spelled_settings(parameters)}", 4))
        return [printable(line) for line in lines]


def _leaders(trials: Sequence[Trial], goal: Goal) -> list[Trial]:
    """Return a few points of the frontier that the search is after.

    Only the best-measured trials count, since a lucky start is no result.
    """
    most = max((trial.examples for trial in trials), default=0)
    solid = {t.point.config: t for t in reversed(trials) if t.examples > most / 2 and not t.error}
    allowed = [trial for trial in solid.values() if goal.is_feasible(trial.records)]
    if not allowed:
        return []
    objectives = [m.seen_in(*(trial.records for trial in allowed)) for m in goal.objectives]
    values = np.array([trial.values(objectives) for trial in allowed])
    gains = as_gains(values, objectives)
    is_leading = on_frontier(gains)
    if span := goal.span_of(values):
        is_leading &= span.gain(values[:, first_score(objectives)]) > 0
    _, distinct = np.unique(-gains[is_leading], axis=0, return_index=True)
    front = np.flatnonzero(is_leading)[distinct]
    spread = np.linspace(0, len(front) - 1, min(len(front), _MOST_LEADERS)).round().astype(int)
    return [allowed[index] for index in front[spread]]


@contextmanager
def show_progress(domain: Domain, workers: Callable[[], int]) -> Iterator[Progress]:
    if not console.is_terminal:
        yield Progress(None, domain, workers)
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield Progress(live, domain, workers)
