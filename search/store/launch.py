"""A stored launch: what it set out to measure, and how it went."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dashboards.terms import Phase, Role, State, judged_score
from runners.common.records import SPECULATIVE_EXTRAS, Extra, NamedScore
from search.selection.proof import ProofPlan
from search.space.domain import Point
from search.space.sections import SelectSection
from search.space.selection import SelectRule, read_rule
from search.stats.metrics import (
    Metric,
    check_not_hidden,
    find_metric,
    is_hidden,
    reported_metrics,
    speed_metric,
)
from search.store.timing import SearchTiming


@dataclass(frozen=True, eq=False)
class Subject(Point):
    """A setting that the run measures: a trial, a baseline or a bound."""

    role: Role
    number: int | None = None
    state: State | None = None
    error: str | None = None
    """These three are a trial's."""


@dataclass(frozen=True)
class Launch:
    id: int
    started: str
    study: str
    description: dict[str, Any]
    """From `Workload.describe`."""
    phase: Phase
    finalists: list[int] | None
    errors: dict[str, str]
    setup: dict[str, Any]
    """The model and protocol, with the conditions of its timings."""
    parameters: frozenset[str]
    """The names of its trials' and baselines' parameters."""
    timing: SearchTiming
    scores: Mapping[str, Metric] = field(default_factory=dict, kw_only=True)
    """The means of its scores, suited to the values that those took."""
    confirmed: dict[str, int] | None
    """The examples that confirmation gave each configuration, once it has ended."""
    proof: ProofPlan | None
    chosen: dict[str, int] | None
    """In a matrix, by label, the trial that was measured on the split `report`."""

    @property
    def space(self) -> dict[str, Any]:
        return dict(self.description["space"])

    @property
    def is_evaluation(self) -> bool:
        return bool(self.description["evaluation"])

    @property
    def seen_in_test(self) -> list[int]:
        """Of an evaluation's examples, the places of those that its settings were chosen on."""
        return list(self.description.get("seen_in_test", ()))

    @property
    def scored(self) -> bool:
        return bool(self.description["scored"])

    @property
    def causal(self) -> bool:
        return bool(self.description["causal"])

    @cached_property
    def extras(self) -> list[Extra]:
        declared = [Extra(**fields) for fields in self.description.get("extras", ())]
        named = [NamedScore(**fields) for fields in self.description.get("scores", ())]
        return [*(SPECULATIVE_EXTRAS if self.causal else ()), *named, *declared]

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that were measured."""
        space = self.space
        first = [*space["objectives"], *space["constraints"]]
        metrics = reported_metrics(first, space["task"]["samples"], self.extras, self.scored)
        metrics |= self.scores
        if "accuracy" in metrics and metrics["accuracy"].is_graded:
            metrics = {n: m for n, m in metrics.items() if n in first or not n.startswith("pass@")}
        return {name: m for name, m in metrics.items() if not is_hidden(name, self.parameters)}

    @property
    def objectives(self) -> list[Metric]:
        return [self.metrics[name] for name in self.space["objectives"]]

    @property
    def score(self) -> Metric | None:
        return judged_score(self.space["objectives"], self.metrics)

    @property
    def speed(self) -> Metric:
        """The metric that speed-ups are in."""
        return speed_metric(self.space["objectives"])

    def rule(self, select: SelectSection | None = None) -> SelectRule:
        """Return the space's `select` rule, or else the given one, with its defaults."""
        select = select or SelectSection(**self.space["select"])
        return read_rule(select, self.objectives, self.score, self.metric)

    def metric(self, name: str) -> Metric:
        check_not_hidden(name, self.parameters)
        return self.scores.get(name) or find_metric(
            name, self.space["task"]["samples"], self.extras
        )
