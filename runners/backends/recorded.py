"""A backend that answers from a table of decodes, as `search export --examples` writes it."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from runners.backends.base import Backend, BackendWorker
from runners.backends.messages import Chunk, Host, Setup
from runners.common.errors import InputError, RunError
from runners.common.records import Conditions, Generation
from runners.common.tables import SUFFIXES, DataRow, read_rows, suffix_of
from runners.models.artifacts import Artifact
from runners.models.trained import identity, pack_trained, unpack_trained
from runners.samplers import SAMPLERS

_REQUIRED = ("sampler", "prompt", "output", "seconds")
_COUNTS = ("tokens", "forward_passes")


class _RecordedWorker(BackendWorker):
    def __init__(self, setup: Setup) -> None:
        with ExitStack() as while_reading:
            rows = _measured_rows(Path(unpack_trained(setup.model[0], while_reading)))
        self._replies: dict[tuple[str, str], Generation] = {}
        for row in rows:
            setting = _setting_key(str(row.cells["sampler"]), row.cells)
            self._replies.setdefault((setting, _spaced(row.cells["prompt"])), _reply(row))

    @staticmethod
    def inspect_host(setup: Setup) -> Host:
        device = f"recorded in {Path(setup.model[0].source).name}"
        return Host(Conditions(device, "as recorded", setup.threads, setup.batch_size), device)

    def decode(self, chunk: Chunk) -> list[Generation]:
        setting = _setting_key(chunk.sampler, chunk.settings)
        try:
            return [self._replies[setting, _spaced(prompt)] for prompt in chunk.prompts]
        except KeyError:
            raise RunError(
                "The table has no decode of this setting, with a measured time, for one of the "
                "examples."
            ) from None


class Recorded(Backend):
    name, worker = "recorded", _RecordedWorker

    def __init__(self, source: str, revision: str | None = None, earlier: str = "") -> None:
        self._path, rows = Path(source), _measured_rows(Path(source))
        for row in rows:
            _reply(row)
        if any(_number(row, "sample") for row in rows):
            raise InputError(
                f"{source} has several samples of an example, and only one can be used."
            )
        counted = {name for name in _COUNTS if all(_number(r, name) is not None for r in rows)}
        self.missing_counts = Backend.missing_counts - counted

    @staticmethod
    def accepts(source: str) -> bool:
        return suffix_of(Path(source)) in SUFFIXES and Path(source).is_file()

    def identity(self) -> str:
        return identity(self._path)

    def files(self, identity: str) -> tuple[Artifact, ...]:
        return (pack_trained(str(self._path), self._path),)


def _measured_rows(path: Path) -> list[DataRow]:
    """Read the rows whose time was measured. A modelled one would pass for a measurement."""
    rows = read_rows(path, _REQUIRED, exported=True)
    if missing := [name for name in _REQUIRED if not rows or name not in rows[0].cells]:
        raise InputError(
            f"{path} is neither a model's folder nor a table of decodes, since it lacks the "
            f"columns: {', '.join(missing)}. See `search export --examples`."
        )
    return [row for row in rows if row.cells.get("timing") not in ("modelled", "untimed")]


def _reply(row: DataRow) -> Generation:
    if not (seconds := _number(row, "seconds")):
        raise InputError(f"{row.place}: seconds should be a number above 0.")
    tokens, passes = (int(_number(row, name) or 0) for name in _COUNTS)
    text = str(row.cells["output"] or "")
    return Generation([], text, tokens, [], seconds, unlogged_passes=passes)


def _number(row: DataRow, column: str) -> float | None:
    if _is_blank(cell := row.cells.get(column)):
        return None
    try:
        if 0 <= (number := float(str(cell))) < math.inf:
            return number
    except ValueError:
        pass
    raise InputError(f"{row.place}: {column} should be a number, not '{cell}'.")


def _is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip().lower() in ("", "nan")


def _spaced(prompt: Any) -> str:
    """Even out the white space, which differs between the programs that save a table."""
    return " ".join(str(prompt).split())


def _setting_key(sampler: str, values: Mapping[str, Any]) -> str:
    names = SAMPLERS.find(sampler).settings.model_fields.keys() & values.keys()
    given = ((name, None if _is_blank(values[name]) else values[name]) for name in sorted(names))
    return _parsed_key(sampler, tuple(given))


@cache
def _parsed_key(sampler: str, given: tuple[tuple[str, Any], ...]) -> str:
    method = SAMPLERS.find(sampler)
    settings = method.settings.parse(dict(given))
    used = settings.model_dump(mode="json", exclude=settings.unused_parameters())
    return json.dumps([method.name, used], sort_keys=True)
