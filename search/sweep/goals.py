"""Turns a space's objectives, constraints and `select` rule into what its search is after."""

import math
from dataclasses import replace

from search.space.bounds import has_baseline
from search.space.load import Space
from search.space.sections import Bounds
from search.space.selection import TIE_BREAK, effective_rule, preference
from search.stats.metrics import COMPARED
from search.strategies.trial import Constraint, Goal


def frontier_goal(space: Space, finalists: int) -> Goal:
    options, size = space.search, space.workers.batch_size
    return Goal(
        space.objectives,
        options.examples,
        options.trial_limit,
        finalists,
        options.seed,
        [_constraint(space, *bound) for bound in space.constraints.items() if _binds(bound[1])],
        batch=size // math.gcd(size, space.task.samples),
    )


def aimed_goal(space: Space, goal: Goal, scored: bool) -> Goal:
    """Under `aim: select`, narrow the goal to the setting that the rule would pick."""
    if space.search.aim != "select":
        return goal
    rule = effective_rule(space.select, space.objectives, scored and has_baseline(space.baselines))
    bars = [_constraint(space, name, Bounds(min=low)) for name, low in rule.bars.items()]
    weights = preference(rule, space.objectives, scored)[1]
    weights = {name: weight for name, weight in weights.items() if weight > TIE_BREAK}
    return replace(
        goal,
        objectives=[space.metric(name) for name in weights],
        weights=list(weights.values()),
        constraints=[*goal.constraints, *bars],
    )


def _binds(bounds: Bounds) -> bool:
    return bounds.min is not None or bounds.max is not None


def _constraint(space: Space, name: str, bounds: Bounds) -> Constraint:
    return Constraint(
        space.metric(COMPARED.get(name, name)),
        -math.inf if bounds.min is None else bounds.min,
        math.inf if bounds.max is None else bounds.max,
        is_relative=name in COMPARED,
    )
