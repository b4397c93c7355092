"""Reads rows from JSON Lines, JSON, CSV and Parquet files, as people really save them."""

import ast
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.common.delimited import split_table
from runners.common.errors import InputError
from runners.common.files import ENCODING_KEY, decode_text
from runners.common.registry import normalise

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
_MOST_EXPANDED = 2 << 30
_NOT_SPACE = re.compile(r"\S")


class _Written(float):
    """A JSON number that keeps its spelling: the answer 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


_JSON = json.JSONDecoder(parse_float=_Written)


@dataclass(frozen=True)
class DataRow:
    cells: Mapping[str, Any]
    """By normalised column name."""
    place: str
    """Where the row is, for messages."""
    may_have_decimal_commas: bool = False

    @classmethod
    def of(cls, row: Any, place: str) -> "DataRow":
        if not isinstance(row, dict):
            raise InputError(f"{place}: Expected an object with named fields.")
        return cls(_by_column(list(row.items()), place), place)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def has(self, column: str) -> bool:
        return not _is_blank(self.cells.get(normalise(column)))

    def value(self, column: str) -> Any:
        """Return a cell or, for a name such as `reward.answer`, a field inside one."""
        if normalise(column) not in self.cells:
            outer, _, inner = column.partition(".")
            if inner and self.has(outer) and isinstance(fields := self.nested(outer), dict):
                return DataRow.of(fields, f"{self.place}, in '{outer}'").value(inner)
            raise self.error(f"There is no '{column}'. The row has: {', '.join(self.cells)}.")
        if not self.has(column):
            raise self.error(f"'{column}' is empty.")
        return self.cells[normalise(column)]

    def text(self, column: str) -> str:
        return self.as_text(self.value(column), column)

    def others(self, used: Iterable[str | None]) -> dict[str, Any]:
        """Return the cells of the other columns, as plain JSON."""
        taken = {normalise(column) for column in used if column}
        kept = {name: value for name, value in self.cells.items() if name not in taken}
        return {name: None if _is_blank(v) else as_json(v) for name, v in kept.items()}

    def nested(self, column: str) -> Any:
        """Return a list or an object, which a table's cell holds as JSON or as Python prints it."""
        value = self.value(column)
        if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
            return value
        for parse in (_JSON.decode, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value.strip())
        return value

    def texts(self, column: str) -> list[str]:
        if not isinstance(values := self.nested(column), list):
            raise self.error(f"'{column}' should be a list.")
        return [self.as_text(value, column) for value in values]

    def as_text(self, value: Any, column: str) -> str:
        """Return a cell of `column`, or a member of one, as it was written."""
        if isinstance(value, dict | list | bytes) or value is None:
            kind = "null" if value is None else f"a {type(value).__name__}"
            raise self.error(f"'{column}' should be text, not {kind}.")
        if isinstance(value, _Written | bool):
            return value.text if isinstance(value, _Written) else json.dumps(value)
        # A column of whole numbers with one gap in it is saved as floats.
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if re.search("[\ud800-\udfff]", text):
            raise self.error(f"'{column}' holds half of a Unicode surrogate pair.")
        return text


