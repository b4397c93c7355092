"""A validated space, with its samplers and its task loaded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from runners.backends import BACKENDS
from runners.common.plugins import Plugin
from runners.common.records import Extra
from runners.tasks import Task
from search.space.confirmation import ConfirmationSize
from search.space.domain import Domain, Point
from search.space.entries import (
    MAX_LISTED,
    Check,
    Entry,
    build_domain,
)
from search.space.record import SpaceRecord, TaskRecord
from search.space.sections import Bounds, ModelSection, SearchSection, SelectSection, WorkersSection
from search.space.selection import SelectRule, read_rule
from search.stats.metrics import (
    MODELLED_METRICS,
    Metric,
    find_metric,
    reported_metrics,
    underlying_metric,
)
from search.terms import judged_score


@dataclass(frozen=True)
class CommonSections:
    """What every command that runs a model takes, whether or not it has a space."""

    model: ModelSection
    task_name: str
    task: Task
    workers: WorkersSection
    plugins: Sequence[Plugin]


@dataclass(frozen=True)
class Space(CommonSections):
    name: str
    samplers: Sequence[Entry]
    baselines: Sequence[Entry]
    """The oracles come last."""
    objectives: Sequence[Metric]
    constraints: Mapping[str, Bounds]
    search: SearchSection
    select: SelectSection
    extras: Sequence[Extra]
    """Those that its samplers and its task declare."""
    is_matrix_cell: bool = False
    launched_as: Sequence[str] = ()
    """The file or name that it was read from, and then its overrides."""

    @property
    def named_metrics(self) -> dict[str, list[str]]:
        """The metrics that each section names."""
        objectives = [metric.name for metric in self.objectives]
        return {
            "objectives": objectives,
            "constraints": [underlying_metric(name, objectives) for name in self.constraints],
            "select.weights": list(self.select.weights or ()),
        }

    @property
    def measured_only_metrics(self) -> list[str]:
        """Those that it chooses by, that depend on the hardware, and that no pass log gives."""
        named = dict.fromkeys(chain.from_iterable(self.named_metrics.values()))
        return [n for n in named if self.metric(n).timed and n not in MODELLED_METRICS]

    def metric(self, name: str) -> Metric:
        return find_metric(name, self.task.samples, self.extras)

    def rule(self, scored: bool = True) -> SelectRule:
        """Return `select` with its defaults. `scored` says whether the task has an accuracy."""
        names = self.named_metrics["objectives"]
        score = judged_score(names, reported_metrics(names, 1, self.extras, scored))
        return read_rule(self.select, self.objectives, score, self.metric)

    def confirmation_size(self, horizon: int, scored: bool = True) -> ConfirmationSize:
        """Size confirmation for a task with `horizon` unseen examples."""
        rows = self.workers.batch_size
        return ConfirmationSize.of(
            self.search,
            horizon,
            has_test=bool(self.rule(scored).requirements),
            is_rule_written=self.select.is_written,
            examples_per_batch=rows // math.gcd(rows, self.task.samples),
            has_restarts=self.has_restarts,
        )

    @property
    def has_restarts(self) -> bool:
        """Whether any of its samplers runs on a server that a worker starts."""
        return any(
            BACKENDS[entry.sampler.backend].restart_values({**entry.fixed, **entry.axes})
            for entry in [*self.samplers, *self.baselines]
            if entry.sampler.backend
        )

    @property
    def chooses_for_a_table(self) -> bool:
        """Whether it is a cell of a matrix that picks among settings on unseen examples."""
        is_searched = any(entry.axes for entry in self.samplers)
        return self.is_matrix_cell and is_searched and self.search.confirm != 0

    @property
    def needs_every_timing(self) -> bool:
        """Whether it chooses by a timed metric whose precision the speed-up's does not imply."""
        named = map(self.metric, chain.from_iterable(self.named_metrics.values()))
        return bool(self.measured_only_metrics) or any(metric.quantile for metric in named)

    @property
    def size(self) -> float:
        return sum(entry.size for entry in self.samplers)

    def domain(self, check: Check | None = None) -> Domain:
        wanted = MAX_LISTED if self.search.strategy == "grid" else self.search.trials or 0
        return build_domain(self.samplers, wanted, check)

    def baseline_points(self, check: Check | None = None) -> Sequence[Point]:
        return build_domain(self.baselines, 1, check).points

    @property
    def record(self) -> SpaceRecord:
        return SpaceRecord(
            name=self.name,
            model=self.model,
            task=TaskRecord(**{"name": self.task_name, **self.task.model_dump(mode="json")}),
            samplers={entry.label: entry.describe() for entry in self.samplers},
            baselines={entry.label: entry.describe() for entry in self.baselines},
            objectives=[metric.name for metric in self.objectives],
            constraints=dict(self.constraints),
            search=self.search,
            select=self.select,
            workers=self.workers,
            plugins=[plugin.path for plugin in self.plugins],
        )

    def describe(self) -> dict[str, Any]:
        """Return the space with every default filled in. It is itself a valid space file."""
        return self.record.as_file()
