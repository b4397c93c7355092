"""Reads an entry under `samplers` or `baselines` from a space file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import FiniteFloat, PositiveFloat

from runners.common.document import Item
from runners.common.errors import InputError
from runners.common.options import Options, flattened
from runners.models.trained import trained_parameters
from runners.samplers.base import SAMPLERS, Settings, shipped_for
from runners.setting.reading import read_choices, read_options, read_value
from search.space.axes import Choices, Dimension, Range
from search.space.entries import Entry
from search.stats.columns import RESERVED_COLUMNS


class _RangeKeys(Options):
    low: FiniteFloat
    high: FiniteFloat
    step: PositiveFloat | None = None
    log: bool = False


def read_entry(label: str, item: Item, gen_length: int, model: str) -> Entry:
    entries = item.entries()
    named = entries.pop("sampler", None)
    with (named or item).blamed():
        sampler = SAMPLERS.find(named.text() if named else label)
        if taken := sorted(RESERVED_COLUMNS.intersection(sampler.settings.model_fields)):
            raise InputError(
                f"Sampler '{sampler.name}' has a parameter '{taken[0]}', which is the name of a "
                "column in exported tables. Rename the parameter."
            )
    fixed: dict[str, Any] = {} if "gen_length" in entries else {"gen_length": gen_length}
    axes: dict[str, Dimension] = {}
    for name, given in dict(_dotted(sampler.settings, entries)).items():
        with given.blamed():
            sampler.settings.check_name(name)
            if isinstance(given.value, dict):
                axis: Dimension = _read_range(sampler.settings, name, given)
            else:
                axis = _read_choices(sampler.settings, name, given)
        if axis.size == 1:
            fixed[name] = axis.values[0]
        else:
            axes[name] = axis
    entry = Entry(label, sampler, fixed, axes, item)
    defaults = {k: flattened(v) for k, v in entry.default_files.items() if k not in entries}
    return _with_shipped_files(replace(entry, fixed=fixed | defaults), model)


def _dotted(settings: type[Settings], entries: Mapping[str, Item]) -> Iterator[tuple[str, Item]]:
    """Spell the keys that are nested under a server's flag as `--flag.key`."""
    for name, item in entries.items():
        keys = item.value.keys() if isinstance(item.value, dict) else ()
        if settings.is_open(name) and keys and not keys <= _RangeKeys.model_fields.keys():
            yield from _dotted(settings, {f"{name}.{k}": v for k, v in item.entries().items()})
        else:
            yield name, item


def _with_shipped_files(entry: Entry, model: str) -> Entry:
    """Name the model's own shipped files, so that results are stored under their content."""
    settings, fixed, axes = entry.sampler.settings, dict(entry.fixed), dict(entry.axes)
    for branch in entry.branches:
        fixed |= shipped_for(settings, branch.fixed, model)
    for name, kind in trained_parameters(settings).items():
        if name in axes:
            fixed.pop(name, None)
            sources = (kind.for_model(source, model) for source in axes[name].values)
            axes[name] = Choices(tuple(dict.fromkeys(sources)))
    return replace(entry, fixed=fixed, axes=axes)


def _read_choices(settings: type[Settings], name: str, item: Item) -> Choices:
    values = read_choices(settings, name, item)
    if not values:
        raise InputError("The list is empty. Give at least one choice.")
    return Choices(tuple(values))


def _read_range(settings: type[Settings], name: str, item: Item) -> Dimension:
    types = settings.types(name)
    if not {int, float} & set(types):
        raise InputError(f"{name} is not a number, so it cannot be a range. List its choices.")
    entries = item.entries()
    keys: _RangeKeys = read_options(_RangeKeys, entries, item)
    low, high = (read_value(settings, name, entries[end]) for end in ("low", "high"))
    integer = float not in types
    if settings.is_open(name):  # Only the way that its ends are written tells a flag's type.
        low, high = (end if type(end) is int else float(end) for end in (low, high))
        integer = isinstance(low, int) and isinstance(high, int) and (keys.step or 1) % 1 == 0
    if low > high:
        raise InputError(f"low ({low}) is above high ({high}).")
    if keys.log and (low <= 0 or keys.step):
        raise InputError("A log range needs low above 0, and takes no step.")
    if integer and keys.step and not keys.step.is_integer():
        raise entries["step"].error(f"{name} is a whole number, so its step must be too.")
    if keys.step and (high - low) / keys.step > 1e12:
        raise entries["step"].error("The step is too small. Leave it out for a continuous range.")
    step = int(keys.step) if integer and keys.step else keys.step
    return Choices((low,)) if low == high else Range(low, high, step, keys.log, integer)
