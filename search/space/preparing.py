"""Turns a space into a `Workload`: inspects its model, tokenizes its examples and checks both."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product

from runners.backends import Backend
from runners.common.errors import InputError
from runners.models.model import ModelInfo
from runners.samplers.base import Settings
from runners.tasks import Splits
from runners.tasks.base import Example, has_accuracy
from runners.tasks.prompts import Problem, check_lengths, first_problems, report_too_long, tokenized
from search.space.confirmation import LONGEST_HORIZON
from search.space.entries import Entry
from search.space.model import (
    check_fits_this_machine,
    open_backends,
    require_tokenizer,
    stored_protocol,
)
from search.space.record import EarlierRun
from search.space.space import Space
from search.space.workload import Workload, backend_among
from search.stats.metrics import needs_accuracy

log = logging.getLogger(__name__)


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
    if earlier and earlier.setup:  # The folder's own results decide.
        space = replace(space, repeats=None)
    earlier = space.repeats or earlier
    space, backends = open_backends(space, named, earlier)
    if (model := backends[0].model) and here:
        check_fits_this_machine(space, model)
    samplers, baselines = (
        [_as_in_folder(entry, earlier) for entry in entries]
        for entries in (space.samplers, space.baselines)
    )
    space = replace(space, samplers=samplers, baselines=baselines)
    tokenizer = require_tokenizer(model) if model else backends[0].tokenizer()
    splits = space.task.load_for_tokenizer(tokenizer) if tokenizer else space.task.load()
    if not (splits.scored and has_accuracy(space.task)):
        _refuse_accuracy(space)
        splits = replace(splits, scored=False)
    return space, backends, splits


def _as_in_folder(entry: Entry, earlier: EarlierRun | None) -> Entry:
    """Give an entry the keys and the hub's commits that the run folder's results have."""
    earlier = earlier or EarlierRun()
    return replace(entry, known=earlier.known_parameters).at_commits(earlier.pinned_files)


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


def _prepare(
    space: Space,
    backends: Sequence[Backend],
    problems: Mapping[str, Sequence[Problem]],
    scored: bool,
) -> Workload:
    def check(sampler: str, settings: Settings) -> None:
        backend_among(sampler, backends).check_settings(settings, space.workers.batch_size)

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
