"""Shows a launch's progress on standard error: live on a terminal, a line now and then in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dashboards.labels import printable
from search.console import console
from search.space.domain import Domain
from search.stats.metrics import Metric
from search.stats.pareto import as_gains, on_frontier
from search.strategies.trial import Trial
from search.sweep.spec import Status
from search.terms import Phase

_LIVE_SECONDS, _LOG_SECONDS = 1.0, 10.0
_FRONTIER_ROWS = 8


class Progress:
    def __init__(
        self,
        live: Live | None,
        domain: Domain,
        objectives: Sequence[Metric],
        workers: Callable[[], int],
    ) -> None:
        self._live, self._domain, self._objectives, self._workers = (
            live,
            domain,
            objectives,
            workers,
        )
        self._due = time.monotonic() + _LIVE_SECONDS

    def update(self, read_status: Callable[[], Status]) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        now = read_status()
        frontier = self._frontier(now.trials)
        if self._live:
            bar = ProgressBar(now.decodes_done + now.decodes_left, now.decodes_done, width=60)
            table = self._table(frontier) if frontier else ""
            self._live.update(Group(Text(self._summary(now)), bar, table), refresh=True)
        else:
            points = "; ".join(" at ".join(self._values(trial)) for trial in frontier)
            tail = (
                f" | frontier so far: {points}" if frontier and now.phase is Phase.SEARCHING else ""
            )
            console.print(self._summary(now) + tail, soft_wrap=True)
        pause = _LIVE_SECONDS if self._live else _LOG_SECONDS
        # In a huge run, drawing must not take the time that the workers need from the driver.
        self._due = time.monotonic() + max(pause, 50 * (time.monotonic() - started))

    def _summary(self, now: Status) -> str:
        parts = [now.phase.capitalize()]
        if now.planned_trials:
            measured = sum(bool(trial.examples) for trial in now.trials)
            failed = sum(bool(trial.error) for trial in now.trials)
            parts.append(
                f"{measured}/{now.planned_trials} trials" + (f", {failed} failed" if failed else "")
            )
        parts.append(f"{now.decodes_done:,} decodes")
        if now.decodes_done and (seconds := round(now.worker_seconds_left / self._workers())):
            # Confirmation orders more examples only when it has seen the last ones.
            bound = "at least" if now.phase is Phase.CONFIRMING else "about"
            parts.append(f"{bound} {timedelta(seconds=seconds)} left")
        return " | ".join(parts)

    def _frontier(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the frontier of the best-measured trials, since a lucky start is no result."""
        most = max((trial.examples for trial in trials), default=0)
        solid = list({t.point.config: t for t in trials if t.examples > most / 2}.values())
        if not solid:
            return []
        self._objectives = [m.seen_in(*(t.records for t in solid)) for m in self._objectives]
        gains = as_gains(np.array([t.values(self._objectives) for t in solid]), self._objectives)
        front = sorted(np.flatnonzero(on_frontier(gains)), key=lambda i: -gains[i, 0])
        return [solid[i] for i in front[:: -(-len(front) // _FRONTIER_ROWS)]]

    def _values(self, trial: Trial) -> list[str]:
        return [m.format(m.value(trial.records)) for m in self._objectives]

    def _table(self, frontier: Sequence[Trial]) -> Table:
        table = Table(title="Frontier so far (unconfirmed)", title_justify="left", box=None)
        for heading in ["Trial", *(printable(m.label) for m in self._objectives), "Examples"]:
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column("Settings", overflow="fold")
        for trial in frontier:
            point = trial.point
            values = [str(value) for value in point.among(self._domain.axes[point.label]).values()]
            settings = Text(printable(" ".join([point.label, *values])))
            table.add_row(str(trial.number), *self._values(trial), str(trial.examples), settings)
        return table


@contextmanager
def show_progress(
    domain: Domain, objectives: Sequence[Metric], workers: Callable[[], int]
) -> Iterator[Progress]:
    if not console.is_terminal:
        yield Progress(None, domain, objectives, workers)
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield Progress(live, domain, objectives, workers)
