"""Ways to choose what is decoded next."""

from collections.abc import Sequence
from functools import cache

from search.space.domain import Domain
from search.space.sections import STRATEGIES, sampler_class
from search.strategies.base import Strategy
from search.strategies.listed import Grid, Random
from search.strategies.optuna_samplers import OptunaStrategy, try_sampler
from search.strategies.racing.strategy import Racing
from search.strategies.trial import Goal, Trial

_OURS: dict[str, type[Strategy]] = {"auto": Racing, "random": Random, "grid": Grid}


def make_strategy(name: str, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> Strategy:
    check_strategy(name, len(goal.objectives))
    if name in _OURS:
        return _OURS[name](domain, goal, trials)
    return OptunaStrategy(domain, goal, trials, sampler_class(name))


@cache
def check_strategy(name: str, objectives: int) -> None:
    if name not in STRATEGIES:
        try_sampler(sampler_class(name), objectives)
