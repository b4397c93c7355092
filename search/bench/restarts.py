"""Compares the default search with a grid, where each change of server costs many decodes."""

from dataclasses import dataclass
from statistics import fmean

from search.replay.replaying import replay
from search.replay.table import DecodeTable
from search.space.sections import SearchSection, SelectSection

RESTART_DECODES = 50


@dataclass(frozen=True)
class Outcome:
    share_of_speed: float
    """The pick's speed over the best at the wanted accuracy, and 0 if it is a point below that."""
    seconds: float


def pick_with_restarts(
    table: DecodeTable, strategy: str, min_accuracy: float, examples: int, seeds: int
) -> Outcome:
    """Replay a search that aims at an accuracy, and return its means over the seeds."""
    rule = SelectSection(min_accuracy=min_accuracy)
    options = (SearchSection(strategy=strategy, examples=examples, seed=s) for s in range(seeds))
    found = [replay(table, own, rule, restart=RESTART_DECODES) for own in options]
    shares = (table.share_of_speed(one.recommended, min_accuracy) for one in found)
    return Outcome(fmean(shares), fmean(one.seconds for one in found))
