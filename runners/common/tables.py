"""Reads rows from JSON Lines, JSON, CSV and Parquet files, as people really save them."""

import csv
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.common.registry import normalise
from runners.common.text_files import decode_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a delimiter that never occurs, since a comma is then part of the text
_TITLE_ROWS = 50
_NOT_SPACE = re.compile(r"\S")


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
        if normalise(column) not in self.cells:
            raise self.error(f"There is no '{column}'. The row has: {', '.join(self.cells)}.")
        if not self.has(column):
            raise self.error(f"'{column}' is empty.")
        return self.cells[normalise(column)]

    def text(self, column: str) -> str:
        value = self.value(column)
        if isinstance(value, dict | list | bytes):
            raise self.error(f"'{column}' should be text, not a {type(value).__name__}.")
        # A column of whole numbers with one gap in it is saved as floats.
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if re.search("[\ud800-\udfff]", text):
            raise self.error(f"'{column}' holds half of a Unicode surrogate pair.")
        return text


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: Path, columns: Sequence[str], exported: bool = False) -> list[DataRow]:
    """Read a file's rows. `columns` identify a header, and the first names a row of bare text.

    An `exported` table, which a program wrote, may have any file name but no short row.
    """
    suffix = suffix_of(path)
    if suffix not in SUFFIXES and not exported:
        raise InputError(f"{path}: Save the data as one of {', '.join(SUFFIXES)}.")
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    if suffix == ".parquet" or (exported and content.startswith(b"PAR1")):
        rows = _parquet_rows(content, path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        rows = _json_rows(_unfenced(decode_text(content, path)), path, columns)
    else:
        rows = _table_rows(_unfenced(decode_text(content, path)), path, columns, exported)
    records = [row for row in rows if not all(map(_is_blank, row.cells.values()))]
    if not records:
        raise InputError(f"{path} has no rows.")
    return records


def _unfenced(text: str) -> str:
    """Remove the Markdown fence of text pasted from a chat. Line numbers stay as they are."""
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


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
        rows = parquet.ParquetFile(pyarrow.BufferReader(content)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: Not a readable Parquet file: {error}") from None
    return (DataRow.of(row, f"{path}, row {number}") for number, row in enumerate(rows, 1))


def _json_rows(text: str, path: Path, columns: Sequence[str]) -> Iterator[DataRow]:
    """Read one value after another, or one list of them, whatever the suffix."""
    rows = [(f"{path}:{line}", value) for line, value in _json_values(text, path)]
    if len(rows) == 1 and (items := _listed_rows(rows[0][1], columns)) is not None:
        rows = [(f"{path}, item {number}", item) for number, item in enumerate(items, 1)]
    for place, row in rows:
        yield DataRow.of({columns[0]: row} if isinstance(row, str) else row, place)


def _json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A row that is left open is only noticed on the line after it.
            since = f", in the value that starts on line {line}" if error.lineno > line else ""
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise InputError(f"{path}:{error.lineno}: Not valid JSON: {cause}{since}.") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}:{line}: Cannot read this JSON: {error}.") from None
        yield line, value


def _listed_rows(value: Any, columns: Sequence[str]) -> list[Any] | None:
    """The rows of `[...]`, or of a wrapper such as `{"data": [...]}`."""
    if isinstance(value, dict) and not set(map(normalise, value)) & set(map(normalise, columns)):
        lists = [member for member in value.values() if isinstance(member, list)]
        return lists[0] if len(lists) == 1 else None
    return value if isinstance(value, list) else None


def _table_rows(
    text: str, path: Path, columns: Sequence[str], whole_rows: bool
) -> Iterator[DataRow]:
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter, above = _find_header(text, path, columns)
    rows = islice(_split(text, delimiter, path), above, None)
    place, header = next(rows)
    _by_column([(name, None) for name in header], place)
    for place, cells in rows:
        if cells == header:  # where two files were joined
            continue
        if any(cells[len(header) :]) or (whole_rows and any(cells) and len(cells) < len(header)):
            raise InputError(
                f"{place}: The row has {len(cells)} cells, but the header has {len(header)}. "
                f"Put double quotes around text that holds {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        named = _by_column(list(zip(header, cells, strict=False)), place)
        yield DataRow(named, place, may_have_decimal_commas=delimiter == ";")


def _find_header(text: str, path: Path, columns: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and the number of rows above the first that names the most `columns`."""
    wanted = set(map(normalise, columns))
    most, best = 0, None
    for delimiter in ("\t" if suffix_of(path) == ".tsv" else "") + _DELIMITERS:
        with suppress(InputError):  # quotes make sense only under the right delimiter
            for above, (_, cells) in enumerate(islice(_split(text, delimiter, path), _TITLE_ROWS)):
                if (named := len(wanted & set(map(normalise, cells)))) > most:
                    most, best = named, (delimiter if len(cells) > 1 else _ONE_COLUMN, above)
    if best is None:
        first = text.strip().split("\n")[0][:100]
        line = text[: text.index(first)].count("\n") + 1
        raise InputError(
            f"{path}:{line}: Found no header row that names '{columns[0]}'. This line is: {first}"
        )
    return best


def _split(text: str, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield f"{path}:{line}", [cell.strip(" \t\xa0") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: A double quote is left open or out of place ({error})."
        ) from None
