"""Validates a whole space file. Nothing here touches the network or starts a process."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from runners.common.document import Item
from runners.common.errors import InputError
from runners.common.records import Extra
from runners.common.registry import normalise
from runners.common.sections import KEYS, MATRIX_KEYS, REQUIRED_KEYS, WorkersSection
from runners.setting.reading import (
    copies_named_by,
    has_only_backends,
    load_plugin,
    plugin_items,
    read_model,
    read_options,
    read_sections,
    read_task,
)
from runners.tasks import Task
from runners.tasks.base import has_accuracy, task_extras
from search.space.entries import (
    MAX_LISTED,
    Entry,
    has_baseline,
    set_oracles_apart,
)
from search.space.entry_reading import read_entry
from search.space.layers import (
    Source,
    as_overrides,
    default_name,
    read_layers,
    read_override,
    with_sources,
)
from search.space.sections import Bounds, SearchSection, SelectSection
from search.space.selection import check_shares
from search.space.space import CommonSections, Space
from search.stats.metrics import (
    Metric,
    find_metric,
)
from search.terms import COMPARISONS, SECONDS

_MAX_ENTRIES = 200


def load_space(source: Source, overrides: Sequence[str] = ()) -> Space:
    """Read a space that has no matrix, with what it extends and the overrides."""
    root = with_sources(read_layers(source, overrides), list(map(read_override, overrides)))
    return read_space(root, default_name(source))


def read_space(root: Item, name: str) -> Space:
    """Validate a space. `name` is for one that gives none."""
    for key in MATRIX_KEYS:
        if root.entries().get(key) and root.entries()[key].value:
            raise root.entries()[key].error("This takes one space, and not a matrix of them.")
    items = read_sections(root, REQUIRED_KEYS)
    common = replace(_read_common(items), copies=copies_named_by(root, root.stored.copies))
    task = common.task
    samplers, baselines = set_oracles_apart(
        _read_entries(items["samplers"], common), _read_entries(items["baselines"], common)
    )
    extras = _declared_extras([*samplers, *baselines], task)

    def read_metric(name: str, item: Item) -> Metric:
        with item.blamed():
            metric = find_metric(normalise(name), task.samples, extras)
            _check_reported_by_all(metric, samplers, task, extras)
        return metric

    def read_constrained(name: str, item: Item) -> str:
        if normalise(name) not in COMPARISONS:
            return read_metric(name, item).name
        if not has_baseline(baselines):
            raise item.error(f"{name} is against the first baseline, and there is none.")
        return normalise(name)

    space = Space(
        **vars(common),
        name=_read_name(items["name"], name),
        samplers=samplers,
        baselines=baselines,
        objectives=_read_objectives(items["objectives"], read_metric, task),
        constraints={
            read_constrained(name, bounds): read_options(Bounds, bounds.entries(), bounds)
            for name, bounds in items["constraints"].entries().items()
        },
        search=read_options(SearchSection, items["search"].entries(), items["search"]),
        select=read_options(SelectSection, items["select"].entries(), items["select"]),
        extras=extras,
    )
    _check_across_sections(space, items)
    return space


def load_sections(
    flags: Mapping[str, Any], overrides: Sequence[str], allowed: Sequence[str]
) -> CommonSections:
    """Read a command's `flags`, by dotted key, then its overrides of the `allowed` sections."""
    for text in overrides:
        if text.split("=")[0].split(".")[0].strip() not in allowed:
            raise InputError(f"--set {text}: Only keys under {', '.join(allowed)} apply here.")
    root = read_layers(None, [*as_overrides(flags), *overrides])
    return _read_common(read_sections(root, required=("model", "task")))


def with_bare_keys(overrides: Sequence[str], label: str) -> list[str]:
    """Turn each override whose key no space has into one of a parameter of the entry `label`."""
    return [
        text if text.split("=")[0].split(".")[0] in KEYS else f"samplers.{label}.{text}"
        for text in overrides
    ]


