"""Ranks a run's methods by the setting that the rule picks for each, and finds their ties."""

import math
from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from dashboards.answer import Statement, Topic
from dashboards.view import AUP
from search.results.judging import Judgement
from search.results.leads import beats, side
from search.results.measures import Row
from search.selection.pick import entry_pick
from search.stats.batches import timed_groups
from search.store.launch import Launch
from search.terms import Role, Verdict

_FEW_BATCHES = 8


class Ranking:
    def __init__(self, launch: Launch, results: pd.DataFrame, judgement: Judgement) -> None:
        self._launch, self._results, self._judgement = launch, results, judgement
        self._finalists, evidence = judgement.finalists, judgement.evidence
        self._picks = {
            label: entry_pick(evidence, judgement.verdicts, own, judgement.feasible)
            for label, own in self._finalists.items()
        }
        merits = evidence.rule.merits(evidence.records)
        meeting = [label for label, pick in self._picks.items() if judgement.seems_to_meet(pick)]
        self._ranked = sorted(meeting, key=lambda label: -merits[self._picks[label]])
        self._baselines = {
            label: config
            for number, label in results["label"][results["role"].eq(Role.BASELINE)].items()
            if judgement.seems_to_meet(config := judgement.configs[int(str(number))])
        }
        self._is_confirmed = not results["split"].eq("search").any()

    def lines(self) -> list[str]:
        """Where each entry has a frontier, write a heading, then a line for each, best first."""
        if not self._launch.space.has_own_frontiers or len(self._finalists) < 2:
            return []
        ranked, picks = self._ranked, self._picks
        leads = {
            (first, second)
            for first, second in combinations(ranked, 2)
            if self._is_confirmed and self.leads(picks[first], picks[second], second)
        }
        basis = (
            "Leads are significant at 95% over all pairs."
            if self._is_confirmed
            else "Unconfirmed results show no lead."
        )
        lines = [f"Each method's pick, ranked by its estimate. {basis}"]
        for place, label in enumerate(ranked, 1):
            is_compared = self._is_confirmed and len(ranked) > 1
            standing = f" {_standing(label, ranked, leads)}" if is_compared else ""
            lines.append(f"{place}. {label}: {self._figures(label)}.{standing}")
        if others := [self._score_of(label) for label in picks if label not in ranked]:
            lines.append(f"Not ranked, as no estimate meets the rule: {', '.join(others)}.")
        return lines

    def ties_with(self, pick: str) -> Statement | None:
        """Name the other methods and baselines that neither lead the pick nor trail it.

        Only those whose estimates meet the rule are compared.
        """
        judgement, results = self._judgement, self._results
        row = results.loc[judgement.row_of(pick)].to_dict()
        entry = row["label"] if row["role"] == Role.FINALIST else None
        rivals = [(label, self._picks[label], label) for label in self._ranked if label != entry]
        rivals_as_baselines = [
            (f"the baseline '{label}'", config, None)
            for label, config in self._baselines.items()
            if config != pick
        ]
        compared: list[tuple[str, str, str | None]] = [*rivals, *rivals_as_baselines]
        if not (compared and self._is_confirmed):
            return None
        not_led = [rival for rival in compared if not self.leads(pick, *rival[1:])]
        tied = [
            name + (" (unproven)" if judgement.verdicts.get(config) is Verdict.UNPROVEN else "")
            for name, config, _ in not_led
            if not self.leads(config, pick, entry)
        ]
        if names := ", ".join(tied):
            text = f"{names}. The measurements cannot tell which is better{self._why_tied(pick)}."
            return Statement(Topic.TIES, text, names)
        # A better setting that is unproven has a statement of its own, as has a baseline that wins.
        if not_led or entry is None or len(compared) == len(rivals_as_baselines) == 1:
            return None
        text = "None. It leads every other method and baseline whose estimate meets the rule."
        return Statement(Topic.TIES, text, "None")

    def _why_tied(self, pick: str) -> str:
        """Blame too few timed batches, on which even a manyfold speed-up shows no lead."""
        evidence = self._judgement.evidence
        for metric in (metric for metric in evidence.rule.ranked_by if metric.timed):
            batches = len(set(timed_groups(metric.measured(evidence.records[pick]))))
            if batches < _FEW_BATCHES:
                return f", with so few timed batches ({batches})"
        return ""

    def leads(self, leader: str, other: str, entry: str | None) -> bool:
        """Say whether one setting is shown to beat another, which is the pick of `entry`, if any.

        It has to beat every finalist there that may be as good a choice, and not only the one
        picked, or the luck of which setting was proven would pass for a lead.
        """
        judgement, score = self._judgement, self._launch.score
        records, weights = judgement.evidence.records, judgement.evidence.rule.ranked_by

        def may_be_as_good(config: str) -> bool:
            if config not in judgement.feasible or judgement.verdicts.get(config) is Verdict.FAILS:
                return False
            return score is None or side(score, records[leader], records[config]) <= 0

        rivals = {other, *filter(may_be_as_good, self._finalists.get(entry or "", ()))}
        methods = len(self._ranked) + len(self._baselines)
        return all(beats(weights, records[leader], records[c], methods) for c in rivals)

    def _row(self, label: str) -> Row:
        results = self._results
        own = results[results["role"].eq(Role.FINALIST) & results["label"].eq(label)]
        return own.iloc[self._finalists[label].index(self._picks[label])].to_dict()

    def _score_of(self, label: str) -> str:
        score = self._launch.score
        return f"{label} ({score.format(self._row(label)[score.name])})" if score else label

    def _figures(self, label: str) -> str:
        judgement, config, row = self._judgement, self._picks[label], self._row(label)
        score = self._launch.score
        metrics = dict.fromkeys([*filter(None, [score]), *judgement.evidence.rule.ranked_by])
        parts = [metric.in_words(row[metric.name]) for metric in metrics]
        if judgement.verdicts.get(config) is Verdict.UNPROVEN:
            parts[-1] += " (unproven)"
        if math.isfinite(aup := row.get(AUP, math.nan)):
            parts.append(f"AUP {aup:,.0f}")
        return ", ".join(parts)


def _standing(label: str, ranked: Sequence[str], leads: set[tuple[str, str]]) -> str:
    led = [other for other in ranked if (label, other) in leads]
    tied = [o for o in ranked if o != label and not {(label, o), (o, label)} & leads]
    if len(tied) > max(3, len(ranked) // 2):
        leading = [other for other in ranked if (other, label) in leads]
        named = [f"{v} {', '.join(own)}" for v, own in (("trails", leading), ("leads", led)) if own]
        if not named:
            return "It ties with all."
        return f"It {', '.join(named)}, and ties with the rest."
    parts = [f"ties with {', '.join(tied)}"] if tied else []
    if led:
        below = set(ranked[ranked.index(label) + 1 :]) - set(tied)
        parts.append(
            "leads all others below"
            if len(led) > 3 and set(led) == below
            else f"leads {', '.join(led)}"
        )
    return f"It {', and '.join(parts)}." if parts else "It trails all above."
