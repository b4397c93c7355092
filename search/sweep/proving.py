"""Decodes further unseen examples, until the best setting that meets the rule is known."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np

from runners.common.digests import digest
from search.selection.forecast import HOPELESS, best_chain, chance_of_proof, with_neighbours
from search.selection.proof import Obstacle, ProofChain, ProofPlan, RuleEvidence, best_scoring
from search.stats.metrics import Floats, Records
from search.sweep.budget import Budget, total_cost
from search.sweep.measuring import Measurement
from search.sweep.spec import Decoder, Journal, SweepSpec
from search.terms import Verdict

_LEAST_GROWTH = 1.1
"""A last look that the budget cuts short is taken only if it has this many times the examples."""


class Proof:
    def __init__(
        self,
        spec: SweepSpec,
        decoder: Decoder,
        journal: Journal,
        budget: Budget,
        measurement: Measurement,
        groups: Sequence[Sequence[str]],
    ) -> None:
        """Take up or plan the tests. The best setting of each of the `groups` is wanted."""
        self._spec, self._journal, self._budget = spec, journal, budget
        self._measurement, self._groups = measurement, groups
        self._searched = {
            config: decoder.records(each.point, "search")
            for config, each in measurement.settings.items()
        }
        self._restarts = decoder.restarts
        self._exhausted: set[str] = set()
        records = measurement.records()
        reference = self._reference(records)
        requirements = [
            [requirement.metric.name, requirement.limit, requirement.is_relative]
            for requirement in spec.rule.requirements
        ]
        question = digest([requirements, reference, spec.examples_key, spec.size.horizon])
        self.plan = journal.earlier_proof(question) or ProofPlan(
            horizon=spec.size.horizon, reference=reference, question=question
        )
        self._add_look(spec.size.most)

    def evidence(self) -> RuleEvidence:
        return RuleEvidence(self._spec.rule, self.plan, self._measurement.records())

    def run(self) -> None:
        if self._has_reference():
            self._plan_chains()
        while self._has_reference():
            self.plan.obstacle = None
            wanted = self._next_looks()
            self._journal.save_proof(self.plan)
            # A test can take hours, so readers are shown it as it stands at each look.
            self._journal.note_confirmed(self._measurement.counts())
            if not (wanted := self._affordable(wanted)):
                break
            self._measurement.measure(wanted)
            records = self._measurement.records()
            self._exhausted |= {c for c, n in wanted.items() if len(records.get(c, ())) < n}
        self._journal.save_proof(self.plan)

    def _has_reference(self) -> bool:
        """Say whether the rule can be tested, which it cannot once its reference has failed."""
        return not self._spec.rule.is_relative or self.plan.reference in self._measurement.records()

    def _reference(self, records: Mapping[str, Records]) -> str | None:
        if self._spec.reference:
            return self._spec.reference.config
        pooled = {
            config: np.concatenate([own[: self._spec.size.least], self._searched[config]])
            for config, own in records.items()
        }
        finalists = [config for own in self._groups for config in own if config in records]
        return best_scoring(self._spec.rule, pooled, finalists)

    def _add_look(self, count: int) -> None:
        """Add a look, unless a setting is past it: later boundaries depend on the looks before."""
        if self.plan.furthest < count < self.plan.horizon and count not in self.plan.looks:
            self.plan.added_looks.append(count)

    def _plan_chains(self) -> None:
        """Add a chain for each group, unless an earlier launch planned for all these settings."""
        plan, evidence = self.plan, self.evidence()
        groups = [[c for c in own if c in evidence.records] for own in self._groups]
        candidates = sorted({config for own in groups for config in own})
        if set(candidates) <= set(plan.candidates):
            return
        error, verdicts = plan.error_for_new_chains, evidence.verdicts()
        merits = self._spec.rule.merits(evidence.records)
        reach = max(
            count for count in plan.looks if count <= max(self._spec.size.most, plan.looks[0])
        )

        def chance(config: str) -> float:
            # A later launch may go on to the horizon, so both ends count.
            ends = (
                self._chance(evidence, config, error / len(groups), last, False)
                for last in (reach, plan.horizon)
            )
            return sum(ends) / 2

        # A setting at which an earlier chain stands has its test there, and must not block another.
        chains, standing = [], set[str]()
        for chain in plan.chains:
            standing.update(chain.configs[: evidence.proven_in(chain) + 1])
        for own in groups:
            untested = [c for c in own if c not in standing and verdicts[c] is not Verdict.HOLDS]
            chains.append(
                best_chain(
                    {config: merits[config] for config in untested},
                    with_neighbours({config: chance(config) for config in untested}, merits),
                    self._secured(own, merits, verdicts),
                )
            )
        chains = list(filter(None, chains))
        plan.chains += [ProofChain(configs=chain, error=error / len(chains)) for chain in chains]
        plan.candidates, plan.revisions = candidates, plan.revisions + bool(chains)

    def _secured(
        self, group: Sequence[str], merits: Mapping[str, float], verdicts: Mapping[str, Verdict]
    ) -> float:
        """Return the merit of a group's best proven setting. A lone group has to beat them all."""
        rivals = group if self._groups[1:] else list(verdicts)
        return max((merits[c] for c in rivals if verdicts.get(c) is Verdict.HOLDS), default=0.0)

    def _chance(
        self, evidence: RuleEvidence, config: str, error: float, last: int, has_begun: bool = True
    ) -> float:
        """Forecast a setting's proof. Before a chain is fixed, no unseen score may be used."""
        reference, records = self.plan.reference or "", evidence.records
        used = None if has_begun else 0
        confirmed = records[config], records.get(reference)
        return chance_of_proof(
            evidence.requirements_of(config),
            (self._searched[config], self._searched.get(reference)),
            self.plan.critical_value(error, last),
            last,
            confirmed,
            used,
        )

    def _next_looks(self) -> dict[str, int]:
        """Return the examples that each setting under test should have next, and the reference."""
        plan, evidence, wanted = self.plan, self.evidence(), {}
        verdicts, merits = evidence.verdicts(), self._spec.rule.merits(evidence.records)
        reference = plan.reference if self._spec.rule.is_relative else None
        for chain in plan.chains:
            proven = evidence.proven_in(chain)
            chain.proven = max(chain.proven, proven)
            tested = [len(evidence.records.get(c, ())) for c in chain.configs[: proven + 1]]
            plan.furthest = max(plan.furthest, *tested)
            head, *later = chain.configs[proven:] or [""]
            group = next((own for own in self._groups if head in own), ())
            if not group or head not in verdicts or {head, reference} & self._exhausted:
                continue
            best = max(merits[config] for config in [head, *later] if config in merits)
            count = min(len(evidence.records[c]) for c in (head, reference or head))
            if (
                count >= plan.horizon
                or best <= self._secured(group, merits, verdicts)
                or all(requirement.metric.timed for requirement in evidence.requirements_of(head))
                or verdicts[head] is Verdict.FAILS
                or self._chance(evidence, head, chain.error, plan.horizon) < HOPELESS
            ):
                continue
            # A look that needs restarts decodes for at least twice as long as they take.
            least = min(count + max(2 * self._restarts.examples, 1), plan.horizon)
            following = next(look for look in plan.looks if look >= least)
            if count >= self._spec.size.most:
                plan.obstacle = Obstacle.CONFIRM
            else:
                wanted[head] = min(following, self._spec.size.most)
        if wanted and reference:
            wanted[reference] = max(wanted.values())
        return wanted

    def _affordable(self, wanted: Mapping[str, int]) -> dict[str, int]:
        """Cut the orders down to what the budget can pay for, and note which limit did that."""
        settings = self._measurement.settings

        def cost(most: int) -> Floats:
            return total_cost(
                self._budget.cost(settings[config].point, "confirm", min(count, most))
                for config, count in wanted.items()
            )

        most = max(wanted.values(), default=0)
        if not self._budget.is_limited or self._budget.fits(cost(most)):
            return dict(wanted)
        self.plan.obstacle = Obstacle(self._budget.broken_limit(cost(most)))
        most = bisect_left(range(most), True, key=lambda n: not self._budget.fits(cost(n))) - 1
        if most >= _LEAST_GROWTH * self.plan.furthest:
            self._add_look(most)
        most = max((look for look in self.plan.looks if look <= most), default=0)
        return {c: min(count, most) for c, count in wanted.items()} if cost(most)[0] else {}
