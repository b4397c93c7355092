"""Stacks a space file on those it extends, and `--set` overrides on top."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.common.digests import SOURCES
from runners.common.document import MAX_DEPTH, Item, read_dict, read_file, read_flag
from runners.common.errors import InputError, suggest
from runners.common.registry import normalise
from runners.common.sections import MATRIX_KEYS, SHORTHANDS
from runners.common.server_flags import is_open_name
from runners.common.sources import Whereabouts
from runners.setting.reading import announce_copies, expand, listed_sources, located

log = logging.getLogger(__name__)
BOUND_OPTIONS = {"model": "revision", "task": "data"}
"""What belongs to one model or task, though another has an option of that name."""
Override = tuple[list[str], Item]
"""The keys that lead to a value, and that value."""
Source = str | Path | Mapping[str, Any] | None
"""A file, a shipped space's name or a dict. With None, overrides give everything."""
_FLAG = "--set"
NAMED_BY_USERS = ("samplers", "baselines", "constraints")
_MAX_CHAIN = 20


def shipped_spaces() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    folder = package / "shipped_spaces"  # where the wheel puts them
    if not folder.is_dir():
        folder = package.parent / "spaces"
    return {path.stem: path for path in sorted(folder.rglob("*.yaml"))}


def find_space(name: str | Path, folder: Path = Path()) -> Path:
    """Return a file relative to `folder`, or else the shipped space of that name."""
    path, shipped = folder / Path(name).expanduser(), shipped_spaces()
    if path.exists() and not path.is_dir():
        return path
    if str(name).removesuffix(".yaml") in shipped:
        return shipped[path.stem]
    raise InputError(
        f"There is no space file {path}, and no shipped space of that name. "
        + suggest(path.stem, shipped)
    )


def read_layers(source: Source, overrides: Sequence[str]) -> Item:
    if isinstance(source, Mapping):
        root = _extended(read_dict(source), Path.cwd() / "(dict)", ())
    elif source is None:
        root = read_flag("", "command line", "")
    else:
        root = _read_extending(find_space(source), ())
    for override in overrides:
        root = assign(root, *read_override(override))
    return root


def with_sources(root: Item, changes: Sequence[Override]) -> Item:
    """Make a space read the files under its `sources` at the version that was measured."""
    if SOURCES not in root.entries() or any(keys == [SOURCES] for keys, _ in changes):
        return root
    return located(root, in_use(listed_sources(root), [root], changes))


def in_use(stored: Whereabouts, items: Sequence[Item], changes: Sequence[Override]) -> Whereabouts:
    """Announce the copies that the items will read, and leave out those that an override names.

    Such a file is read as it is now, wherever the space names it. One path therefore never stands
    for two versions in a launch.
    """
    copies = {
        original: copy
        for original, copy in stored.copies.items()
        if not any(item.names(original) for _, item in changes)
    }
    used = [scalar for item in items for scalar in unchanged(item, changes)]
    announce_copies(copies, used)
    return replace(stored, copies=copies)


def unchanged(item: Item, changes: Sequence[Override]) -> list[Item]:
    """List an item's scalars that no override replaces."""
    replaced = tuple(".".join([*keys, ""]) for keys, _ in changes)
    return [scalar for scalar in item.scalars() if not f"{scalar.key}.".startswith(replaced)]


def default_name(source: Source) -> str:
    return "run" if source is None or isinstance(source, Mapping) else find_space(source).stem


def read_override(override: str) -> Override:
    """Return the keys that lead to a `--set` text's value, and that value."""
    dotted, equals, text = override.partition("=")
    keys = [key.strip() for key in dotted.split(".")]
    if not equals or not all(keys):
        raise InputError(f"--set {override}: Expected KEY=VALUE, as in search.trials=20.")
    if len(keys) > MAX_DEPTH:
        raise InputError(f"--set: A key may be nested at most {MAX_DEPTH} levels deep.")
    if keys[0] in MATRIX_KEYS and keys[1:]:  # their own keys are dotted
        keys = [keys[0], ".".join(keys[1:])]
    return keys, read_flag(text, _FLAG, dotted)


