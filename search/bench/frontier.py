"""How many decodes each kind of search needs to find a recorded table's frontier."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from search.replay.simulation import DecodeTable, replay
from search.space.sections import SearchSection

TARGET = 0.99
BUDGETS = (750, 1500, 3000, 6000, 12_000, 24_000, 48_000, 96_000)
ALWAYS_RUN = (1500, 3000, 6000)


@dataclass(frozen=True)
class Method:
    title: str
    strategy: str
    splits: Sequence[int | None]
    """Examples for each setting. With several, the best at each budget counts."""
    most_decodes: int = BUDGETS[-1]
    repeats: bool = False
    seed_share: float = 1.0
    """Optuna's samplers are slow enough to get fewer seeds, and a lower limit."""


METHODS = {
    "auto": Method("auto", "auto", [None], most_decodes=12_000),
    "random": Method("random, no repeats, best split", "random", [8, 16, 32, 64, 128]),
    "paper80": Method("paper: random, 80 examples", "random", [80], repeats=True),
    "paper25": Method("paper: random, 25 examples", "random", [25], repeats=True),
    "tpe": Method("TPE, 32 examples", "tpe", [32], most_decodes=12_000, seed_share=0.25),
    "nsga2": Method("NSGA-II, 32 examples", "nsga2", [32], most_decodes=12_000, seed_share=0.25),
    "gp": Method("GP, 32 examples", "gp", [32], most_decodes=6000, seed_share=0.1),
}


@dataclass(frozen=True)
class Curve:
    seeds: int
    shares: dict[int, float]
    """The mean share of the table's hypervolume, by budget."""
    passes: dict[int, float]
    """The mean forward passes of those decodes, with none shared."""

    @property
    def needed(self) -> int | None:
        return next((budget for budget, share in self.shares.items() if share >= TARGET), None)


def measure(table: DecodeTable, method: Method, seeds: int) -> Curve:
    seeds = max(1, round(seeds * method.seed_share))
    budgets = [budget for budget in BUDGETS if budget <= method.most_decodes]
    searches = [
        [_shares(table, method, budgets, split, seed) for seed in range(seeds)]
        for split in method.splits
    ]
    curve = Curve(seeds, {}, {})
    for budget in budgets:
        means = [np.mean([next(search) for search in split], 0).tolist() for split in searches]
        curve.shares[budget], curve.passes[budget] = max(means)
        if curve.needed and budget >= ALWAYS_RUN[-1]:
            break
    return curve


def _shares(
    table: DecodeTable, method: Method, budgets: Sequence[int], examples: int | None, seed: int
) -> Iterator[tuple[float, float]]:
    if method.repeats:  # a repeated draw is paid for, and teaches nothing
        assert examples is not None
        examples = min(examples, max(map(len, table.records.values())))
        draws = np.random.default_rng(seed).integers(
            len(table.records), size=budgets[-1] // examples
        )
        budgets = [len(set(draws[: budget // examples])) * examples for budget in budgets]
    for outcome in replay(table, budgets, method.strategy, seed, examples):
        yield table.share_found(outcome.frontier), outcome.passes


def answer_found(table: DecodeTable, min_accuracy: float, seeds: int) -> float:
    """The mean `share_of_speed` of what a search that aims at `min_accuracy` recommends."""
    searches = (replay(table, ALWAYS_RUN[:1], "auto", s, None, min_accuracy) for s in range(seeds))
    return fmean(table.share_of_speed(found.recommended, min_accuracy) for (found,) in searches)


def found_by_workers(table: DecodeTable, workers: int, seeds: int) -> float:
    """The mean share that a space's default search finds, with so many requests out at once."""
    sizes = SearchSection()
    searches = (
        replay(table, [math.inf], "auto", seed, sizes.examples, None, workers, sizes.trial_limit)
        for seed in range(seeds)
    )
    return fmean(table.share_found(found.frontier) for (found,) in searches)
