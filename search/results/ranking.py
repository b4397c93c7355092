"""Ranks the entries that each have a frontier, by the setting that the rule picks for each."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import pandas as pd
from scipy.special import ndtri

from dashboards.view import AUP
from search.results.judging import Judgement
from search.selection.pick import entry_pick
from search.stats.intervals import Interval, Z, paired_difference, paired_ratio
from search.stats.metrics import Metric, Records, decoded_alike
from search.store.launch import Launch
from search.terms import Role, Verdict


def entry_finalists(results: pd.DataFrame, judgement: Judgement) -> dict[str, list[str]]:
    """List each entry's finalists, as configurations."""
    finalists = results[results["role"] == Role.FINALIST]
    return {
        str(label): [judgement.configs[number] for number in own.index]
        for label, own in finalists.groupby("label", sort=False)
    }


def rank_entries(launch: Launch, results: pd.DataFrame, judgement: Judgement) -> list[str]:
    """Write a heading, then a line for each entry, best first."""
    finalists = entry_finalists(results, judgement)
    if not launch.space.has_own_frontiers or len(finalists) < 2:
        return []
    evidence, verdicts = judgement.evidence, judgement.verdicts
    picks = {
        label: entry_pick(evidence, verdicts, own, judgement.feasible)
        for label, own in finalists.items()
    }
    merits = evidence.rule.merits(evidence.records)
    meeting = [label for label, config in picks.items() if judgement.seems_to_meet(config)]
    ranked = sorted(meeting, key=lambda label: -merits[picks[label]])
    pairs = list(combinations(ranked, 2))
    is_confirmed = not results["split"].eq("search").any()
    widening = -float(ndtri(0.025 / max(len(pairs), 1))) / Z
    leads = {
        (first, second)
        for first, second in pairs
        if is_confirmed
        and _leads(launch, judgement, picks[first], picks[second], finalists[second], widening)
    }
    lines = [
        "The methods, ranked by the setting that the rule picks for each. "
        + (
            "Leads are significant at 95% over all pairs."
            if is_confirmed
            else "Unconfirmed results show no lead."
        )
    ]
    for place, label in enumerate(ranked, 1):
        figures = _figures(launch, results, judgement, label, picks[label])
        standing = f" {_standing(label, ranked, leads)}" if is_confirmed and pairs else ""
        lines.append(f"{place}. {label}: {figures}.{standing}")
    return lines + [
        f"Not ranked, as no finalist's estimate meets the rule: {label}, at "
        f"{_figures(launch, results, judgement, label, config)}."
        for label, config in picks.items()
        if label not in ranked
    ]


def _leads(
    launch: Launch,
    judgement: Judgement,
    leader: str,
    other: str,
    others: Sequence[str],
    widening: float,
) -> bool:
    """Say whether one entry's pick is shown to beat another entry.

    It has to beat every finalist there that may be as good a choice, and not only the one picked,
    or the luck of which setting was proven would pass for a lead.
    """
    records, score = judgement.evidence.records, launch.score

    def may_be_as_good(config: str) -> bool:
        if config not in judgement.feasible or judgement.verdicts.get(config) is Verdict.FAILS:
            return False
        return score is None or _side(score, records[leader], records[config], 1) <= 0

    rivals = {other, *filter(may_be_as_good, others)}
    weights = judgement.evidence.rule.ranked_by
    return all(_beats(weights, records[leader], records[rival], widening) for rival in rivals)


def _beats(weights: Mapping[Metric, float], own: Records, other: Records, widening: float) -> bool:
    sides = [_side(metric, own, other, widening) for metric in weights]
    return (
        max(sides) > 0
        and min(sides) >= 0
        and not (decoded_alike(own, other) and _is_near(own, other, weights))
    )


def _is_near(own: Records, other: Records, metrics: Mapping[Metric, float]) -> bool:
    """Say whether two settings differ by no more than speeds are known to."""
    return all(abs(math.log(paired_ratio(m, own, other).value)) < 0.05 for m in metrics if m.timed)


def _side(metric: Metric, own: Records, other: Records, widening: float) -> int:
    """Return 1 if the paired interval shows `own` to be better, -1 if worse, and otherwise 0."""
    if metric.is_score:
        gap = paired_difference(metric, own, other)
    else:
        ratio = paired_ratio(metric, own, other)
        gap = Interval(ratio.value - 1, ratio.low - 1, ratio.high - 1)
    low, high = (gap.value + widening * (end - gap.value) for end in (gap.low, gap.high))
    return ((low > 0) - (high < 0)) * (1 if metric.maximise else -1)


def _figures(
    launch: Launch, results: pd.DataFrame, judgement: Judgement, label: str, config: str
) -> str:
    own = results[results["role"].eq(Role.FINALIST) & results["label"].eq(label)]
    row = next(
        row for n, row in own.to_dict("index").items() if judgement.configs[int(str(n))] == config
    )
    metrics = dict.fromkeys([*filter(None, [launch.score]), *judgement.evidence.rule.ranked_by])
    parts = [f"{metric.format(row[metric.name])} {metric.label.lower()}" for metric in metrics]
    if judgement.verdicts.get(config) is Verdict.UNPROVEN:
        parts[-1] += " (unproven)"
    if math.isfinite(aup := row.get(AUP, math.nan)):
        parts.append(f"AUP {aup:,.0f}")
    return ", ".join(parts)


def _standing(label: str, ranked: Sequence[str], leads: set[tuple[str, str]]) -> str:
    led = [other for other in ranked if (label, other) in leads]
    tied = [o for o in ranked if o != label and not {(label, o), (o, label)} & leads]
    parts = [f"ties with {', '.join(tied)}"] if tied else []
    if led:
        below = set(ranked[ranked.index(label) + 1 :]) - set(tied)
        parts.append(
            "leads all others below"
            if len(led) > 3 and set(led) == below
            else f"leads {', '.join(led)}"
        )
    return f"It {', and '.join(parts)}." if parts else "It trails all above."
