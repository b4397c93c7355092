"""Tests which settings meet a `select` rule, with at most a 5% chance of any false "holds".

Settings are tested in chains, whose order is fixed before the unseen examples are scored. Each
chain has a share of the error. Its settings are tested one after another at that whole share, and
the first that is not proven ends the chain, so no correction is needed within it (Learn-then-Test,
Angelopoulos et al. 2021).

A part of the error is kept for later launches in the same folder, which may bring new finalists.
A chain that was proven to its end gives its share back.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from functools import cache
from typing import Self

from pydantic import BaseModel

from search.space.selection import SelectRule
from search.stats.constraints import Constraint
from search.stats.intervals import Z, interval, ratio_interval
from search.stats.metrics import Records
from search.stats.sequential import Sample, critical_values, looks
from search.terms import Verdict

ERROR = 0.05
_KEPT_FOR_LATER = 0.004


class Obstacle(StrEnum):
    """What ended confirmation while a setting could still have been proven."""

    CONFIRM = "search.confirm"
    DECODES = "search.max_decodes"
    HOURS = "search.max_worker_hours"


class ProofChain(BaseModel):
    configs: list[str]
    error: float
    proven: int = 0
    """How many of its settings, from the first, have been shown to meet the rule."""


class ProofPlan(BaseModel):
    """The tests of one rule against one reference, over all the launches in a folder."""

    horizon: int
    """The number of unseen examples that the task has."""
    reference: str | None = None
    """The configuration that `max_drop` is measured from."""
    question: str = ""
    """A digest of the rule, the reference and the examples."""
    chains: list[ProofChain] = []
    candidates: list[str] = []
    """The configurations that the newest chains were chosen from."""
    revisions: int = 0
    """How many launches have added chains."""
    added_looks: list[int] = []
    furthest: int = 0
    """The most examples on which any setting has been tested."""
    obstacle: Obstacle | None = None

    @classmethod
    def for_any_rule(
        cls, counts: Mapping[str, int], horizon: int, reference: str | None, judged: int
    ) -> Self:
        """Plan tests of a rule that no launch planned for, on settings with these counts.

        The error is split equally among all the `judged` settings that have had these examples.
        """
        error = ERROR / max(judged, 1)
        return cls(
            horizon=max(horizon, *counts.values()),
            reference=reference,
            chains=[ProofChain(configs=[config], error=error) for config in counts],
            added_looks=sorted(set(counts.values())),
        )

    @property
    def looks(self) -> tuple[int, ...]:
        return looks(self.horizon, self.added_looks)

    def critical_value(self, error: float, look: int) -> float:
        return critical_values(self.looks, error)[look]

    @property
    def error_for_new_chains(self) -> float:
        held = sum(chain.error for chain in self.chains if chain.proven < len(chain.configs))
        return ERROR - held - _KEPT_FOR_LATER / (self.revisions + 1)


class RuleEvidence:
    """What the settings' records on unseen examples show about a rule."""

    def __init__(
        self,
        rule: SelectRule,
        plan: ProofPlan,
        records: Mapping[str, Records],
        population: float = math.inf,
    ) -> None:
        """`population` counts the examples that a true score is over. In a table it is finite."""
        self.rule, self.plan, self.records, self._population = rule, plan, records, population
        self._sample = cache(self._read_sample)

    def verdicts(self) -> dict[str, Verdict]:
        proven = {c for chain in self.plan.chains for c in chain.configs[: self.proven_in(chain)]}
        found = dict.fromkeys(self.records, Verdict.UNPROVEN)
        for config in found:
            if config in proven or not self.requirements_of(config):
                found[config] = Verdict.HOLDS
            elif self.is_refuted(config):
                found[config] = Verdict.FAILS
        return found

    def proven_in(self, chain: ProofChain) -> int:
        """Count the settings at the start of a chain that pass. A removed one keeps its result."""
        for place, config in enumerate(chain.configs):
            if config not in self.records:
                if place >= chain.proven:
                    return place
            elif not all(
                self._passes(config, requirement, chain.error)
                for requirement in self.requirements_of(config)
            ):
                return place
        return len(chain.configs)

    def is_refuted(self, config: str) -> bool:
        """Say whether a setting's own 95% interval lies wholly on the wrong side of a limit."""
        return self.margin(config) <= -Z

    def requirements_of(self, config: str) -> Sequence[Constraint]:
        """List what a setting must show. The reference needs no comparison with itself."""
        is_reference = config == self.plan.reference
        return [
            requirement
            for requirement in self.rule.requirements
            if not (is_reference and requirement.is_relative)
        ]

    def margin(self, config: str) -> float:
        """Return by how many standard errors a setting's estimates clear the nearest limit."""
        nearest = min(
            (self._statistic(config, b) for b in self.requirements_of(config)), default=math.inf
        )
        unknown = max(1 - len(self.records[config]) / self._population, 1e-12)
        return (nearest + 1e-5) / math.sqrt(unknown) if unknown < 1 else nearest

    def bound(self, config: str, requirement: Constraint) -> float:
        """Return the worst value of a limited quantity that the setting's tests leave possible."""
        error = self._error_of(config)
        if requirement.metric.timed:
            return ratio_interval(requirement.metric, self.records[config], error).low
        sample, critical = (
            self._sample(config, requirement),
            critical_values(self.plan.looks, error),
        )
        bounds = (sample.first(n).lower_bound(critical[n]) for n in self._looks_of(sample))
        return requirement.sign * max(bounds, default=sample.lowest)

    def _error_of(self, config: str) -> float:
        own = [chain.error for chain in self.plan.chains if config in chain.configs]
        return max(own, default=ERROR / len(self.records))

    def _passes(self, config: str, requirement: Constraint, error: float) -> bool:
        if requirement.metric.timed:  # Timing ends on its precision alone, so there is one look.
            least = ratio_interval(requirement.metric, self.records[config], error).low
            return least >= requirement.limit
        sample, critical = (
            self._sample(config, requirement),
            critical_values(self.plan.looks, error),
        )
        return any(
            sample.first(count).statistic(requirement.sign * requirement.limit) >= critical[count]
            for count in reversed(self._looks_of(sample))
        )

    def _statistic(self, config: str, requirement: Constraint) -> float:
        if not requirement.metric.timed:
            return self._sample(config, requirement).statistic(requirement.sign * requirement.limit)
        value, spread = self._speed(config, requirement)
        if not value > 0:
            return -math.inf
        # With too few timed batches for an interval, the estimate's side is all that is known.
        return math.log(value / requirement.limit) / (
            1e9 if math.isnan(spread) else max(spread, 1e-9)
        )

    def _speed(self, config: str, requirement: Constraint) -> tuple[float, float]:
        """Return a timed metric's value, and the standard error of its logarithm."""
        span = interval(requirement.metric, self.records[config])
        return span.value, math.log(span.value / span.low) / Z if span.value > 0 else math.nan

    def _looks_of(self, sample: Sample) -> Sequence[int]:
        return [count for count in self.plan.looks if count <= len(sample.values)]

    def _read_sample(self, config: str, requirement: Constraint) -> Sample:
        return requirement.sample(self.records[config], self.records.get(self.plan.reference or ""))


def best_scoring(
    rule: SelectRule, records: Mapping[str, Records], among: Collection[str]
) -> str | None:
    """Choose the reference of a run with no baseline. Of equal scores, the slowest is safest."""
    requirement = next(
        (requirement for requirement in rule.requirements if requirement.is_relative), None
    )
    if requirement is None or not among:
        return None
    shared = min(len(records[config]) for config in among)
    merits = rule.merits({config: records[config] for config in among})
    return max(
        among,
        key=lambda c: (
            requirement.sign * requirement.metric.value(records[c][:shared]),
            -merits[c],
        ),
    )
