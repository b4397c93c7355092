"""Splits CSV and its like into cells, under any usual delimiter and below any title."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from runners.common.errors import InputError
from runners.common.registry import normalise

Rows = Iterator[tuple[str, list[str]]]
"""Each row's place, and its cells."""
_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a delimiter that never occurs, since a comma is then part of the text
_TITLE_ROWS = 50
_PADDING = " \t\xa0"


def split_table(text: str, path: Path, columns: Sequence[str], tabs: bool) -> tuple[str, Rows]:
    """Return the delimiter, and the rows from the first that names the most `columns`.

    `tabs` prefers tabs, where another delimiter does as well.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    wanted = set(map(normalise, columns))
    most, best = 0, None
    for delimiter in ("\t" if tabs else "") + _DELIMITERS:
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
    return best[0], islice(_split(text, best[0], path), best[1], None)


def _split(text: str, delimiter: str, path: Path) -> Rows:
    lines: list[str] = []

    def noted() -> Iterator[str]:
        for line in io.StringIO(text):
            lines.append(line)
            yield line

    reader = csv.reader(noted(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}:{reader.line_num + 1}"
        lines.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = [cell.strip(_PADDING) for cell in lines[0].rstrip("\n").split(delimiter)]
            if len(lines) > 1 or not all(map(_has_quotes_as_text, cells)):
                raise InputError(
                    f"{place}: A double quote is left open or out of place ({error})."
                ) from None
        written = "".join(lines)
        yield place, [_unpadded(cell, written) for cell in cells]


def _has_quotes_as_text(cell: str) -> bool:
    """Say whether any quotes are a cell's own, as in `"Bonjour" means what?`, and not around it."""
    return cell.count('"') % 2 == 0 and not re.fullmatch(r'"([^"]|"")*"', cell)


def _unpadded(cell: str, row: str) -> str:
    """Strip a cell, unless its spaces were inside quotes in the `row` as it was written."""
    stripped = cell.strip(_PADDING)
    is_quoted = stripped not in (cell, "") and '"{}"'.format(cell.replace('"', '""')) in row
    return cell if is_quoted else stripped