def as_json(value: Any) -> Any:
    """Return a value as plain JSON. What has no such form, as a date, becomes text."""
    if isinstance(value, str | int | None):
        return value
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(
    path: Path, columns: Sequence[str], encoding: str | None = None, exported: bool = False
) -> list[DataRow]:
    """Read a file's rows. `columns` identify a header, and the first names a row of bare text.

    An `exported` table, which a program wrote, may have any file name but no short row.
    """
    suffix = suffix_of(path)
    if suffix not in SUFFIXES and not exported:
        raise InputError(f"{path}: Save the data as one of {', '.join(SUFFIXES)}.")
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = _decompressed(content, path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    if suffix == ".parquet" or (exported and content.startswith(b"PAR1")):
        rows = _parquet_rows(content, path)
    else:
        option = "--encoding" if exported else ENCODING_KEY
        text = _unfenced(decode_text(content, path, encoding, option))
        if suffix in (".jsonl", ".ndjson", ".json"):
            rows = _json_rows(text, path, columns)
        else:
            rows = _table_rows(text, path, columns, exported)
    records = [row for row in rows if not all(map(_is_blank, row.cells.values()))]
    if not records:
        raise InputError(f"{path} has no rows.")
    return records


def _decompressed(content: bytes, path: Path) -> bytes:
    with gzip.open(io.BytesIO(content)) as file:
        _check_expanded_size(file.seek(_MOST_EXPANDED + 1), path)  # Seeking keeps nothing.
    return gzip.decompress(content)


def _check_expanded_size(size: int, path: Path) -> None:
    if size > _MOST_EXPANDED:
        raise InputError(f"{path} expands to over {_MOST_EXPANDED >> 30} GiB, which is the limit.")


def _unfenced(text: str) -> str:
    """Remove the Markdown fence of text pasted from a chat. Line numbers stay as they are."""
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def _by_column(cells: Sequence[tuple[str, Any]], place: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in cells:
        if (column := normalise(name)) in named:
            raise InputError(f"{place}: Two columns are named '{column}'.")
        if column:
            named[column] = value
    return named


def _parquet_rows(content: bytes, path: Path) -> Iterator[DataRow]:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        _check_expanded_size(sum(group.total_byte_size for group in groups), path)
        rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: Not a readable Parquet file: {error}") from None
    return (DataRow.of(row, f"{path}, row {number}") for number, row in enumerate(rows, 1))


def _json_rows(text: str, path: Path, columns: Sequence[str]) -> Iterator[DataRow]:
    """Read one value after another, or one list of them, whatever the suffix."""
    rows = [(f"{path}:{line}", value) for line, value in _json_values(text, path)]
    if len(rows) == 1 and (items := _listed_rows(rows[0][1], columns)) is not None:
        rows = [(f"{path}, item {number}", item) for number, item in enumerate(items, 1)]
    named = [(place, _named(row, columns[0])) for place, row in rows]
    _restore_whole_numbers([row for _, row in named if isinstance(row, dict)])
    return (DataRow.of(row, place) for place, row in named)


def _named(row: Any, column: str) -> Any:
    """Give a column to a row that is only a text, or only a list of messages."""
    is_chat = isinstance(row, list) and row and _is_message(row[0])
    return {column: row} if is_chat or isinstance(row, str) else row


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"role", "content"}


def _restore_whole_numbers(rows: Sequence[dict[str, Any]]) -> None:
    """Undo the .0 that pandas adds to a column of whole numbers with a gap in it."""
    decimals = [(row, k, v) for row in rows for k, v in row.items() if isinstance(v, _Written)]
    fractional = {name for _, name, value in decimals if not value.text.endswith(".0")}
    for row, name, value in decimals:
        if name not in fractional:
            row[name] = int(value.text.removesuffix(".0"))


def _json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A row that is left open is only noticed on the line after it.
            since = f", in the value that starts on line {line}" if error.lineno > line else ""
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise InputError(f"{path}:{error.lineno}: Not valid JSON: {cause}{since}.") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}:{line}: Cannot read this JSON: {error}.") from None
        yield line, value


def _listed_rows(value: Any, columns: Sequence[str]) -> list[Any] | None:
    """Return the rows of `[...]`, or of a wrapper such as `{"data": [...]}`."""
    if isinstance(value, dict) and not set(map(normalise, value)) & set(map(normalise, columns)):
        lists = [member for member in value.values() if isinstance(member, list)]
        return lists[0] if len(lists) == 1 else None
    return value if isinstance(value, list) and not any(map(_is_message, value[:1])) else None


def _table_rows(
    text: str, path: Path, columns: Sequence[str], whole_rows: bool
) -> Iterator[DataRow]:
    if not text.strip():
        return
    delimiter, rows = split_table(text, path, columns, suffix_of(path) == ".tsv")
    place, header = next(rows)
    _by_column([(name, None) for name in header], place)
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    for place, cells in rows:
        if cells == header:  # where two files were joined
            continue
        if any(cells[width:]) or (whole_rows and any(cells) and len(cells) < width):
            raise InputError(
                f"{place}: The row has {len(cells)} cells, but the header names {width}. "
                f"Put double quotes around text that holds {delimiter!r}."
            )
        cells += [""] * (width - len(cells))
        named = _by_column(list(zip(header, cells, strict=False)), place)
        yield DataRow(named, place, may_have_decimal_commas=delimiter == ";")
