"""Ways to choose what is decoded next."""

from collections.abc import Sequence
from functools import cache

from optuna.samplers import BaseSampler

from runners.common.errors import InputError, suggest
from search.space.domain import Domain
from search.strategies.base import Strategy
from search.strategies.listed import Grid, Random
from search.strategies.optuna_samplers import (
    OPTUNAS,
    SHORT_NAMES,
    OptunaStrategy,
    sampler_class,
    try_sampler,
)
from search.strategies.racing.strategy import Racing
from search.strategies.trial import Goal, Trial

_OURS: dict[str, type[Strategy]] = {"auto": Racing, "random": Random, "grid": Grid}
STRATEGIES = (*_OURS, *SHORT_NAMES)


def make_strategy(name: str, domain: Domain, goal: Goal, trials: Sequence[Trial]) -> Strategy:
    check_strategy(name, len(goal.objectives))
    if name in _OURS:
        return _OURS[name](domain, goal, trials)
    return OptunaStrategy(domain, goal, trials, _optuna_sampler(name))


@cache
def check_strategy(name: str, objectives: int) -> None:
    if name not in STRATEGIES:
        try_sampler(_optuna_sampler(name), objectives)


def _optuna_sampler(name: str) -> type[BaseSampler]:
    if found := sampler_class(name):
        return found
    raise InputError(
        f"search.strategy: '{name}' is no strategy of ours, and no Optuna sampler class that can "
        f"be imported. {suggest(name, [*STRATEGIES, *OPTUNAS])}"
    )
