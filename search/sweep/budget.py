"""Shares a sweep's decodes among baselines, search and confirmation."""

import math
from dataclasses import dataclass, replace

from runners.common.errors import InputError
from search.space.bounds import has_baseline
from search.space.domain import Domain
from search.space.load import Space
from search.stats.planning import (
    DEFAULT_MAX_DROP,
    difference_bound,
    examples_to_settle,
    share_bound,
)
from search.stats.sequential import planned_counts, screening_factor
from search.strategies import check_strategy
from search.strategies.trial import Goal
from search.sweep.goals import aimed_goal, frontier_goal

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
    frontiers: int
    """Each has an equal part of `search`, and `goal.finalists` of its own."""

    @property
    def decodes(self) -> int:
        return (self.search + self.baselines + self.confirmation) * self.samples


def plan_budget(space: Space, domain: Domain) -> Budget:
    if not space.samplers:
        raise InputError(
            "An oracle is a bound, and is not searched. Add a sampler, or use `search eval`."
        )
    options, samples = space.search, space.task.samples
    parts = list(frontier_domains(space, domain).values())
    frontiers, limit = len(parts), options.trial_limit
    if limit and limit < frontiers:
        raise InputError(f"search.trials is {limit}, too few for {frontiers} frontiers.")
    limit = limit and limit // frontiers
    if options.strategy == "grid":
        listed = [part.points[:limit] for part in parts]
    else:
        listed = [part.distinct[:limit] for part in parts]
    configs = [len({point.config for point in points}) for points in listed]
    baselines = len(space.baselines) * (options.examples + options.confirm)
    search, finalists = sum(configs) * options.examples, min(options.finalists, max(configs))

    def confirmation(each: int) -> int:
        return sum(min(each, count) for count in configs) * options.confirm

    if options.max_decodes:
        available = options.max_decodes // samples - baselines
        least = frontiers * options.examples
        if available < least + confirmation(1):
            trials = "one trial" + " for each entry" * (frontiers > 1)
            raise InputError(
                f"search.max_decodes is {options.max_decodes}, but the baselines, {trials} and "
                f"its confirmation take {(baselines + least + confirmation(1)) * samples}. "
                "Raise it, or lower search.examples or search.confirm."
            )
        # Confirmation gives way, so that the search keeps at least half.
        kept = max(min(search, available // 2), least)
        while finalists > 1 and confirmation(finalists) > available - kept:
            finalists -= 1
        search = min(search, available - confirmation(finalists))

    goal = replace(frontier_goal(space, finalists), trials=limit)
    check_strategy(options.strategy, len(aimed_goal(space, goal, scored=True).objectives))
    planned = sum(map(len, listed))
    return Budget(goal, samples, planned, search, baselines, confirmation(finalists), frontiers)


def frontier_domains(space: Space, domain: Domain) -> dict[str, Domain]:
    """The part of the domain that each frontier has, by its entry's label or else by ''."""
    if space.search.frontiers == "one":
        return {"": domain}
    return {label: domain.of(label) for label in domain.axes}


def describe_cost(space: Space) -> str:
    """The size of the space and the most decodes that it can take, without opening the model."""
    domain, options = space.domain(), space.search
    budget = plan_budget(space, domain)
    size = f"{space.size:,.0f} points" if math.isfinite(space.size) else "continuous"
    left_out = sum(domain.left_out.values())
    if len(domain.points) + left_out < space.size:
        size += f", of which a sample of {len(domain.points) + left_out:,} is searched"
    lines = [f"Space:         {size}; {len(domain.distinct):,} decode differently"]
    lines += [f"Left out:      {line}" for line in domain.why_left_out()]
    per = budget.samples
    lines += [
        f"Search:        {budget.search * per:,} decodes ({options.strategy}: up to "
        f"{budget.trials:,} trials of {options.examples} examples)",
        f"Confirmation:  {budget.confirmation * per:,} decodes (up to {budget.goal.finalists} "
        f"finalists{' for each entry' * (budget.frontiers > 1)} on {options.confirm} unseen "
        f"examples{', or fewer on more' * (options.aim == 'select')})",
        f"Baselines:     {budget.baselines * per:,} decodes ({len(space.baselines)} on both sets)",
        f"Total:         at most {budget.decodes:,} decodes",
    ]
    if options.timing == "modelled" or (options.timing == "auto" and options.confirm):
        lines[-1] += ", and a few dozen to calibrate modelled time"
    first, *rest = _resolution(space, budget)
    return "\n".join([*lines, f"Resolves:      {first}", *(" " * 15 + line for line in rest)])


def _resolution(space: Space, budget: Budget) -> list[str]:
    """Lines that say what accuracy gap confirmation can resolve, and on what assumption."""
    confirm, rule = space.search.confirm, space.select
    if not confirm:
        return ["no accuracy gap, since search.confirm is 0"]
    if label := space.task.accuracy_label():
        return [f"a gap in {label} that depends on how much that varies between examples"]
    reached, widening = confirm, 1.0
    if space.search.aim == "select":
        contenders = budget.confirmation // confirm + max(len(space.baselines) - 1, 0)
        counts = planned_counts(contenders, budget.frontiers, confirm, bool(space.baselines))
        reached, widening = max(counts), screening_factor(counts)
    if not has_baseline(space.baselines):
        gap = (0.5 - share_bound(0.5)(reached)) * widening
        return [f"accuracy to {gap * 100:.1f} points either way (95%), assuming it is near 50%"]
    low = difference_bound(0.0, _ASSUMED_DISAGREEMENT)
    gap = -low(reached) * widening
    lines = [
        f"an accuracy gap of about {gap * 100:.1f} points from the first baseline (95%),",
        f"assuming that on {_ASSUMED_DISAGREEMENT:.0%} of examples only one of the two is right",
    ]
    drop = rule.max_drop if rule.model_dump(exclude_none=True) else DEFAULT_MAX_DROP
    if drop and gap > drop and (needed := examples_to_settle(low, -drop / widening)):
        needed = math.ceil(needed * confirm / reached)
        lines[-1] += ";"
        lines.append(
            f"max_drop {drop:g} needs search.confirm of about {needed:,}, if nothing is lost"
        )
    return lines
