"""Ways to choose what is decoded next."""

from collections.abc import Sequence

from runners.common.errors import InputError, suggest
from search.space.domain import Domain
from search.strategies.base import Strategy
from search.strategies.listed import Grid, Random
from search.strategies.optuna_samplers import Gp, Nsga2, Tpe
from search.strategies.racing.strategy import Racing
from search.strategies.trial import Goal, Trial

STRATEGIES: dict[str, type[Strategy]] = {
    "auto": Racing,
    "random": Random,
    "grid": Grid,
    "tpe": Tpe,
    "nsga2": Nsga2,
    "gp": Gp,
}


def make_strategy(name: str, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> Strategy:
    if name not in STRATEGIES:
        raise InputError(f"Unknown strategy '{name}'. {suggest(name, STRATEGIES)}")
    return STRATEGIES[name](domain, goal, trials)
