"""A stored launch: what it set out to measure, and how it went."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from pydantic import InstanceOf

from runners.common.records import (
    SERVER_EXTRAS,
    SERVER_SAMPLERS,
    SPECULATIVE_EXTRAS,
    Conditions,
    Extra,
)
from search.selection.proof import ProofPlan
from search.space.domain import Point
from search.space.record import LaunchPlan
from search.space.sections import SelectSection
from search.space.selection import SelectRule, read_constraints, read_rule
from search.stats.constraints import Constraint
from search.stats.latency_model import LatencyModel
from search.stats.metrics import (
    Metric,
    find_metric,
    reported_metrics,
    speed_metric,
)
from search.terms import Phase, Role, State, judged_score


@dataclass(frozen=True, eq=False)
class MeasuredSetting(Point):
    """A setting that the run measures: a trial, a baseline or a bound."""

    role: Role
    number: int | None = None
    state: State | None = None
    error: str | None = None
    """These three are a trial's."""


@dataclass(frozen=True)
class SearchTiming:
    """Whether a launch's search takes measured or modelled seconds."""

    modelled: bool = False
    reason: str = ""
    """Why it is measured."""
    latency_model: LatencyModel | None = None
    calibrated_for: dict[str, str] = field(default_factory=dict)
    """The methods that the latency model was fitted for, each with the version of its code."""
    seconds_spent: float = 0.0
    """The worker time of calibration, in this launch and all before it."""

    def measured(self, reason: str) -> Self:
        return replace(self, modelled=False, reason=reason)


class Launch(LaunchPlan):
    """A run as its newest launch left it. Everything that reads a run starts from this."""

    id: int
    started: str
    study: str
    phase: Phase
    finalists: list[int] | None
    errors: dict[str, str]
    weights: str
    """The backend's identity: a hub model's id and commit, or a digest of a folder's files."""
    protocol: dict[str, Any]
    """The task's name, and how the model was asked."""
    conditions: Conditions
    has_short_batches: bool
    """Whether some decodes were timed in a batch smaller than `conditions` says."""
    missing_counts: frozenset[str]
    """The counts, such as `tokens_fed`, that were not recorded for some decodes."""
    timing: SearchTiming
    score_metrics: Mapping[str, InstanceOf[Metric]] = {}
    """The means of its scores, suited to the values that those took."""
    confirmed: dict[str, int] | None
    """The examples that confirmation has given each configuration, once all have some."""
    proof: ProofPlan | None
    chosen: dict[str, int] | None
    """In a matrix, by label, the trial that was measured on the split `report`."""

    @property
    def extras(self) -> list[Extra]:
        entries = [*self.space.samplers.values(), *self.space.baselines.values()]
        is_served = any(entry["sampler"] in SERVER_SAMPLERS for entry in entries)
        built_in = list(SPECULATIVE_EXTRAS if self.causal else ())
        built_in += [extra for extra in SERVER_EXTRAS if is_served and extra not in built_in]
        return [*built_in, *self.named_scores, *self.declared_extras]

    @property
    def constraints(self) -> list[Constraint]:
        return read_constraints(self.space.constraints, self.space.objectives, self.metric)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that were measured."""
        space = self.space
        first = [*space.objectives, *space.constraints]
        metrics = reported_metrics(first, space.task.samples, self.extras, self.scored)
        metrics |= self.score_metrics
        if "accuracy" in metrics and metrics["accuracy"].is_graded:
            metrics = {n: m for n, m in metrics.items() if n in first or not n.startswith("pass@")}
        return metrics

    @property
    def objectives(self) -> list[Metric]:
        return [self.metrics[name] for name in self.space.objectives]

    @property
    def score(self) -> Metric | None:
        return judged_score(self.space.objectives, self.metrics)

    @property
    def speed(self) -> Metric:
        """The metric that speed-ups are in."""
        return speed_metric(self.space.objectives)

    def rule(self, select: SelectSection | None = None) -> SelectRule:
        """Return the space's `select` rule, or else the given one, with its defaults."""
        return read_rule(select or self.space.select, self.objectives, self.score, self.metric)

    def metric(self, name: str) -> Metric:
        return self.score_metrics.get(name) or find_metric(
            name, self.space.task.samples, self.extras
        )
