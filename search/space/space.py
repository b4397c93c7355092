"""A validated space, with its samplers and its task loaded."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from runners.backends import BACKENDS
from runners.common.digests import PLUGIN_STAMP
from runners.common.plugins import Plugin
from runners.common.records import Extra
from runners.common.registry import is_builtin_module
from runners.common.sections import ModelSection, WorkersSection
from runners.common.sources import Files, inverted, replace_paths
from runners.tasks import Task
from search.space.confirmation import ConfirmationSize
from search.space.domain import Domain, Point
from search.space.entries import (
    MAX_LISTED,
    Check,
    Entry,
    build_domain,
)
from search.space.record import EarlierRun, SpaceRecord, StoredSpace, TaskRecord
from search.space.sections import Bounds, SearchSection, SelectSection
from search.space.selection import SelectRule, read_rule
from search.stats.metrics import (
    MODELLED_METRICS,
    Metric,
    find_metric,
    reported_metrics,
    underlying_metric,
)
from search.terms import judged_score

Plain = TypeVar("Plain")


@dataclass(frozen=True)
class CommonSections:
    """What every command that runs a model takes, whether or not it has a space."""

    model: ModelSection
    task_name: str
    task: Task
    workers: WorkersSection
    plugins: Sequence[Plugin]
    copies: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """By its original path, each file that is read from a run's copy."""

    def as_named(self, values: Plain) -> Plain:
        """Name each copy by its original, so that no record depends on where a run's folder is."""
        named: Plain = replace_paths(values, inverted(self.copies))
        return named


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
    stored: StoredSpace | None = None
    kept: Sequence[Files] = ()
    """What its folder is to keep: the whole launch's space, and the copies that this names."""
    repeats: EarlierRun | None = None
    """The run that it was read from, whose commits it keeps."""

    @property
    def code_versions(self) -> dict[str, str]:
        """See `LaunchPlan.code_versions`."""
        entries = [*self.samplers, *self.baselines]
        versions = {plugin.name: plugin.version for plugin in self.plugins}
        for entry in (entry for entry in entries if _is_from_the_program(entry.sampler.decode)):
            versions[f"sampler {entry.sampler.name}"] = entry.version
        if _is_from_the_program(type(self.task)):
            versions[f"task {self.task_name}"] = self.task.scorer_version()
        return versions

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
        task = {"name": self.task_name, **self.task.model_dump(mode="json")}
        return SpaceRecord(
            name=self.name,
            model=self.model.model_copy(update={"path": self.as_named(self.model.path)}),
            task=TaskRecord(**self.as_named(task)),
            samplers={entry.label: entry.describe() for entry in self.samplers},
            baselines={entry.label: entry.describe() for entry in self.baselines},
            objectives=[metric.name for metric in self.objectives],
            constraints=dict(self.constraints),
            search=self.search,
            select=self.select,
            workers=self.workers,
            plugins=[plugin.name for plugin in self.plugins],
        )

    def describe(self) -> dict[str, Any]:
        """Return the space with every default filled in. It is itself a valid space file."""
        return self.record.as_file()


def _is_from_the_program(code: Any) -> bool:
    """Say whether a function or class is the user's, and in no plugin."""
    is_plugins = hasattr(sys.modules.get(code.__module__), PLUGIN_STAMP)
    return not (is_plugins or is_builtin_module(code.__module__))
