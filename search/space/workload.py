"""A space made concrete: its model inspected, examples tokenized, and all that can be checked."""

import logging
import platform
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import distributions
from itertools import chain, islice, product
from typing import Any

from runners.backends import Backend, backend_name
from runners.backends.messages import Chunk, Setup
from runners.common.digests import decode_seed, digest
from runners.common.errors import InputError
from runners.common.versions import code_version
from runners.models.model import ModelInfo
from runners.models.trained import Trained, identity, trained_parameters
from runners.samplers.base import SAMPLERS, KnownParameters, Settings
from runners.tasks import Splits
from runners.tasks.base import Example, decoding_stops, has_accuracy
from runners.tasks.prompts import Problem, check_lengths, first_problems, report_too_long, tokenized
from runners.workers.capacity import Demand
from search.space.confirmation import LONGEST_HORIZON, ConfirmationSize
from search.space.domain import Domain, Point
from search.space.model import (
    EarlierRun,
    check_fits_this_machine,
    given_task,
    open_backends,
    require_tokenizer,
    stored_protocol,
    worker_demand,
    worker_setup,
)
from search.space.record import LaunchPlan
from search.space.space import Space
from search.stats.metrics import Metric, needs_accuracy, reported_metrics

log = logging.getLogger(__name__)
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
        return _backend_of(sampler, self.backends)

    def chunk(self, point: Point, problems: Sequence[Problem], samples: Iterable[int]) -> Chunk:
        """Return the work of decoding one sample of each problem with a setting."""
        seed, numbered = self.space.search.seed, zip(problems, samples, strict=False)
        return Chunk(
            point.sampler,
            point.parameters,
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
            (point.parameters[name], parameter): None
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
            ]
        )

    def plan(self) -> LaunchPlan:
        space = self.space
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
            launched_as=list(space.launched_as),
            known_parameters={name: list(own) for name, own in self.known_parameters.items()},
            pinned_files={
                name: own for name, kind in self.trained if (own := kind.pinned(name)) != name
            },
            versions=versions | {"python": platform.python_version()},
        )


def prepare_sweep(space: Space, earlier: EarlierRun | None = None, here: bool = False) -> Workload:
    """`here` says that the workers will be on this machine, which must then hold the model."""
    space.task.check_can_score()
    space, backends, splits = _inspect(space, earlier, here)
    task, options, model = space.task, space.search, backends[0].model
    searched = first_problems(task, model, splits.search, options.examples, "search.examples")
    unseen = _usable(space, model, splits.confirm) if options.confirm else []
    if options.confirm == "auto" and not unseen:
        raise InputError(
            f"Task '{space.task_name}' has no unseen examples to confirm on. "
            "Give it more data, or set search.confirm: 0."
        )
    size, problems = space.confirmation_size(len(unseen), splits.scored), {"search": searched}
    if space.chooses_for_a_table:
        # The choice is made on search examples that the search itself leaves alone.
        taken = {example.key for example in splits.confirm} | {p.example.key for p in searched}
        spare = _usable(space, model, [e for e in splits.search if e.key not in taken])
        if len(spare) >= size.common:
            problems["report"] = first_problems(task, model, unseen, size.common, "search.confirm")
            unseen = spare[: len(unseen)]
            size = space.confirmation_size(len(unseen), splits.scored).with_report()
            size = replace(size, most=min(size.most, len(unseen)))
    count = size.most if options.confirm == "auto" or "report" in problems else options.confirm
    pool = unseen if count <= LONGEST_HORIZON else splits.confirm
    problems["confirm"] = first_problems(task, model, pool, count, "search.confirm")
    if {p.example.key for p in searched} & {p.example.key for p in problems["confirm"]}:
        raise InputError(f"Task '{space.task_name}' has an example in both search and confirm.")
    return replace(_prepare(space, backends, problems, splits.scored), confirmation=size)


def _usable(space: Space, model: ModelInfo | None, examples: Iterable[Example]) -> list[Example]:
    """List the examples within `task.max_prompt_tokens`, as far as a test of the rule can go."""
    if not space.task.max_prompt_tokens:
        return list(islice(examples, LONGEST_HORIZON))
    too_long: list[str] = []
    problems = list(islice(tokenized(space.task, model, examples, too_long), LONGEST_HORIZON))
    report_too_long(too_long)
    return [problem.example for problem in problems]


