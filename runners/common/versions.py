"""The version under which the results of a sampler or a scorer are stored.

Our own code declares its version. Anyone else's is a digest of it, so that no edit is missed.
"""

import inspect
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from runners.common.digests import PLUGIN_STAMP, digest, file_digest
from runners.common.registry import is_builtin_module

_FEW_NUMBERS = 10_000


def code_version(code: Any, declared: int | str) -> str:
    """Version a function or class by its plugin, its file, its own code, or else `declared`."""
    if is_builtin_module(code.__module__):
        return str(declared)
    module = sys.modules.get(code.__module__)
    if stamp := getattr(module, PLUGIN_STAMP, None):
        return str(stamp)
    if (path := Path(getattr(module, "__file__", None) or "")).is_file():
        return file_digest(path)
    return digest(list(_describe(code, code.__module__, set())))  # a notebook's cell has no file


def sampler_version(decode: Any, settings: type, declared: int | str) -> str:
    """Version a decode function and its settings class, which may be in different files."""
    version = code_version(decode, declared)
    if hasattr(sys.modules.get(decode.__module__), PLUGIN_STAMP):
        return version  # which covers every file beside the plugin that it imports
    defining = [kind for kind in settings.__mro__ if issubclass(kind, BaseModel)][:-1]
    others = {code_version(kind, version) for kind in defining} - {version}
    return digest([version, sorted(others)]) if others else version


def state_digest(code: Sequence[Any]) -> str:
    """Digest the variables that these functions and classes use in their own modules."""
    return digest([list(_describe(part, part.__module__, set(), _FEW_NUMBERS)) for part in code])


def _describe(value: Any, module: str, seen: set[int], largest: float = math.inf) -> Iterator[str]:
    """Yield text that changes with `value`, or with anything in `module` that it uses.

    An array of more than `largest` numbers is known by its shape alone.
    """
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | Path):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield from sorted(str(list(_describe(one, module, set(seen), largest))) for one in value)
    elif id(value) in seen:
        return
    elif hasattr(value, "tolist") and not inspect.isclass(value):  # an array or a tensor
        shape = tuple(getattr(value, "shape", ()))
        yield digest(repr(value.tolist() if math.prod(shape) <= largest else shape))
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value, module):
            yield from _describe(part, module, seen | {id(value)}, largest)


def _parts(value: Any, module: str) -> list[Any]:
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    wrapped = [getattr(value, name, None) for name in ("__wrapped__", "__func__", "func")]
    if not inspect.ismodule(value) and any(wrapped):
        return wrapped
    if getattr(value, "__module__", None) != module:
        return []
    if isinstance(value, FunctionType):
        used = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, used, closure]
    if not inspect.isclass(value):
        return [type(value), getattr(value, "__dict__", None)]
    fields = getattr(value, "model_fields", {}).items()
    members = {
        name: member
        for name, member in vars(value).items()
        if not name.startswith(("__", "_abc")) or isinstance(member, FunctionType)
    }
    return [value.__bases__, members, {n: [f.default, f.default_factory] for n, f in fields}]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