def _read_common(items: Mapping[str, Item]) -> CommonSections:
    plugins = [load_plugin(item) for item in plugin_items(items["plugins"])]
    task_name, task = read_task(items["task"])
    model = read_model(items["model"], has_only_backends(items))
    workers = read_options(WorkersSection, items["workers"].entries(), items["workers"])
    if workers.gpus != "auto" and model.device == ("cpu" if workers.gpus else "cuda"):
        gpus = items["workers"].entries()["gpus"]
        raise gpus.error(f"This contradicts model.device: {model.device}.")
    return CommonSections(model, task_name, task, workers, plugins)


def _read_name(item: Item, default: str) -> str:
    if item.value is None:
        return default
    name = item.text()
    if re.search(r"[/\\\x00-\x1f]", name) or name in (".", ".."):
        raise item.error("The name becomes a folder's, so it cannot hold a slash or be only dots.")
    if len(name.encode()) > 255:
        raise item.error("The name becomes a folder's, so it cannot be over 255 bytes long.")
    return name


def _read_entries(item: Item, common: CommonSections) -> list[Entry]:
    if len(item.entries()) > _MAX_ENTRIES:
        raise item.error(f"At most {_MAX_ENTRIES} entries are allowed.")
    length, model = common.task.gen_length, common.model.path
    return [
        read_entry(label, entry, length, model).reading(copies_named_by(entry, common.copies))
        for label, entry in item.entries().items()
    ]


def _declared_extras(entries: Sequence[Entry], task: Task) -> list[Extra]:
    extras = {extra.column: extra for extra in task_extras(task)}
    for entry in entries:
        for extra in chain.from_iterable(entry.extras):
            if extra in task_extras(task) or extras.setdefault(extra.column, extra) != extra:
                raise entry.item.error(f"The extra '{extra.name}' has two meanings. Rename one.")
    return list(extras.values())


def _check_reported_by_all(
    metric: Metric, samplers: Sequence[Entry], task: Task, extras: Sequence[Extra]
) -> None:
    for extra in extras:
        if extra.column == metric.name and extra not in task_extras(task):
            for entry in samplers:
                if not all(extra in reported for reported in entry.extras):
                    raise InputError(f"'{entry.label}' does not report {metric.name}.")


def _read_objectives(
    item: Item, read_metric: Callable[[str, Item], Metric], task: Task
) -> list[Metric]:
    if item.value is None:
        score = "accuracy" if has_accuracy(task) else task.named_scores()[0].column
        return [read_metric(name, item) for name in (score, SECONDS)]
    metrics = [read_metric(name.text(), name) for name in item.listed()]
    if not metrics or len({metric.name for metric in metrics}) < len(metrics):
        raise item.error("Give at least one objective, and none twice.")
    return metrics


def _check_across_sections(space: Space, items: Mapping[str, Item]) -> None:
    for entry in space.baselines:
        for name in entry.axes:
            raise entry.item.entries()[name].error("A baseline takes one value for each parameter.")
    space.baseline_points()
    if space.search.strategy == "grid":
        _check_grid(space, items["search"].entries()["strategy"])
    if (space.search.trials or 0) > MAX_LISTED:
        raise items["search"].entries()["trials"].error(f"At most {MAX_LISTED:,} are allowed.")
    for name, bounds in items["constraints"].entries().items():
        limits = space.constraints[normalise(name)]
        if limits.min is not None and limits.max is not None and limits.min > limits.max:
            raise bounds.error(f"min ({limits.min:g}) is above max ({limits.max:g}).")
    if space.task.accuracy_label() is None:
        with items["select"].blamed():
            check_shares(space.select, " A task on another scale has to name its scores.")
    for name in space.select.weights or {}:
        with items["select"].entries()["weights"].blamed():
            space.metric(name)
    if space.select.weights is not None and not any(space.select.weights.values()):
        raise items["select"].entries()["weights"].error("Give at least one weight above 0.")


def _check_grid(space: Space, strategy: Item) -> None:
    for entry in space.samplers:
        for name, axis in entry.axes.items():
            if math.isinf(axis.size):
                raise entry.item.entries()[name].error("A grid needs a step for this range.")
    if space.size > MAX_LISTED:
        with strategy.blamed():
            raise InputError(
                f"The grid has {space.size:,.0f} points, over the limit of {MAX_LISTED:,}. "
                "Use fewer choices, or another strategy."
            )
