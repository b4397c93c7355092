"""How many decodes each kind of search needs to find a recorded table's frontier."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from search.replay.decoder import RecordedDecoder
from search.replay.replaying import replay
from search.replay.table import OBJECTIVES, DecodeTable
from search.space.sections import SearchSection, SelectSection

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


def measure(table: DecodeTable, method: Method, seeds: int, span: float) -> Curve:
    curve = Curve(max(1, round(seeds * method.seed_share)), {}, {})
    for budget in (budget for budget in BUDGETS if budget <= method.most_decodes):
        means = [
            np.mean(
                [_share(table, method, budget, split, seed, span) for seed in range(curve.seeds)], 0
            ).tolist()
            for split in method.splits
        ]
        curve.shares[budget], curve.passes[budget] = max(means)
        if curve.needed and budget >= ALWAYS_RUN[-1]:
            break
    return curve


def _share(
    table: DecodeTable, method: Method, budget: int, examples: int | None, seed: int, span: float
) -> tuple[float, float]:
    if method.repeats:  # A repeated draw is paid for, and teaches nothing.
        assert examples is not None
        examples = min(examples, max(map(len, table.records.values())))
        draws = np.random.default_rng(seed).integers(len(table.records), size=budget // examples)
        budget = len(set(draws)) * examples
    given = {"strategy": method.strategy, "max_decodes": budget, "examples": examples}
    outcome = replay(table, SearchSection.parse(given | {"seed": seed, "span": span}))
    return table.share_found(outcome.frontier, span), outcome.passes


def answer_found(table: DecodeTable, min_accuracy: float, budget: int, seeds: int) -> float:
    """Return the mean `share_of_speed` of what a search that aims at `min_accuracy` recommends."""
    rule = SelectSection(min_accuracy=min_accuracy)
    found = (replay(table, SearchSection(max_decodes=budget, seed=s), rule) for s in range(seeds))
    return fmean(table.share_of_speed(one.recommended, min_accuracy) for one in found)


def answer_of_an_even_split(
    table: DecodeTable, min_accuracy: float, budget: int, seeds: int
) -> float:
    """Return that share for a search that gives every setting the same number of examples."""
    points, shares = table.domain.points, []
    for seed in range(seeds):
        decoder = RecordedDecoder(table, seed)
        for point in points:
            decoder.order(None, point, "search", max(budget // len(points), 1))
        values = {p: [m.value(decoder.records(p, "search")) for m in OBJECTIVES] for p in points}
        allowed = [point for point in points if values[point][0] >= min_accuracy - 1e-9]
        pick = min(allowed, key=lambda point: values[point][1], default=None)
        shares.append(table.share_of_speed(pick, min_accuracy))
    return fmean(shares)


def found_by_workers(table: DecodeTable, workers: int, seeds: int, span: float) -> float:
    """Return the mean share of the frontier found, with so many requests running at once."""
    examples = SearchSection().examples
    options = (SearchSection(examples=examples, seed=seed, span=span) for seed in range(seeds))
    return fmean(
        table.share_found(replay(table, own, None, workers).frontier, span) for own in options
    )
