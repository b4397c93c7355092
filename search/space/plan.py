"""Reads what a command is to run, a space or a matrix, and names the overrides that do nothing."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runners.common.digests import SOURCES
from runners.common.document import Item
from runners.common.errors import InputError
from search.space.keeping import keep
from search.space.layers import (
    NAMED_BY_USERS,
    Override,
    Source,
    default_name,
    read_layers,
    read_override,
    with_sources,
)
from search.space.matrix import Matrix, as_one_space, read_matrix
from search.space.record import StoredSpace
from search.space.restoring import STORED, file_version, restore
from search.space.space import Space

log = logging.getLogger(__name__)
Plan = Space | Matrix
JOB_FILE = "dllm-search-job.json"
"""The `StoredSpace` in the working folder of a job that `search submit` made."""
_UNKNOWN_CODE = rf"{STORED}: .*Unknown (sampler|task|rule|cache|order|topology|network) '"


def load_plan(
    source: Source,
    overrides: Sequence[str] = (),
    flags: Sequence[str] = (),
    for_cluster: bool = False,
) -> Plan:
    """Read the space. `flags` are overrides that a command's own options stand for."""
    if isinstance(source, str) and source == JOB_FILE:
        stored = StoredSpace.model_validate_json(Path(source).read_bytes())
        return restore_plan(stored.model_copy(update={"file": ""}), Path.cwd(), overrides, flags)
    changes = _read_overrides(flags, overrides)
    root = with_sources(read_layers(source, ()), changes)
    stored = StoredSpace(name=default_name(source))
    if isinstance(source, str | Path) and (file := Path(source).expanduser()).is_file():
        origin = {"file": str(file.resolve()), "file_version": file_version(file)}
        stored = stored.model_copy(update=origin)
    return _read_plan(stored, root, changes[: len(flags)], overrides, for_cluster)


def restore_plan(
    stored: StoredSpace, folder: Path, overrides: Sequence[str] = (), flags: Sequence[str] = ()
) -> Plan:
    """Read the space that `folder` keeps, as `load_plan` reads a file."""
    changes = _read_overrides(flags, overrides)
    root, earlier = restore(stored, folder, changes)
    try:
        return _read_plan(stored, root, [*earlier, *changes[: len(flags)]], overrides)
    except InputError as error:
        if not re.match(_UNKNOWN_CODE, str(error)):
            raise
        raise InputError(
            f"{error}\nA run's folder keeps only the code that its space lists under plugins. If "
            "a program defined this, put it in a file, and add --set 'plugins=[FILE, ...]'."
        ) from None


def _read_overrides(flags: Sequence[str], overrides: Sequence[str]) -> list[Override]:
    if isinstance(overrides, str):
        raise InputError(f"overrides is a list of KEY=VALUE texts, as in [{overrides!r}].")
    return [read_override(text) for text in [*flags, *overrides]]


def _read_plan(
    stored: StoredSpace,
    root: Item,
    first: Sequence[Override],
    overrides: Sequence[str],
    for_cluster: bool = False,
) -> Plan:
    """Apply the `first` changes and then the user's, and work out what a folder must keep."""

    def load(texts: Sequence[str]) -> Plan:
        return read_matrix(root, [*first, *map(read_override, texts)], stored.name, for_cluster)

    plan, given = load(overrides), list(map(read_override, overrides))
    changes = [*first, *given]
    with _silenced():
        # One that names a kept file changes which version is read, and not what the space says.
        asked = [n for n, (_, item) in enumerate(given) if not any(map(item.names, stored.sources))]
        notices = [text for n in asked for text in _effects(plan, overrides, n, load)]
        written = (root, changes) if isinstance(plan, Matrix) else (as_one_space(root, changes), [])
    if len({space.task.gen_length for space in spaces_of(plan)}) > 1:
        notices += [text for space in spaces_of(plan) for text in _own_lengths(space)]
    for text in dict.fromkeys(notices):
        log.warning(text)
    stored, kept = keep(stored, *written, spaces_of(plan), for_cluster)
    return with_each_space(plan, lambda space: replace(space, stored=stored, kept=kept))


def with_each_space(plan: Plan, change: Callable[[Space], Space]) -> Plan:
    if isinstance(plan, Matrix):
        return replace(plan, spaces=list(map(change, plan.spaces)))
    return change(plan)


def spaces_of(plan: Plan) -> Sequence[Space]:
    return plan.spaces if isinstance(plan, Matrix) else [plan]


def _effects(
    plan: Plan, overrides: Sequence[str], number: int, load: Callable[[Sequence[str]], Plan]
) -> Iterator[str]:
    """Yield notices of an override's side effects, found by reading the space without it."""
    keys, item = read_override(overrides[number])
    # Reading without the first would run the plugins that it replaces. The second warns itself.
    if keys[0] in ("plugins", SOURCES) or (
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