def prepare_evaluation(
    space: Space,
    limit: int | None,
    earlier: EarlierRun | None = None,
    here: bool = False,
    chosen_on: Collection[str] = (),
) -> Workload:
    """`chosen_on` are the keys of prompts that a run is known to have chosen its settings on."""
    space.task.check_can_score()
    for entry in space.samplers:
        for name in entry.axes:
            raise entry.item.entries()[name].error("An evaluation takes one value, not several.")
    space, backends, splits = _inspect(space, earlier, here)
    model = backends[0].model
    test = first_problems(space.task, model, splits.test, limit, "--examples")
    if not test:
        raise InputError(f"Task '{space.task_name}' has no test examples.")
    # The file of a chosen setting says how many examples of each kind its choice saw.
    confirmed = space.search.confirm if space.search.confirm != "auto" else 0
    counts = [(splits.search, space.search.examples), (splits.confirm, confirmed)]
    seen = set(chosen_on)
    for examples, count in [] if space.is_matrix_cell else counts:
        seen |= {p.example.key for p in islice(tokenized(space.task, model, examples, []), count)}
    return replace(
        _prepare(space, backends, {"test": test}, splits.scored),
        seen_in_test=[place for place, problem in enumerate(test) if problem.example.key in seen],
        test_size=len(splits.test),
    )


def _inspect(
    space: Space, earlier: EarlierRun | None, here: bool
) -> tuple[Space, list[Backend], Splits]:
    named = [entry.sampler for entry in [*space.samplers, *space.baselines]]
    space, backends = open_backends(space, named, earlier)
    if (model := backends[0].model) and here:
        check_fits_this_machine(space, model)
    if earlier:
        samplers, baselines = (
            [
                replace(entry, known=earlier.known_parameters).at_commits(earlier.pinned_files)
                for entry in entries
            ]
            for entries in (space.samplers, space.baselines)
        )
        space = replace(space, samplers=samplers, baselines=baselines)
    tokenizer = require_tokenizer(model) if model else backends[0].tokenizer()
    splits = space.task.load_for_tokenizer(tokenizer) if tokenizer else space.task.load()
    if not (splits.scored and has_accuracy(space.task)):
        _refuse_accuracy(space)
        splits = replace(splits, scored=False)
    return space, backends, splits


def _refuse_accuracy(space: Space) -> None:
    named = space.named_metrics.items()
    uses = [
        f"{n} in {key}" for key, names in named for n in names if needs_accuracy(space.metric(n))
    ]
    rules = space.select.model_dump(include={"max_drop", "min_accuracy"}, exclude_none=True)
    if not has_accuracy(space.task):
        if uses := uses + [f"select.{rule}" for rule in rules if rule == "min_accuracy"]:
            first = space.task.named_scores()[0]
            why = "Lower is better in" if first.better == "lower" else "No mean of rows gives"
            raise InputError(
                f"{why} the task's first score, {first.column}, so it is no accuracy and "
                f"cannot serve {', '.join(uses)}. Use its own name in objectives or constraints."
            )
    elif uses := uses + [f"select.{rule}" for rule in rules]:
        raise InputError(
            f"The data has prompts but no answers, so it cannot serve {', '.join(uses)}. "
            "Name the answers' column in task.answer_column, or measure speed alone, as in "
            "--set objectives=tokens_per_second."
        )


def _backend_of(sampler: str, backends: Sequence[Backend]) -> Backend:
    names = [backend.name for backend in backends]
    return backends[names.index(backend_name(sampler, names))]


def _prepare(
    space: Space,
    backends: Sequence[Backend],
    problems: Mapping[str, Sequence[Problem]],
    scored: bool,
) -> Workload:
    def check(sampler: str, settings: Settings) -> None:
        _backend_of(sampler, backends).check_settings(settings, space.workers.batch_size)

    backend = backends[0]
    for each, problem in product(backends, chain.from_iterable(problems.values())):
        each.prompt(problem)  # It refuses a prompt that it cannot send.
    domain, baselines = space.domain(check), space.baseline_points(check)
    for line in domain.why_left_out():
        log.info("Combinations left out: %s", line)
    for entry in [*space.samplers, *space.baselines]:
        own = [p.parameters for p in [*domain.points, *baselines] if p.label == entry.label]
        given = {**entry.fixed, **entry.axes}
        if idle := [n for n, v in given.items() if v is not None and not any(n in p for p in own)]:
            log.warning("'%s' has no setting that uses %s.", entry.label, ", ".join(idle))
    gen_length = max(point.parameters["gen_length"] for point in [*domain.points, *baselines])
    if backend.model:
        check_lengths(backend.model, [p for split in problems.values() for p in split], gen_length)
    setup = {
        "model": {"weights": backend.identity()},
        "task": stored_protocol(space, backend.model),
    }
    return Workload(space, backends, domain, baselines, problems, setup, scored)
