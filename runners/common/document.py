"""Reads YAML into items that remember their file, line and key, so that errors can name them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os import PathLike, fspath
from os.path import expanduser, realpath
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from runners.common.errors import InputError
from runners.common.files import decode_text
from runners.common.sources import Whereabouts, replace_paths

MAX_BYTES = 64 * 1024
MAX_ITEMS = 20_000
MAX_DEPTH = 20
MAX_TEXT = 4096
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_FLOAT = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = "looks like a decimal comma. Write decimals with a point, as in 0.5."


class LocatedError(InputError):
    """An input error that already says where it is."""


@dataclass(frozen=True)
class Item:
    value: Any
    """A scalar, a list of items, or a dict of items."""
    place: str
    """`file:line`, or the flag that set it."""
    key: str
    folder: Path
    """What a relative path here is relative to."""
    must_be_here: bool = True
    """False for a path that only the machine which runs the space need have."""
    if_known: bool = False
    """True for an option that was not written for this very task, which may therefore lack it."""
    stored: Whereabouts = field(default_factory=Whereabouts)
    """In a space that a run stored or exported, where its files are now."""

    def mapped(self, change: Callable[["Item"], "Item"]) -> "Item":
        """Apply `change` to everything that it holds, and then to itself."""
        value = self.value
        if isinstance(value, dict):
            value = {key: item.mapped(change) for key, item in value.items()}
        elif isinstance(value, list):
            value = [item.mapped(change) for item in value]
        return change(replace(self, value=value))

    def scalars(self) -> Iterator["Item"]:
        if isinstance(self.value, dict | list):
            for item in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from item.scalars()
        else:
            yield self

    def for_cluster(self) -> "Item":
        """Return a copy of the item whose absolute paths are not checked on this machine."""
        return self.mapped(
            lambda item: replace(
                item, must_be_here=not (isinstance(item.value, str) and item.value.startswith("/"))
            )
        )

    def names(self, path: str) -> bool:
        """Say whether it names a file, also by a relative path, or as a module."""
        texts = [item.value for item in self.scalars() if isinstance(item.value, str)]
        found = {realpath(self.folder / expanduser(text)) for text in texts}  # noqa: PTH111
        return self.mentions(path) or not found.isdisjoint([path, path.removesuffix(".py")])

    def mentions(self, path: str) -> bool:
        """Say whether it holds this absolute path, alone or within a server's flag."""
        return bool(replace_paths(self.plain(), {path: ""}) != self.plain())

    def check_not_missing(self) -> None:
        """Refuse a stored space's file that is neither here nor in its run's folder."""
        for path, reason in self.stored.missing.items():
            if self.must_be_here and self.mentions(path):
                key = "model.path" if self.key == "model" else self.key
                if key.startswith("matrix."):
                    raise self.error(
                        f"{reason} To say where it is, list its key's values again with "
                        "--set 'matrix.KEY=[VALUE, ...]'."
                    )
                flag = "'plugins=[FILE, ...]'" if key == "plugins" else f"{key}=PATH"
                raise self.error(f"{reason} To name your own copy, add --set {flag}.")

    def error(self, message: str) -> LocatedError:
        return LocatedError(": ".join(filter(None, [self.place, self.key, message])))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report at this item any input error that is raised inside the block."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            raise self.error(str(error)) from None
        except OSError as error:
            raise self.error(f"{error.strerror}.") from None

    def entries(self) -> dict[str, "Item"]:
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error("Expected `key: value` pairs here.")
        return dict(self.value)

    def listed(self) -> list["Item"]:
        """Return its elements if it is a list; otherwise itself alone."""
        return list(self.value) if isinstance(self.value, list) else [self]

    def text(self) -> str:
        if self.value in (None, "") or isinstance(self.value, dict | list | bool):
            raise self.error("Expected a name here.")
        return str(self.value)

    def path(self) -> Path:
        """Return the file that it names or, in a stored space, the copy that stands for that."""
        self.check_not_missing()
        if copy := self.stored.copies.get(self.text()):
            return Path(copy)
        try:
            return (self.folder / Path(self.text()).expanduser()).resolve()
        except RuntimeError as error:  # no such user, or links in a circle
            raise self.error(str(error)) from None

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value


def read_file(path: Path) -> Item:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise LocatedError(f"{path}: A space file may be at most {MAX_BYTES // 1024} KiB.")
    return _YamlParser(str(path), path.parent, numbered=True).read(decode_text(content, path), "")


def read_flag(text: str, flag: str, key: str) -> Item:
    return _YamlParser(flag, Path.cwd(), numbered=False).read(text, key)


def read_dict(values: Mapping[str, Any], place: str = "") -> Item:
    """Return a space that a program gives. Its paths are relative to the working folder."""

    def plain(value: Any) -> Any:
        if isinstance(value, PathLike):
            return fspath(value)
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, Mapping | range):
            return dict(value) if isinstance(value, Mapping) else list(value)
        raise TypeError(f"it holds a {type(value).__name__}, which YAML has no form for")

    try:
        text = json.dumps(values, default=plain, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"This dict is not a space: {error}.") from None
    return read_flag(text, place, "")


