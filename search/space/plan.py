"""Reads what a command is to run, a space or a matrix, and names the overrides that do nothing."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runners.common.errors import InputError
from search.space.cells import INDEX, read_index
from search.space.layers import NAMED_BY_USERS, Source, default_name, read_layers, read_override
from search.space.load import load_space
from search.space.matrix import Matrix, read_matrix
from search.space.space import Space

log = logging.getLogger(__name__)
Plan = Space | Matrix


def load_plan(
    source: Source,
    overrides: Sequence[str] = (),
    flags: Sequence[str] = (),
    for_cluster: bool = False,
) -> Plan:
    """Read the space. `flags` are overrides that a command's own options stand for."""
    if isinstance(overrides, str):
        raise InputError(f"overrides is a list of KEY=VALUE texts, as in [{overrides!r}].")
    if isinstance(source, str) and source == INDEX and (index := read_index(Path())):  # in a job
        spaces = [replace(load_space(c.space_file), is_matrix_cell=True) for c in index.cells]
        return Matrix(index.name, index.cells, spaces)
    root, name = read_layers(source, ()), default_name(source)

    def load(given: Sequence[str]) -> Plan:
        return read_matrix(root, [*flags, *given], name, for_cluster)

    plan = load(overrides)
    with _silenced():
        notices = [
            text for n in range(len(overrides)) for text in _effects(plan, overrides, n, load)
        ]
    if len({space.task.gen_length for space in spaces_of(plan)}) > 1:
        notices += [text for space in spaces_of(plan) for text in _own_lengths(space)]
    for text in dict.fromkeys(notices):
        log.warning(text)
    if not isinstance(source, str | Path):
        return plan
    given = (str(Path(source).resolve() if Path(source).is_file() else source), *overrides)
    if isinstance(plan, Matrix):
        return replace(plan, spaces=[replace(space, launched_as=given) for space in plan.spaces])
    return replace(plan, launched_as=given)


def spaces_of(plan: Plan) -> Sequence[Space]:
    return plan.spaces if isinstance(plan, Matrix) else [plan]


def _effects(
    plan: Plan, overrides: Sequence[str], number: int, load: Callable[[Sequence[str]], Plan]
) -> Iterator[str]:
    """Yield notices of an override's side effects, found by reading the space without it."""
    keys, item = read_override(overrides[number])
    # Reading without the first would run the plugins that it replaces. The second warns itself.
    if keys[0] == "plugins" or (
        item.value is None and keys[0] in NAMED_BY_USERS and len(keys) == 2
    ):
        return
    try:
        without = load([*overrides[:number], *overrides[number + 1 :]])
    except InputError:
        return
    if _content(without) == _content(plan) and overrides[number] not in overrides[number + 1 :]:
        yield f"--set {overrides[number]} changes nothing: the space is the same without it."
    for before, now in zip(spaces_of(without), spaces_of(plan), strict=False):
        if before.task.gen_length != now.task.gen_length:
            yield from _own_lengths(now)
        data = getattr(before.task, "data", None)
        if keys == ["task", "name"] and data and not getattr(now.task, "data", data):
            yield f"task.data was {before.task_name}'s, so {now.task_name} does not read it."


def _content(plan: Plan) -> object:
    return [space.describe() for space in spaces_of(plan)], getattr(plan, "cells", None)


def _own_lengths(space: Space) -> Iterator[str]:
    for section, entries in (("samplers", space.samplers), ("baselines", space.baselines)):
        for entry in entries:
            if (own := entry.describe()["gen_length"]) != space.task.gen_length:
                yield (
                    f"task.gen_length changes nothing for '{entry.label}', which still decodes at "
                    f"{own}: {section}.{entry.label}.gen_length sets its own."
                )


@contextmanager
def _silenced() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
