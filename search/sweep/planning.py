"""Plans a space's sweep: its goal, and how its decodes are shared out."""

from collections.abc import Sequence
from dataclasses import replace

from runners.common.digests import digest
from runners.common.errors import InputError
from search.space.confirmation import ConfirmationSize
from search.space.domain import Domain
from search.space.entries import has_baseline
from search.space.sections import SearchSection
from search.space.selection import SelectRule, read_constraints
from search.space.space import Space
from search.space.workload import Workload
from search.stats.constraints import Constraint
from search.stats.metrics import Metric, speed_metric
from search.stats.sequential import FIRST_LOOK
from search.strategies import check_strategy
from search.strategies.racing.sampler import FIRST_EXAMPLES
from search.strategies.trial import Goal
from search.sweep.spec import Allocation, SweepSpec

_USUAL_CHAIN = 2
"""The finalists of a frontier that the budget expects to be tested on every unseen example."""


def plan_sweep(workload: Workload) -> SweepSpec:
    space, size = workload.space, workload.confirmation
    assert size is not None, "an evaluation has no sweep"
    allocation = allocate_budget(space, workload.domain, size)
    first = workload.problems["confirm"][: min(FIRST_LOOK, size.horizon)]
    return SweepSpec(
        space.search,
        workload.domain,
        workload.baselines,
        space_goal(space, workload.scored, allocation),
        _constraints(space),
        space.rule(workload.scored),
        speed_metric(space.named_metrics["objectives"]),
        allocation,
        size,
        space.workers.batch_size,
        # A causal model's times of drafting and verifying exist only for timed examples.
        times_all_common=workload.is_causal or space.has_restarts or space.needs_every_timing,
        examples_key=digest([(p.example.key, p.scorer) for p in first[:1]]),
        space=space.record,
    )


def allocate_budget(space: Space, domain: Domain, size: ConfirmationSize) -> Allocation:
    if not space.samplers:
        raise InputError(
            "An oracle is a bound, and is not searched. Add a sampler, or use `search eval`."
        )
    options, samples = space.search, space.task.samples
    parts = list(domain.by_frontier(options.frontiers == "each").values())
    frontiers, limit = len(parts), options.trial_limit
    if limit and limit < frontiers:
        raise InputError(f"search.trials is {limit}, too few for {frontiers} frontiers.")
    limit = limit and limit // frontiers
    if options.strategy == "grid":
        listed = [part.points[:limit] for part in parts]
    else:
        listed = [part.distinct[:limit] for part in parts]
    configs = [len({point.config for point in points}) for points in listed]
    baselines = len(space.baselines) * (options.examples + size.common + size.reported)
    search, finalists = sum(configs) * options.examples, min(options.finalists, max(configs))
    proof = (size.most - size.common) * (1 + sum(min(_USUAL_CHAIN, count) for count in configs))

    def confirmation(each: int) -> int:
        reported = len(space.samplers) * size.reported
        return sum(min(each, count) for count in configs) * size.common + reported

    if options.max_decodes:
        available = options.max_decodes // samples - baselines
        least = frontiers * options.examples
        if available < least + confirmation(1):
            trials = "one trial for each entry" if frontiers > 1 else "one trial"
            raise InputError(
                f"search.max_decodes is {options.max_decodes}, but the baselines, {trials} and "
                f"its confirmation take {(baselines + least + confirmation(1)) * samples}. "
                "Raise it, or lower search.examples or search.confirm."
            )
        # Confirmation is cut first, so that the search keeps at least half of the decodes.
        kept = max(min(search, available // 2), least)
        while finalists > 1 and confirmation(finalists) > available - kept:
            finalists -= 1
        proof = min(proof, max(available - confirmation(finalists) - kept, 0))
        search = min(search, available - confirmation(finalists) - proof)

    least_examples = options.examples
    if options.strategy == "auto":
        least_examples = min(FIRST_EXAMPLES, options.examples)
    unaffordable = max(sum(configs) - search // least_examples, 0)
    trials_planned = sum(map(len, listed)) - unaffordable
    allocation = Allocation(
        samples,
        trials_planned,
        search,
        baselines,
        finalists,
        confirmation(finalists),
        proof,
        frontiers,
    )
    check_strategy(options.strategy, len(space_goal(space, True, allocation).objectives))
    return allocation


def space_goal(space: Space, scored: bool, allocation: Allocation) -> Goal:
    """Return what each frontier's search is after, with its share of the trials."""
    options, rule = space.search, space.rule(scored)
    # Where each entry is given its one setting, that is confirmed even if it breaks a constraint.
    is_given = options.only_confirms(entry.axes for entry in space.samplers)
    constraints = [] if is_given else _constraints(space)
    goal = search_goal(options, space.objectives, constraints, rule, has_baseline(space.baselines))
    trials = options.trial_limit and options.trial_limit // allocation.frontiers
    return replace(goal, finalists=allocation.finalists, trials=trials)


def _constraints(space: Space) -> list[Constraint]:
    return read_constraints(space.constraints, space.named_metrics["objectives"], space.metric)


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
        constraints=[
            *constraints,
            *(requirement.widened(1e-9) for requirement in rule.requirements),
        ],
    )
