"""What a launch's search takes as seconds, as it is stored with the launch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sqlalchemy import exists, select

from search.stats.pricing import Prices
from search.store.schema import launches, timings
from search.store.sqlite import has_tables, reading


@dataclass(frozen=True)
class SearchTiming:
    modelled: bool = False
    reason: str = ""
    """Why it is measured."""
    prices: Prices | None = None
    calibrated_for: dict[str, str] = field(default_factory=dict)
    """The methods that the prices were fitted for, each with the version of its code."""
    seconds_spent: float = 0.0
    """On calibration, by this launch and all before it."""

    @classmethod
    def of(cls, stored: dict[str, Any] | None) -> Self:
        """Read a launch's `timing` column, which is null before format 3."""
        if stored is None:
            return cls(reason="the run began that way")
        return replace(cls(**stored), prices=stored["prices"] and Prices(**stored["prices"]))

    def measured(self, reason: str) -> Self:
        return replace(self, modelled=False, reason=reason)


def earlier_timing(folder: Path) -> tuple[SearchTiming, bool]:
    """The newest launch's timing, and whether the folder holds decodes."""
    if not has_tables(folder):
        return SearchTiming(), False
    with reading(folder) as connection:
        stored = connection.scalar(select(launches.c.timing).order_by(launches.c.id.desc()))
        return SearchTiming.of(stored), bool(connection.scalar(select(exists(timings.select()))))
