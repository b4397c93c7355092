"""Turns a space's objectives, constraints and `select` rule into what its search is after."""

import math
from collections.abc import Sequence
from dataclasses import replace

from search.space.sections import SearchSection
from search.space.selection import Bar, SelectRule
from search.stats.metrics import Metric
from search.strategies.trial import Constraint, Goal


def search_goal(
    options: SearchSection,
    objectives: Sequence[Metric],
    constraints: Sequence[Constraint],
    rule: SelectRule,
    has_baseline: bool,
) -> Goal:
    """Aim at the frontier or, under `aim: select`, at the setting that the rule would pick.

    A rule against the best-scoring finalist needs both ends, so it is sought as a frontier.
    """
    goal = Goal(
        objectives,
        options.examples,
        options.trial_limit,
        options.finalists,
        options.seed,
        constraints,
        span=options.span,
    )
    if options.aim != "select" or (rule.is_relative and not has_baseline):
        return goal
    return replace(
        goal,
        objectives=list(rule.ranked_by),
        weights=list(rule.ranked_by.values()),
        constraints=[*constraints, *map(_as_constraint, rule.bars)],
    )


def _as_constraint(bar: Bar) -> Constraint:
    ends = (bar.limit - 1e-9, math.inf) if bar.metric.maximise else (-math.inf, bar.limit + 1e-9)
    return Constraint(bar.metric, *ends, is_relative=bar.is_relative)
