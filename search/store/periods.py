"""Records when each configuration ran on a split: from its first chunk out to its last one back."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, Engine, select
from sqlalchemy.dialects.sqlite import insert

from search.store.schema import periods

_SAVE_SECONDS = 1.0
_EXTEND = insert(periods).on_conflict_do_update(set_={"ended": insert(periods).excluded.ended})


class Period(NamedTuple):
    started: datetime
    ended: datetime


class PeriodLog:
    """Extends the stored periods. It saves them in batches, to spare a commit for each chunk."""

    def __init__(self, engine: Engine, seed: int) -> None:
        self._engine, self._seed, self._due = engine, seed, 0.0
        self._unsaved: dict[tuple[str, str], tuple[float, float]] = {}

    def mark(self, config: str, split: str) -> None:
        """Note that a chunk has just gone to a worker, or come back."""
        now = time.time()
        self._unsaved[config, split] = self._unsaved.get((config, split), (now,))[0], now

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        rows = [
            {"seed": self._seed, "split": split, "config": config, "started": start, "ended": end}
            for (config, split), (start, end) in self._unsaved.items()
        ]
        if rows:
            with self._engine.begin() as connection:
                connection.execute(_EXTEND, rows)
            self._unsaved, self._due = {}, time.monotonic() + _SAVE_SECONDS


def read_periods(connection: Connection, seed: int, split: str) -> dict[str, Period]:
    """Return the periods by configuration. One whose decodes were all copied here has none."""
    return {
        row.config: Period(*(datetime.fromtimestamp(t, UTC) for t in (row.started, row.ended)))
        for row in connection.execute(select(periods).filter_by(seed=seed, split=split))
    }
