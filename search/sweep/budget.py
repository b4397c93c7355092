"""Shares a sweep's decodes among baselines, search and confirmation."""

import math
from dataclasses import dataclass

from runners.common.errors import InputError
from search.space.domain import ORACLE, Domain
from search.space.load import Space
from search.stats.planning import (
    DEFAULT_MAX_DROP,
    difference_bound,
    examples_to_settle,
    share_bound,
)
from search.strategies.trial import Constraint, Goal

_ASSUMED_DISAGREEMENT = 0.1


@dataclass(frozen=True)
class Budget:
    """Upper bounds on a run's work, in examples. Each costs `samples` decodes."""

    goal: Goal
    samples: int
    trials: int
    search: int
    baselines: int
    confirmation: int
    completion: int
    """The part of `search` that racing keeps back, to give its finalists all the examples."""

    @property
    def decodes(self) -> int:
        return (self.search + self.baselines + self.confirmation) * self.samples


def plan_budget(space: Space, domain: Domain) -> Budget:
    if not space.samplers:
        raise InputError(
            "An oracle is a bound, and is not searched. Add a sampler, or use `search eval`."
        )
    options, samples = space.search, space.task.samples
    limit = options.trial_limit
    if options.strategy == "grid":
        points = domain.points[:limit]
        trials, configs = len(points), len({point.config for point in points})
    else:
        trials = configs = min(limit or len(domain.distinct), len(domain.distinct))
    finalists = min(options.finalists, configs)
    baselines = len(space.baselines) * (options.examples + options.confirm)
    search = configs * options.examples

    if options.max_decodes:
        available = options.max_decodes // samples - baselines
        least = options.examples + options.confirm
        if available < least:
            raise InputError(
                f"search.max_decodes is {options.max_decodes}, but the baselines, one trial and "
                f"its confirmation take {(baselines + least) * samples}. Raise it, or lower "
                "search.examples or search.confirm."
            )
        if options.confirm:  # confirmation gives way, so that the search keeps at least half
            finalists = max(
                1, min(finalists, (available - min(search, available // 2)) // options.confirm)
            )
            finalists = min(finalists, (available - options.examples) // options.confirm)
        search = min(search, available - finalists * options.confirm)

    constraints = [
        Constraint(
            space.metric(name),
            -math.inf if bounds.min is None else bounds.min,
            math.inf if bounds.max is None else bounds.max,
        )
        for name, bounds in space.constraints.items()
        if bounds.min is not None or bounds.max is not None
    ]
    batch = space.workers.batch_size // math.gcd(space.workers.batch_size, samples)
    goal = Goal(
        space.objectives, options.examples, limit, finalists, options.seed, constraints, batch=batch
    )
    completion = 0
    if options.strategy == "auto":
        wanted = max(options.examples, min(finalists * options.examples, search // 8))
        completion = min(wanted, search - options.examples)
    return Budget(goal, samples, trials, search, baselines, finalists * options.confirm, completion)


def describe_cost(space: Space) -> str:
    """The size of the space and the most decodes that it can take, without opening the model."""
    domain, options = space.domain(), space.search
    budget = plan_budget(space, domain)
    size = f"{space.size:,.0f} points" if math.isfinite(space.size) else "continuous"
    left_out = sum(domain.left_out.values())
    if len(domain.points) + left_out < space.size:
        size += f", of which a sample of {len(domain.points) + left_out:,} is searched"
    lines = [f"Space:         {size}; {len(domain.distinct):,} decode differently"]
    lines += [f"Left out:      {count:,}, as {reason}" for reason, count in domain.left_out.items()]
    per = budget.samples
    lines += [
        f"Search:        {budget.search * per:,} decodes ({options.strategy}: up to "
        f"{budget.trials:,} trials of {options.examples} examples)",
        f"Confirmation:  {budget.confirmation * per:,} decodes (up to {budget.goal.finalists} "
        f"finalists on {options.confirm} unseen examples)",
        f"Baselines:     {budget.baselines * per:,} decodes ({len(space.baselines)} on both sets)",
        f"Total:         at most {budget.decodes:,} decodes",
    ]
    first, *rest = _resolution(space)
    return "\n".join([*lines, f"Resolves:      {first}", *(" " * 15 + line for line in rest)])


def _resolution(space: Space) -> list[str]:
    """Lines that say what accuracy gap confirmation can resolve, and on what assumption."""
    confirm, rule = space.search.confirm, space.select
    if not confirm:
        return ["no accuracy gap, since search.confirm is 0"]
    if all(entry.sampler.name == ORACLE for entry in space.baselines):
        gap = 0.5 - share_bound(0.5)(confirm)
        return [f"accuracy to {gap * 100:.1f} points either way (95%), assuming it is near 50%"]
    low = difference_bound(0.0, _ASSUMED_DISAGREEMENT)
    lines = [
        f"an accuracy gap of about {-low(confirm) * 100:.1f} points from the first baseline (95%),",
        f"assuming that on {_ASSUMED_DISAGREEMENT:.0%} of examples only one of the two is right",
    ]
    drop = rule.max_drop if rule.model_dump(exclude_none=True) else DEFAULT_MAX_DROP
    if drop and (needed := examples_to_settle(low, -drop)) and needed > confirm:
        lines[-1] += ";"
        lines.append(
            f"max_drop {drop:g} needs search.confirm of about {needed:,}, if nothing is lost"
        )
    return lines