def assign(root: Item, keys: Sequence[str], item: Item) -> Item:
    """Give a nested key its value. Another task or model sheds what belonged to the earlier."""
    section = root.entries().get(keys[0])
    if section and section.value is not None and list(keys[1:]) == [SHORTHANDS.get(keys[0])]:
        options = expand(section).entries()
        if keys[1] in options and normalise(str(options[keys[1]].value)) != normalise(
            str(item.value)
        ):
            kept = {
                name: given if given.place == _FLAG else replace(given, if_known=True)
                for name, given in options.items()
                if given.place == _FLAG or name != BOUND_OPTIONS[keys[0]]
            }
            root = replace(root, value=root.entries() | {keys[0]: replace(section, value=kept)})
    return _assign(root, _with_whole_flag(keys), item, depth=0)


def _with_whole_flag(keys: Sequence[str]) -> list[str]:
    """Keep the dots in the name of a server's flag or request field. A range's key stays apart."""
    if keys[0] not in ("samplers", "baselines") or not (keys[3:] and is_open_name(keys[2])):
        return list(keys)
    end = len(keys) - (keys[-1] in ("low", "high", "step", "log"))
    return [*keys[:2], ".".join(keys[2:end]), *keys[end:]]


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """`--set` texts that give these dotted keys these values. None is left out."""
    given = {key: value for key, value in values.items() if value is not None}
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]


def _read_extending(path: Path, children: tuple[Path, ...]) -> Item:
    return _extended(read_file(path), path, children)


def _extended(root: Item, path: Path, children: tuple[Path, ...]) -> Item:
    entries = root.entries()
    parent = entries.pop("extends", None)
    root = replace(root, value=entries)
    if parent is None:
        return root
    with parent.blamed():
        parent.path()  # refuses what cannot be a path
        parent_path = find_space(parent.text(), path.parent)
        chain = (*children, path.resolve())
        if parent_path.resolve() in chain:
            names = " -> ".join(p.name for p in (*chain, parent_path))
            raise InputError(f"These files extend one another in a cycle: {names}.")
        if len(chain) > _MAX_CHAIN:
            raise InputError(f"More than {_MAX_CHAIN} files extend one another.")
        inherited = _read_extending(parent_path, chain).entries()
    inherited.pop("name", None)  # or both files would write to one run folder
    return _merge(replace(root, value=inherited), root, depth=0)


def _merge(base: Item, top: Item, depth: int) -> Item:
    """Merge mappings key by key. Anything else, an empty mapping included, replaces."""
    base = expand(base)
    if not (isinstance(base.value, dict) and isinstance(top.value, dict)):
        return top
    if depth and not top.value:
        return top
    merged, name = base.entries(), top.entries().get("name")
    if base.key == "task" and name and "name" in merged and name.value != merged["name"].value:
        # Another task inherits only the options that it has too.
        merged = {key: replace(item, if_known=True) for key, item in merged.items()}
    for key, item in top.entries().items():
        if key in merged and _removes(item, depth + 1):
            del merged[key]
        else:
            merged[key] = _merge(merged[key], item, depth + 1) if key in merged else item
    return replace(top, value=merged)


def _assign(parent: Item, keys: list[str], item: Item, depth: int) -> Item:
    entries, key = expand(parent).entries(), keys[0]
    if len(keys) > 1:
        dotted = f"{parent.key}.{key}".lstrip(".")
        child = entries.get(key, replace(item, value=None, key=dotted))
        if child.value is None:
            child = replace(child, value={})
        entries[key] = _assign(child, keys[1:], item, depth + 1)
    elif key in entries and _removes(item, depth + 1):
        del entries[key]
    elif item.value is None and parent.key in NAMED_BY_USERS:
        near = f" {suggest(key, entries)}" if entries else ""
        log.warning("--set %s=null changes nothing: there is no such entry.%s", item.key, near)
    else:
        entries[key] = item
    return replace(parent, value=entries)


def _removes(item: Item, depth: int) -> bool:
    """Say whether a null removes an inherited section or entry. Deeper down, null is a value."""
    return item.value is None and depth <= 2
