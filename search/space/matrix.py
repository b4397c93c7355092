"""Expands a space's `matrix` into one ordinary space for each cell."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from runners.common.digests import SOURCES, digest
from runners.common.document import Item
from runners.common.errors import suggest
from runners.common.registry import normalise
from runners.common.sections import KEYS, MATRIX_KEYS, SHORTHANDS
from runners.setting.reading import expand
from search.space.cells import SEED, MatrixCell, folder_name
from search.space.layers import Override, assign
from search.space.load import read_space
from search.space.space import Space
from search.terms import data_name

_MAX_CELLS = 1000
_VARIABLE = [
    key for key in KEYS if key not in (*MATRIX_KEYS, "name", "extends", "plugins", SOURCES)
]
_SAME_KEY = {f"{section}.{key}": section for section, key in SHORTHANDS.items()}
Axes = dict[str, list[Item]]


@dataclass(frozen=True)
class Matrix:
    name: str
    cells: Sequence[MatrixCell]
    spaces: Sequence[Space]
    """One for each cell."""


def read_matrix(
    root: Item, changes: Sequence[Override], name: str, for_cluster: bool
) -> Space | Matrix:
    """Read a space or a matrix. The overrides apply to every cell, after the cell's own values."""
    if for_cluster:
        root, changes = root.for_cluster(), [(keys, item.for_cluster()) for keys, item in changes]
    root, given = _without_matrix(root)
    axes, tuning, changes = _read_axes(given["matrix"], given["tune_on"], changes)
    if not axes:
        return read_space(_with(root, changes), name)
    if (size := math.prod(map(len, axes.values()))) > _MAX_CELLS:
        raise given["matrix"].error(f"That makes {size:,} cells, over the limit of {_MAX_CELLS:,}.")

    words = {key: _words(key, values) for key, values in axes.items()}
    tuned_at = {key: _place_of(item, key, axes[key]) for key, item in tuning.items()}
    tuned_at = {SEED: 0} | tuned_at if tuned_at else {}
    places = list(itertools.product(*(range(len(values)) for values in axes.values())))
    roots = [
        _cell_root(root, {key: axes[key][n] for key, n in zip(axes, place, strict=True)}, changes)
        for place in places
    ]
    spaces = [replace(read_space(own, name), is_matrix_cell=True) for own in roots]
    _check_options_are_known(roots, spaces, written_for=root.entries().get("task"))

    cells: dict[tuple[int, ...], MatrixCell] = {}
    for place, space in zip(places, spaces, strict=True):
        values = {key: words[key][n] for key, n in zip(axes, place, strict=True)}
        parts = (w if k in SHORTHANDS else f"{k.split('.')[-1]}={w}" for k, w in values.items())
        folder = folder_name(",".join(parts), [cell.name for cell in cells.values()])
        cells[place] = MatrixCell(name=folder, values=values, setup=_setup(space))
    for place, cell in cells.items():
        if tuned_at:
            home = tuple(tuned_at.get(key, n) for key, n in zip(axes, place, strict=True))
            cells[place] = cell.model_copy(update={"tuned_on": cells[home].name})
    return Matrix(spaces[0].name, list(cells.values()), spaces)


def as_one_space(root: Item, changes: Sequence[Override]) -> Item:
    """Apply the overrides to a space that they leave with no matrix."""
    return _with(_without_matrix(root)[0], [c for c in changes if c[0][0] not in MATRIX_KEYS])


def _without_matrix(root: Item) -> tuple[Item, dict[str, Item]]:
    sections = root.entries()
    given = {key: sections.pop(key, replace(root, value=None, key=key)) for key in MATRIX_KEYS}
    return replace(root, value=sections), given


def _read_axes(
    matrix: Item, tune_on: Item, changes: Sequence[Override]
) -> tuple[Axes, dict[str, Item], list[Override]]:
    """Return each key's values, those to tune on, and the overrides that concern neither."""
    axes = {key: item.listed() for key, item in _flattened(matrix)}
    tuning, others = dict(_flattened(tune_on, whole=True)), []
    for keys, item in changes:
        key = _plain_key(keys[-1] if keys[0] in MATRIX_KEYS else ".".join(keys))
        if keys == ["matrix"]:
            axes = {key: given.listed() for key, given in _flattened(item)}
            tuning = tuning if axes else {}
        elif keys == ["tune_on"]:
            tuning = dict(_flattened(item, whole=True))
        elif keys[0] == "tune_on":
            tuning = {k: v for k, v in (tuning | {key: item}).items() if v.value is not None}
        elif keys[0] == "matrix" and item.value is None:
            axes.pop(key, None)
        elif keys[0] == "matrix" or key in axes:
            _check_key(key, item)
            axes[key] = [_as_listed(key, value, axes.get(key, ())) for value in item.listed()]
        else:
            others.append((keys, item))
    for key, values in axes.items():
        if not values:
            raise matrix.error(f"{key} has no values. List at least one.")
    for key, item in tuning.items():
        if key not in axes:
            raise item.error(f"The matrix has no key '{key}'. {suggest(key, axes) * bool(axes)}")
    return dict(sorted(axes.items(), key=lambda axis: axis[0] == SEED)), tuning, others


def _flattened(section: Item, whole: bool = False, prefix: str = "") -> Iterator[tuple[str, Item]]:
    """Return a section's items by dotted key.

    `whole` takes a task's or a model's options as one value.
    """
    seen = set()
    for name, item in section.entries().items():
        if isinstance(item.value, dict) and not (whole and name in SHORTHANDS):
            found = list(_flattened(item, prefix=f"{prefix}{name}."))
        else:
            found = [(_plain_key(prefix + name), item)] if item.value is not None else []
        for key, given in found:
            _check_key(key, given)
            if key in seen:
                raise given.error(f"{key} is given twice.")
            seen.add(key)
            yield key, given