class _YamlParser:
    """Builds items from YAML's nodes. No tag is constructed, so no code can run."""

    def __init__(self, source: str, folder: Path, numbered: bool) -> None:
        self._source, self._folder, self._numbered = source, folder, numbered
        self._count = 0

    def read(self, text: str, key: str) -> Item:
        # Spaces that were pasted from a web page, where YAML needs plain ones.
        text = re.sub("(?m)(?:^|(?<=:))[ \xa0]+", lambda spaces: " " * len(spaces[0]), text)
        try:
            self._check_depth(text)
            node = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except yaml.reader.ReaderError as error:
            place = self._place(text.count("\n", 0, error.position))
            raise LocatedError(f"{place}: There is a control character here.") from None
        if node is None:
            return Item(None, self._place(0), key, self._folder)
        return self._convert(node, key, node, depth=0)

    def _check_depth(self, text: str) -> None:
        """Refuse deep nesting before composing, which recurses once for each level."""
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH and event.start_mark:
                place = self._place(event.start_mark.line)
                raise LocatedError(f"{place}: Nested more than {MAX_DEPTH} levels deep.")

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> LocatedError:
        line = error.problem_mark.line if error.problem_mark else 0
        cause = f"Not valid YAML: {error.problem}"
        if error.context and error.context_mark and self._numbered:
            cause += f" ({error.context} at line {error.context_mark.line + 1})"
        if "\t" in "".join(text.split("\n")[line : line + 1]):
            cause = "YAML does not allow tabs here. Use spaces"
        return LocatedError(f"{self._place(line)}: {cause}.")

    def _place(self, line: int) -> str:
        return f"{self._source}:{line + 1}" if self._numbered else self._source

    def _item(self, value: Any, key: str, node: yaml.Node) -> Item:
        return Item(value, self._place(node.start_mark.line), key, self._folder)

    def _convert(self, node: yaml.Node, key: str, at: yaml.Node, depth: int) -> Item:
        here = self._item(None, key, at)
        self._count += 1
        if self._count > MAX_ITEMS:
            raise here.error(f"With its aliases expanded, the file has over {MAX_ITEMS:,} items.")
        if depth > MAX_DEPTH:
            raise here.error(f"Aliases nest more than {MAX_DEPTH} levels deep, or in a circle.")
        if not re.fullmatch(r"tag:yaml.org,2002:\w+", node.tag):
            raise here.error(f"The YAML tag {node.tag} is not supported.")
        if isinstance(node, yaml.MappingNode):
            return self._item(self._mapping(node, key, depth), key, at)
        if isinstance(node, yaml.SequenceNode):
            tight = [pair for pair in pairwise(node.value) if _joined_digits(*pair)]
            if _may_be_decimals(tight, len(node.value)):
                raise here.error(f"'{tight[0][0].value},{tight[0][1].value}' {_DECIMAL_COMMA}")
            return self._item([self._convert(n, key, n, depth + 1) for n in node.value], key, at)
        _check_text(node.value, here)
        if re.fullmatch(r"\d+,\d+", node.value):
            raise here.error(f"'{node.value}' {_DECIMAL_COMMA} Large numbers take no separator.")
        return self._item(_scalar(node), key, at)

    def _mapping(self, node: yaml.MappingNode, key: str, depth: int) -> dict[str, Item]:
        for (name, value), (following, _) in pairwise(node.value):
            if _joined_digits(value, following):
                at = self._item(None, _join(key, name.value), value)
                raise at.error(f"'{value.value},{following.value}' {_DECIMAL_COMMA}")
        merged: dict[str, Item] = {}
        own: dict[str, Item] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self._item(None, key, name).error("A key must be a plain name.")
            _check_text(name.value, self._item(None, key, name))
            if name.tag.endswith(":merge"):
                for source in self._convert(value, key, name, depth + 1).listed():
                    merged = source.entries() | merged
                continue
            item = self._convert(value, _join(key, name.value), name, depth + 1)
            if name.value in own:
                raise item.error(f"Duplicate key: it is also set at {own[name.value].place}.")
            own[name.value] = item
        return merged | own


def _check_text(text: str, at: Item) -> None:
    if len(text) > MAX_TEXT:
        raise at.error(f"A key or value may have at most {MAX_TEXT:,} characters.")
    if re.search("[\0\ud800-\udfff]", text):
        raise at.error("This holds a character that is not text.")


def _join(key: str, name: Any) -> str:
    return f"{key}.{name}" if key else str(name)


def _joined_digits(first: yaml.Node, second: yaml.Node) -> bool:
    digits = all(isinstance(n.value, str) and n.value.isdigit() for n in (first, second))
    return digits and bool(second.start_mark.index == first.end_mark.index + 1)


def _may_be_decimals(tight: list[tuple[yaml.Node, yaml.Node]], length: int) -> bool:
    """Say whether a list's commas may be decimal commas.

    [4,8,16] is fine; [0,5, 0,7], [1,5, 2,5] and [0,5,0,7] are not.
    """
    zeros = sum(whole.value == "0" for whole, _ in tight)
    if len(tight) == length - 1:  # no comma has a space after it
        return zeros > 1
    return zeros > 0 or length == 2 * len(tight) > 0


def _scalar(node: yaml.Node) -> Any:
    """Read a scalar by YAML 1.2's rules.

    PyYAML's older ones read 1e-1 as text, 010 as 8 and `no` as false.
    """
    text = node.value
    if getattr(node, "style", None):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
