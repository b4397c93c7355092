"""The base of every validated group of options, with errors that say how to fix them."""

import json
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from runners.common.data_files import allow_reading
from runners.common.digests import digest
from runners.common.errors import InputError, suggest
from runners.common.local_files import local_identity, remembered_digest
from runners.common.registry import normalise

Fraction = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    spellings: ClassVar[Mapping[str, str]] = {}
    """Other names that people use for a choice."""
    file_endings: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Options that hold a name, or else a path if it ends like this."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`. None stands for the default wherever it is not a value itself."""
        for name in values:
            cls.check_name(name)
        given = {
            name: cls.parse_value(name, value)
            for name, value in values.items()
            if value is not None or NoneType in cls.types(name)
        }
        return cls.combine(given)

    @classmethod
    def combine(cls, values: Mapping[str, Any]) -> Self:
        """Join values that are each valid. They may still contradict one another."""
        try:
            options = cls(**{name: cls.unflattened(name, own) for name, own in values.items()})
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "missing":
                raise InputError(f"'{first['loc'][0]}' is required.") from None
            raise InputError(first["msg"].removeprefix("Value error, ")) from None
        for paths in _paths(options).values():
            for path in paths:
                allow_reading(path)
        return options

    def names_at_default(self) -> set[str]:
        values = dict(self)
        return {
            name
            for name, field in type(self).model_fields.items()
            if values[name] == field.get_default(call_default_factory=True, validated_data=values)
        }

    def as_json(self, known: Collection[str] | None = None) -> dict[str, Any]:
        """Return the options as JSON. One that is not `known` is left out while at its default."""
        fields = type(self).model_fields.keys()
        unknown = set() if known is None else fields - known
        return self.model_dump(mode="json", exclude=unknown and unknown & self.names_at_default())

    @classmethod
    def is_open(cls, name: object) -> bool:
        """Say whether a name is of a kind that needs no field, as a server's flags are."""
        return False

    @classmethod
    def with_paths(cls, name: str, value: Any, change: Callable[[Path], str], folder: Path) -> Any:
        """Apply `change` to the files that an open name's value names, relative to `folder`."""
        return value

    @classmethod
    def check_name(cls, name: object) -> None:
        if name not in cls.model_fields:
            raise InputError(f"Unknown key '{name}'. {suggest(name, cls.model_fields)}")

    @classmethod
    def parse_value(cls, name: str, value: Any) -> Any:
        """Validate one value on its own."""
        cls.check_name(name)
        types, value = cls.types(name), cls.unflattened(name, value)
        if isinstance(value, PurePath) and str in types:
            value = str(value)
        if value is None and NoneType in types:
            return None
        if choices := cls.choices(name):
            word = normalise(str(value))
            word = cls.spellings.get(word, word)
            for choice in choices:
                if normalise(str(choice)) == word:
                    return choice
            if not {int, float} & set(types):
                raise InputError(f"Unknown {name} '{value}'. {suggest(value, choices)}")
        if isinstance(value, bool) and bool not in types:
            raise InputError(f"{name} cannot be {str(value).lower()}.")
        try:
            return _adapter(cls, name).validate_python(value)
        except ValidationError as error:
            reasons = [
                problem["msg"].removeprefix("Input should be ") for problem in error.errors()
            ]
            wanted = " or ".join(reason.split(", unable")[0] for reason in reasons)
            raise InputError(f"{name} should be {wanted}, not {_show(value)}.") from None

    @classmethod
    def choices(cls, name: str) -> tuple[Any, ...]:
        """Return the words that an option may take; empty for a number or free text."""
        literals = (kind for kind in cls.types(name) if get_origin(kind) is Literal)
        return tuple(choice for literal in literals for choice in get_args(literal))

    @classmethod
    def path_options(cls) -> list[str]:
        """Name the options that hold a path, or a list of them."""
        return [
            name
            for name in cls.model_fields
            if any(Path in (kind, *get_args(kind)) for kind in cls.types(name))
        ]

    @classmethod
    def unflattened(cls, name: str, value: Any) -> Any:
        """Undo `flattened`, unless the option takes text."""
        is_json = isinstance(value, str) and value.startswith(("[", "{"))
        if is_json and name in cls.model_fields and {str, Path}.isdisjoint(cls.types(name)):
            with suppress(ValueError):
                return json.loads(value)
        return value

    @classmethod
    def holds_list(cls, name: str) -> bool:
        kinds = (get_origin(kind) or kind for kind in cls.types(name))
        return any(kind in (list, tuple, set, frozenset, Sequence) for kind in kinds)

    @classmethod
    def types(cls, name: str) -> tuple[Any, ...]:
        annotation = cls.model_fields[name].annotation
        is_union = get_origin(annotation) in (Union, UnionType)
        members = get_args(annotation) if is_union else (annotation,)
        return tuple(get_args(m)[0] if get_origin(m) is Annotated else m for m in members)


def flattened(value: Any) -> Any:
    """Write a list or a mapping as JSON text, which a table's cell and an Optuna trial can hold."""
    if isinstance(value, list | tuple | set | frozenset | dict | BaseModel):
        return json.dumps(to_jsonable_python(value), ensure_ascii=False)
    return value


def file_contents(options: Options, names: Container[str] | None = None) -> dict[str, str]:
    """Digest the files and folders that options of type Path name, by option."""
    return {
        name: digest([local_identity(p) if p.is_dir() else remembered_digest(p) for p in paths])
        for name, paths in _paths(options).items()
        if paths and (names is None or name in names)
    }


def _paths(options: Options) -> dict[str, list[Path]]:
    """List, by option, the paths that it names and at which there is a file or a folder."""
    listed = {name: v if isinstance(v, list | tuple) else [v] for name, v in options}
    return {
        name: [v for v in own if isinstance(v, Path) and (v.is_file() or v.is_dir())]
        for name, own in listed.items()
    }


@cache
def _adapter(options: type[Options], name: str) -> TypeAdapter[Any]:
    field = options.model_fields[name]
    annotation: Any = field.annotation
    if field.metadata:
        annotation = Annotated[(annotation, *field.metadata)]
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _show(value: Any) -> str:
    text = "null" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