def _plain_key(key: str) -> str:
    return _SAME_KEY.get(key, key)


def _check_key(key: str, item: Item) -> None:
    if (section := key.split(".")[0]) not in _VARIABLE or not all(key.split(".")):
        raise item.error(
            f"Expected a key of a space, such as task, task.gen_length or {SEED}. "
            + suggest(section, _VARIABLE)
        )


def _options(key: str, value: Item) -> dict[str, Item]:
    """Return a value of `model` or `task`, in its long form."""
    return value.entries() if isinstance(value.value, dict) else {SHORTHANDS[key]: value}


def _named(key: str, value: Item, among: Sequence[Item]) -> list[int]:
    """Return the places of the models or tasks that have the value's name."""

    def name(item: Item) -> str | None:
        found = _options(key, item).get(SHORTHANDS[key])
        return normalise(found.text()) if found else None

    return [n for n, other in enumerate(among) if key in SHORTHANDS and name(other) == name(value)]


def _as_listed(key: str, value: Item, listed: Sequence[Item]) -> Item:
    """Return an override's value.

    One that names a listed model or task keeps that one's options.
    """
    if len(places := _named(key, value, listed)) != 1:
        return value
    return replace(value, value=_options(key, listed[places[0]]) | _options(key, value))


def _place_of(wanted: Item, key: str, values: Sequence[Item]) -> int:
    words = _words(key, values)
    found = [n for n, value in enumerate(values) if wanted.plain() in (value.plain(), words[n])]
    if len(found := found or _named(key, wanted, values)) != 1:
        raise wanted.error(f"Expected one of the matrix's values: {', '.join(words)}.")
    return found[0]


def _words(key: str, values: Sequence[Item]) -> list[str]:
    """Name each value in a word.

    If two would share a name, add the options that tell them apart.
    """
    values = [value.mapped(_as_first_written) for value in values]
    plain = [value.plain() for value in values]
    for n, value in enumerate(values):
        if plain[n] in plain[:n]:
            raise value.error("This value is listed twice.")
    if key not in SHORTHANDS:
        words = [PurePath(v).name if isinstance(v, str) and "/" in v else _text(v) for v in plain]
        return words if len(set(words)) == len(words) else [_text(v) for v in plain]
    options = [{k: item.plain() for k, item in _options(key, v).items()} for v in values]
    words = [_own_name(key, own) for own in options]
    counts = Counter(words)

    def differences(own: Mapping[str, Any], word: str) -> str:
        twins = [other for other, same in zip(options, words, strict=True) if same == word]
        varied = [k for k in own if any(twin.get(k) != own[k] for twin in twins)]
        return "".join(f" {k}={_text(own[k])}" for k in varied)

    return [w + differences(o, w) * (counts[w] > 1) for o, w in zip(options, words, strict=True)]


def _as_first_written(item: Item) -> Item:
    is_text = isinstance(item.value, str)
    return (
        replace(item, value=item.stored.spellings.get(item.value, item.value)) if is_text else item
    )


def _own_name(key: str, options: Mapping[str, Any]) -> str:
    if key == "model":
        return PurePath(str(options.get("path", key))).name or key
    if options.get("name", "file") == "file" and options.get("data"):
        return data_name(str(options["data"])) or key
    return str(options.get("task") or options.get("name", key))


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _cell_root(root: Item, values: Mapping[str, Item], changes: Sequence[Override]) -> Item:
    """Build one cell's space. Its model and task override the space's, option by option."""
    own: list[Override] = []
    for key, value in sorted(values.items(), key=lambda pair: pair[0].count(".")):
        if key not in SHORTHANDS:
            own.append((key.split("."), value))
            continue
        options = sorted(_options(key, value).items(), key=lambda pair: pair[0] != SHORTHANDS[key])
        own += [
            (name.split(".") if "." in name or name == "objectives" else [key, name], item)
            for name, item in options
        ]
    if "task" in values:  # an option for all the tasks goes to those that have it
        shared = expand(root.entries()["task"]).entries() if "task" in root.entries() else {}
        root = _with(root, [(["task", k], replace(v, if_known=True)) for k, v in shared.items()])
        changes = [(keys, replace(item, if_known=True)) for keys, item in changes]
    replaced = tuple(".".join([*keys, ""]) for keys, _ in changes)  # as by --set search={...}
    again = [(k.split("."), value) for k, value in values.items() if k.startswith(replaced)]
    root = _with(root, [*own, *changes, *again])
    search = root.entries().get("search")
    if search is None or "frontiers" not in search.entries():  # the table needs every entry
        root = assign(root, ["search", "frontiers"], replace(root, value="each"))
    return root


def _with(root: Item, changes: Sequence[Override]) -> Item:
    for keys, item in changes:
        root = assign(root, keys, item)
    return root


def _check_options_are_known(
    roots: Sequence[Item], spaces: Sequence[Space], written_for: Item | None
) -> None:
    """Refuse an option that no cell's task has, unless it came with a task that no cell has."""
    known = {"name"} | {name for space in spaces for name in type(space.task).model_fields}
    original = expand(written_for).entries() if written_for else {}
    if "name" in original and all(s.task_name != original["name"].value for s in spaces):
        known |= original.keys()
    for name, item in expand(roots[0].entries()["task"]).entries().items():
        if name not in known:
            raise item.error(f"No task of the matrix has '{name}'. {suggest(name, sorted(known))}")


def _setup(space: Space) -> str:
    timing = space.workers.model_dump(include={"batch_size", "threads", "compile"})
    task = [space.task_name, space.task.as_json(known=())]
    return digest(space.as_named([space.model.as_json(known=()), task, space.search.seed, timing]))
