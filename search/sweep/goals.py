"""Turns a space's objectives, constraints and `select` rule into what its search is after."""

import math
from dataclasses import replace

from dashboards.terms import judged_score
from search.space.bounds import has_baseline
from search.space.load import Space
from search.space.sections import Bounds
from search.space.selection import TIE_BREAK, Bar, bars, effective_rule, preference
from search.stats.metrics import COMPARED, reported_metrics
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
    names = [metric.name for metric in space.objectives]
    score = judged_score(names, reported_metrics(names, 1, space.extras, scored))
    has_reference = score is not None and has_baseline(space.baselines)
    rule = effective_rule(space.select, space.objectives, has_reference)
    limits = [_limit(bar) for bar in bars(rule, score, space.metric)]
    weights = preference(rule, space.objectives, score)[1]
    weights = {name: weight for name, weight in weights.items() if weight > TIE_BREAK}
    return replace(
        goal,
        objectives=[space.metric(name) for name in weights],
        weights=list(weights.values()),
        constraints=[*goal.constraints, *limits],
    )


def _limit(bar: Bar) -> Constraint:
    ends = (bar.limit, math.inf) if bar.metric.maximise else (-math.inf, bar.limit)
    return Constraint(bar.metric, *ends, is_relative=bar.is_relative)


def _binds(bounds: Bounds) -> bool:
    return bounds.min is not None or bounds.max is not None


def _constraint(space: Space, name: str, bounds: Bounds) -> Constraint:
    return Constraint(
        space.metric(COMPARED.get(name, name)),
        -math.inf if bounds.min is None else bounds.min,
        math.inf if bounds.max is None else bounds.max,
        is_relative=name in COMPARED,
    )
