"""Picks the one setting to recommend, from what the tests have shown."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from search.selection.forecast import with_neighbours
from search.selection.proof import RuleEvidence
from search.terms import Verdict

_CAUTIOUS_MARGIN = 1.0
"""The standard errors by which an unproven pick should clear the rule."""


@dataclass(frozen=True)
class Pick:
    config: str
    verdict: Verdict | None
    """None if the rule only weighs metrics, and so has nothing to test."""
    better_unproven: str | None = None
    """A setting that would be picked over it, were that setting proven."""


def pick_setting(
    evidence: RuleEvidence,
    verdicts: Mapping[str, Verdict],
    allowed: Collection[str],
    curves: Sequence[Sequence[str]] = (),
) -> Pick | None:
    """Pick the best of the `allowed` settings that is proven or, failing that, a cautious one.

    The reference meets `max_drop` by definition, so it is picked only if no better one seems to.
    `curves` are the finalists of each entry, where each has a frontier. One method's results say
    nothing of another's, so the cautious choice is then made among the entries' own picks.
    The finalists of a shared frontier count as one curve, which errs towards a slower setting.
    """
    merits = evidence.rule.merits(evidence.records)
    ranked = sorted(allowed, key=merits.__getitem__, reverse=True)
    if not evidence.rule.requirements:
        return Pick(ranked[0], None) if ranked else None
    doubtful = _behind_a_longer_test(evidence, verdicts, ranked)
    ranked = [config for config in ranked if verdicts[config] is not Verdict.FAILS]
    chosen = next((config for config in ranked if verdicts[config] is Verdict.HOLDS), None)
    if chosen is None or not evidence.requirements_of(chosen):
        better = ranked[: ranked.index(chosen)] if chosen else ranked
        if curves:
            picks = {entry_pick(evidence, verdicts, curve, allowed) for curve in curves}
            doubtful = {config for curve in curves for config in curve} - picks
        better = [c for c in better if c not in doubtful] or ([] if chosen else better)
        least_margin = 0 if chosen else None
        chosen = _cautious_choice(evidence, better, least_margin, not curves) or chosen
    if chosen is None:
        return None
    better = ranked[: ranked.index(chosen)]
    # Of these, the best whose estimate meets the rule is named, or else the nearest to it.
    named = max(better, key=lambda config: min(evidence.margin(config), 0), default=None)
    return Pick(chosen, verdicts[chosen], named)


def entry_pick(
    evidence: RuleEvidence,
    verdicts: Mapping[str, Verdict],
    finalists: Sequence[str],
    feasible: Collection[str],
) -> str:
    """Pick among one entry's finalists. If the rule allows none, take the one nearest to it."""
    pick = pick_setting(evidence, verdicts, [config for config in finalists if config in feasible])
    return pick.config if pick else max(finalists, key=evidence.margin)


def _behind_a_longer_test(
    evidence: RuleEvidence, verdicts: Mapping[str, Verdict], ranked: Sequence[str]
) -> set[str]:
    """Find the settings that rank above one which far more examples could not prove.

    Their own few examples are likelier to have been lucky than to show a safer setting.
    """
    found, longest = set(), 0
    for config in reversed(ranked):
        count = len(evidence.records[config])
        if 2 * count < longest:
            found.add(config)
        if evidence.plan.chains and verdicts[config] is not Verdict.HOLDS:
            longest = max(longest, count)
    return found


def _cautious_choice(
    evidence: RuleEvidence, ranked: list[str], least_margin: float | None, is_one_curve: bool
) -> str | None:
    """Choose the best setting that clears the rule by a margin, or else the safest."""
    own = {config: float(np.clip(evidence.margin(config), -4, 4)) for config in ranked}
    tempered = own
    if is_one_curve:  # A setting that looks safer than the slower ones was probably lucky.
        tempered = with_neighbours(own, {config: -place for place, config in enumerate(ranked)})
    margins = {config: min(own[config], tempered[config]) for config in ranked}
    if least_margin is not None:
        margins = {
            config: margin for config, margin in margins.items() if own[config] >= least_margin
        }
    enough = min(_CAUTIOUS_MARGIN, max(margins.values(), default=0))
    return next((config for config, margin in margins.items() if margin >= enough), None)
