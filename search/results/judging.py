"""Tests a run's reported settings against a `select` rule, and picks one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from search.results.measures import without
from search.results.tables import reported_records
from search.selection.pick import Pick, pick_setting
from search.selection.proof import ProofPlan, RuleEvidence, best_scoring
from search.space.selection import SelectRule
from search.stats.metrics import Records
from search.store.reader import Snapshot
from search.terms import Role, Verdict


@dataclass(frozen=True)
class Judgement:
    evidence: RuleEvidence
    verdicts: Mapping[str, Verdict]
    """By configuration. Empty if the rule has nothing to test."""
    configs: Mapping[int, str]
    """The configuration behind each row of the results. Bounds are left out."""
    feasible: frozenset[str]
    is_planned: bool
    """Whether the launch tested this very rule, and so spent its examples on it."""
    finalists: Mapping[str, Sequence[str]]
    """The configurations of each entry's finalists, by its label."""
    has_own_frontiers: bool

    @cached_property
    def pick(self) -> Pick | None:
        allowed = [config for config in self.evidence.records if config in self.feasible]
        curves = list(self.finalists.values()) if self.has_own_frontiers else []
        return pick_setting(self.evidence, self.verdicts, allowed, curves)

    def seems_to_meet(self, config: str) -> bool:
        """Say whether a setting's estimates are within the rule and the constraints."""
        return config in self.feasible and self.evidence.margin(config) >= 0

    def row_of(self, config: str) -> int:
        """Find a configuration's row. A finalist that equals a baseline is shown as the latter."""
        return max(row for row, own in self.configs.items() if own == config)


def judge(snapshot: Snapshot, results: pd.DataFrame, rule: SelectRule) -> Judgement | None:
    """Judge the rows of `results`. Returns None if the rule's baseline was not measured."""
    launch = snapshot.launch
    rows = results[results["role"] != Role.BOUND].to_dict("index")
    measured_settings = {int(str(number)): snapshot.setting(row) for number, row in rows.items()}
    split, records = reported_records(snapshot, measured_settings.values())
    if seen := launch.seen_in_test:
        unseen = {config: without(own, seen) for config, own in records.items()}
        if all(map(len, unseen.values())):
            records = unseen
        else:
            split = "search"
    configs = {number: setting.config for number, setting in measured_settings.items()}
    feasible = frozenset(configs[int(str(n))] for n, row in rows.items() if row["feasible"])
    is_planned = bool(
        split == "confirm" and launch.proof and rule.requirements == launch.rule().requirements
    )
    plan = (
        launch.proof if is_planned else _plan_afterwards(snapshot, rule, records, feasible, split)
    )
    assert plan is not None
    if rule.is_relative and plan.reference not in records:
        return None
    evidence = RuleEvidence(rule, plan, records)
    verdicts = evidence.verdicts() if rule.requirements else {}
    if split == "search" and not snapshot.reference and rule.is_relative:
        # The best of many search scores is too high, so even the reference proves nothing.
        verdicts[str(plan.reference)] = Verdict.UNPROVEN
    finalists = {
        str(label): [configs[number] for number in own.index]
        for label, own in results[results["role"] == Role.FINALIST].groupby("label", sort=False)
    }
    return Judgement(
        evidence, verdicts, configs, feasible, is_planned, finalists, launch.space.has_own_frontiers
    )


def _plan_afterwards(
    snapshot: Snapshot,
    rule: SelectRule,
    records: Mapping[str, Records],
    feasible: frozenset[str],
    split: str,
) -> ProofPlan:
    """Plan the tests of a rule that the launch did not test. Search examples prove nothing."""
    if snapshot.reference:
        reference: str | None = snapshot.reference.config
    else:
        reference = best_scoring(
            rule, records, [c for c in records if c in feasible] or list(records)
        )
    counts = {config: len(own) for config, own in records.items()}
    judged = len((snapshot.judged() | counts.keys()) - {reference})
    horizon = snapshot.launch.horizon if split != "search" else 0
    plan = ProofPlan.for_any_rule(counts, horizon, reference, judged)
    return plan.model_copy(update={"chains": []}) if split == "search" else plan
