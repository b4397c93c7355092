"""Chooses a search's finalists: its frontier, and the settings that a proof may need."""

from collections.abc import Sequence

from search.selection.forecast import best_chain, chance_of_proof
from search.selection.proof import ProofPlan, best_scoring
from search.stats.constraints import meets_constraints
from search.stats.metrics import Records
from search.strategies.alike import distinct_outputs
from search.strategies.searcher import FrontierSearch, Searcher
from search.strategies.trial import Trial
from search.sweep.spec import SweepSpec

_MOST_CANDIDATES = 200


def frontier_finalists(
    spec: SweepSpec,
    searcher: Searcher,
    frontier: FrontierSearch,
    baseline: Records | None,
    least: int,
) -> list[Trial]:
    """Choose one frontier's finalists among the trials with at least `least` examples, best first.

    The strategy's own choice leans to settings on the edge of the rule, which can seldom be proven.
    So the chain of settings that is likeliest to end in a proof gets places too.
    """
    own, limit = searcher.finalists(frontier, least), searcher.goal.finalists
    is_whole_grid = spec.options.strategy == "grid" and len(frontier.domain.distinct) <= limit
    if is_whole_grid or not (spec.rule.requirements and spec.size.most):
        return own
    chain = _likeliest_chain(spec, searcher, frontier, baseline, least)
    if searcher.goal.weights:
        ranked = list(dict.fromkeys([*own[:1], *chain, *own]))[:limit]
    else:  # The strategy's first choices carry the curve, and its last one may close it.
        curve = [*own[: (limit + 1) // 2], *own[-1:]]
        ranked = list(dict.fromkeys([*curve, *chain[:1], *chain[::-1], *own]))[:limit]
    kept = distinct_outputs(ranked)
    return [trial for trial in ranked if trial in kept]


def _likeliest_chain(
    spec: SweepSpec,
    searcher: Searcher,
    frontier: FrontierSearch,
    baseline: Records | None,
    least: int,
) -> list[Trial]:
    """Plan the chain from the search's records.

    While `least` is 1, a trial is judged as if its few examples were typical of all, so that a
    promising one gets the rest.
    """
    goal, rule = searcher.goal, spec.rule
    measured = [
        t for t in frontier.first_trial_by_config.values() if t.examples >= least and not t.error
    ]
    trials = {
        t.point.config: t
        for t in _best_measured(measured)
        if meets_constraints(spec.constraints, t.records, baseline)
    }
    records = {config: trial.records for config, trial in trials.items()}
    reference, secured = baseline, None
    if reference is None and (secured := best_scoring(rule, records, _most_examples(trials))):
        reference = records[secured]
    if rule.is_relative and (reference is None or not len(reference)):
        return []
    merits = rule.merits(records if reference is None else records | {"": reference})
    plan = ProofPlan(horizon=spec.size.horizon)
    critical = plan.critical_value(
        plan.error_for_new_chains / len(searcher.frontiers), plan.horizon
    )
    chances = {
        config: chance_of_proof(
            rule.requirements,
            (own, reference),
            critical,
            plan.horizon,
            trust=goal.examples / len(own) if least == 1 else 1,
        )
        for config, own in records.items()
    }
    floor = merits.pop("", 0.0) if rule.is_relative and len(searcher.frontiers) == 1 else 0.0
    chain = best_chain({config: merits[config] for config in records}, chances, floor)
    return [trials[config] for config in dict.fromkeys(filter(None, [secured, *chain]))]


def _best_measured(trials: Sequence[Trial]) -> list[Trial]:
    return distinct_outputs(sorted(trials, key=lambda trial: -trial.examples)[:_MOST_CANDIDATES])


def _most_examples(trials: dict[str, Trial]) -> list[str]:
    most = max((trial.examples for trial in trials.values()), default=0)
    return [config for config, trial in trials.items() if trial.examples > most / 2]
