"""Shows how a training is going: a bar on a terminal, and a line now and then anywhere."""

import time
from collections import defaultdict
from statistics import fmean
from typing import Self

from rich.progress import Progress, TaskID

from search.console import console, notice

_LOG_SECONDS = 30


class TrainingProgress:
    def __init__(self) -> None:
        self._progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._bars: dict[str, TaskID] = {}
        self._figures: dict[str, list[float]] = defaultdict(list)
        self._due = 0.0

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def __call__(self, stage: str, done: int, total: int, figures: dict[str, float]) -> None:
        """Move the bar. Now and then, log the mean of each of the `figures` since the last line."""
        if stage not in self._bars:
            self._bars[stage], self._due = self._progress.add_task(stage, total=total), 0.0
        self._progress.update(self._bars[stage], completed=done)
        for name, value in figures.items():
            self._figures[name].append(value)
        if done == total or time.monotonic() >= self._due:
            means = [f"{name} {fmean(values):.4f}" for name, values in self._figures.items()]
            notice(", ".join([f"{stage}: {done} of {total}", *means]))
            self._figures.clear()
            self._due = time.monotonic() + _LOG_SECONDS
