"""A space made concrete: its backends, its settings and its tokenized examples."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import distributions
from itertools import chain, islice
from pathlib import Path
from typing import Any

from runners.backends import Backend, backend_name
from runners.backends.messages import Chunk, Setup
from runners.common.digests import decode_seed, digest
from runners.common.local_files import local_identity
from runners.common.sources import is_here, replace_paths
from runners.common.versions import code_version
from runners.models.trained import Trained, identity, trained_parameters
from runners.samplers.base import SAMPLERS, KnownParameters, Settings
from runners.tasks.base import decoding_stops
from runners.tasks.prompts import Problem
from runners.workers.capacity import Demand
from search.space.confirmation import ConfirmationSize
from search.space.domain import Domain, Point
from search.space.keeping import files_in
from search.space.model import (
    given_task,
    worker_demand,
    worker_setup,
)
from search.space.record import EarlierRun, LaunchPlan
from search.space.space import Space
from search.stats.metrics import Metric, reported_metrics

_LIBRARIES = ("dllm-search", "torch", "transformers", "optuna", "ray")


@dataclass(frozen=True)
class Workload:
    space: Space
    backends: Sequence[Backend]
    """The first gives the model's identity, and runs the samplers that are no backends."""
    domain: Domain
    baselines: Sequence[Point]
    problems: Mapping[str, Sequence[Problem]]
    """By split: `search`, `confirm` and perhaps `report` for a sweep, `test` for an evaluation."""
    setup: Mapping[str, Any]
    """What every decode depends on, but for the hardware."""
    scored: bool
    """Whether it has an accuracy. Prompts with no answers have none."""
    confirmation: ConfirmationSize | None = None
    """None for an evaluation."""
    seen_in_test: Sequence[int] = ()
    """The places of the test examples that its settings were, or would be, chosen on."""
    test_size: int = 0

    @property
    def backend(self) -> Backend:
        return self.backends[0]

    def backend_of(self, sampler: str) -> Backend:
        return backend_among(sampler, self.backends)

    def chunk(self, point: Point, problems: Sequence[Problem], samples: Iterable[int]) -> Chunk:
        """Return the work of decoding one sample of each problem with a setting."""
        seed, numbered = self.space.search.seed, zip(problems, samples, strict=False)
        return Chunk(
            point.sampler,
            replace_paths(point.parameters, self.space.copies),
            prompts=list(map(self.backend_of(point.sampler).prompt, problems)),
            seeds=[decode_seed(seed, problem.example.key, n) for problem, n in numbered],
            stops=decoding_stops(self.space.task),
        )

    def restart_key(self, point: Point) -> str:
        """Return a key that settings share if a worker needs no restart between them."""
        values = self.backend_of(point.sampler).restart_values(point.parameters)
        return digest([point.sampler, values]) if values else ""

    @property
    def unreported_counts(self) -> frozenset[str]:
        """The counts that no decode has. With several models loaded, no peak is a setting's own."""
        shared = frozenset.intersection(*(backend.missing_counts for backend in self.backends))
        return shared | {"peak_memory"} if self.backends[1:] else shared

    @property
    def is_causal(self) -> bool:
        return bool(self.backend.model and self.backend.model.causal)

    def check_settings(self, sampler: str, settings: Settings) -> None:
        self.backend_of(sampler).check_settings(settings, self.space.workers.batch_size)

    @property
    def known_parameters(self) -> KnownParameters:
        """Those of its folder, and of the samplers and pieces that are new there."""
        entries = [*self.space.samplers, *self.space.baselines]
        current = {k: v for entry in entries for k, v in entry.current_parameters.items()}
        return {**current, **entries[0].known}

    def configs_in(self, other: EarlierRun) -> dict[str, Point]:
        """Map the keys that its settings have in another run folder to those settings."""
        points, known = [*self.domain.points, *self.baselines], self.known_parameters
        if all(known.get(name, own) == own for name, own in other.known_parameters.items()):
            return {point.config: point for point in points}
        theirs = {
            entry.label: replace(entry, known=other.known_parameters)
            for entry in [*self.space.samplers, *self.space.baselines]
        }
        return {theirs[point.label].config_of(point): point for point in points}

    @cached_property
    def trained(self) -> list[tuple[str, Trained]]:
        """The trained files that its samplers name, each with the parameter that locates it."""
        named = {
            (replace_paths(point.parameters[name], self.space.copies), parameter): None
            for point in [*self.domain.points, *self.baselines]
            for name, parameter in trained_parameters(SAMPLERS[point.sampler].settings).items()
            if name in point.parameters
        }
        return list(named)

    @property
    def metrics(self) -> dict[str, Metric]:
        space = self.space
        first = [*space.named_metrics["objectives"], *space.named_metrics["constraints"]]
        reported = reported_metrics(first, space.task.samples, space.extras, self.scored)
        return reported | {name: space.metric(name) for name in first}

    @property
    def metrics_chosen_by(self) -> list[Metric]:
        """Those in its objectives, its constraints and its rule."""
        space = self.space
        named = map(space.metric, chain.from_iterable(space.named_metrics.values()))
        return [*named, *(rule.metric for rule in space.rule(self.scored).requirements)]

    def worker_setup(self) -> Setup:
        """Describe what its workers load, and refuse a sampler that they could not import."""
        space = self.space
        for entry in [*space.samplers, *space.baselines] if space.workers.ray else ():
            parts = [entry.sampler.decode, entry.sampler.settings, *entry.pieces]
            if any(part.__module__ == "__main__" for part in parts):
                raise entry.item.error(
                    f"Sampler '{entry.sampler.name}' is defined in this program, where Ray's "
                    "workers cannot see it. Set workers.ray: false, or put it in a plugin's file."
                )
        trained = {name: kind.locate(name) for name, kind in self.trained if not kind.shipped(name)}
        weights = self.setup["model"]["weights"]
        return worker_setup(space, self.backend, weights, trained, self.backends[1:])

    def worker_demand(self) -> Demand:
        return worker_demand(self.space.workers, self.backend)

    @property
    def setup_defaults(self) -> set[str]:
        """The dotted keys of `setup` that are at their default, which an older folder may lack."""
        nulls = {name for name, value in self.setup["task"].items() if value is None}
        return {f"task.{name}" for name in self.space.task.names_at_default() | nulls}

    @property
    def study_key(self) -> str:
        """A key that launches share if one Optuna study can hold their trials and values."""
        space = self.space.describe()
        pieces = [piece for entry in self.space.samplers for piece in entry.pieces]
        return digest(
            [
                [space[key] for key in ("samplers", "objectives", "constraints")],
                [[entry.version, *entry.axes] for entry in self.space.samplers],
                *sorted({p.registered_as + code_version(p, p.declared_version) for p in pieces}),
                [plugin.version for plugin in self.space.plugins],
                sorted({identity(kind.locate(source)) for source, kind in self.trained}),
                [(p.example.key, p.scorer) for p in self.problems.get("search", ())],
                [self.space.search.seed, self.space.task.samples, "test" in self.problems],
                *self._versions_of_files(),
            ]
        )

    def _versions_of_files(self) -> list[str]:
        """Digest the files, other than trained ones, whose content is in a setting's key."""
        paths = set()
        for entry in self.space.samplers:
            settings, trained = entry.sampler.settings, trained_parameters(entry.sampler.settings)
            own = [point.parameters for point in self.domain.points if point.label == entry.label]
            # Points have the defaults too, but may be only a sample of the listed values.
            used = {name: list({p.get(name) for p in own}) for name in settings.path_options()}
            for values in (entry.describe(), used):
                named = files_in(replace_paths(values, entry.copies), settings)
                paths |= {path for option, path in named if option not in trained}
        return sorted({local_identity(Path(path)) for path in paths if path and is_here(path)})

    def plan(self) -> LaunchPlan:
        space, entries = self.space, [*self.space.samplers, *self.space.baselines]
        versions = {
            name: found.version
            for name in _LIBRARIES
            for found in islice(distributions(name=name), 1)
        }
        return LaunchPlan(
            space=space.record,
            given_task=given_task(space, self.backend.model),
            searched={entry.label: list(entry.axes) for entry in space.samplers},
            baselines=[asdict(point) for point in self.baselines],
            evaluation="test" in self.problems,
            scored=self.scored,
            fills_length=space.task.fills_length,
            causal=self.is_causal,
            extras=[extra for extra in space.extras if extra.column.startswith("extra.")],
            scores=list(space.task.named_scores()),
            accuracy_label=space.task.accuracy_label(),
            searchable_in_test=len(self.seen_in_test),
            seen_in_test=list(self.seen_in_test),
            horizon=self.confirmation.horizon if self.confirmation else self.test_size,
            stored=space.stored,
            code_versions=space.code_versions,
            own_backends=sorted({entry.sampler.backend for entry in entries} - {""}),
            known_parameters={name: list(own) for name, own in self.known_parameters.items()},
            pinned_files={
                **(space.repeats.pinned_files if space.repeats else {}),
                **{name: own for name, kind in self.trained if (own := kind.pinned(name)) != name},
                **{name: own for entry in entries for name, own in entry.hub_commits.items()},
            },
            versions=versions | {"python": platform.python_version()},
        )


def backend_among(sampler: str, backends: Sequence[Backend]) -> Backend:
    names = [backend.name for backend in backends]
    return backends[names.index(backend_name(sampler, names))]
