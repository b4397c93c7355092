"""Lays out a table to fit a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from dashboards.labels import lines_of, text_width
from dashboards.render.wrapping import terminal_width, wrap
from dashboards.tables.display import Cell, Table

_GAP = "  "
_SPELLED = {
    "\u00d7": "x",
    "\u0394 accuracy": "Accuracy diff",
    "\u0394": "Diff in",
    "\u2020": "~",
    "\u2021": "!",
    "\u00a7": "^",
}
"""The signs of ours that a terminal may lack."""

_Lines = list[str]
"""What one cell of a table prints."""


def text_table(table: Table) -> str:
    """Lay out a table, with each row's parameters under it.

    In a table that is too wide, intervals go under their values, and then each row's name goes
    above it. If that is not enough, the columns are printed in several blocks.
    """
    layouts = [
        _TextLayout(table, is_stacked=False, has_names_above=False),
        _TextLayout(table, is_stacked=True, has_names_above=False),
        _TextLayout(table, is_stacked=True, has_names_above=True),
    ]
    layout = next((each for each in layouts if len(each.blocks()) == 1), layouts[1])
    blocks = [
        "\n".join(layout.lines(columns, has_parameters=not number))
        for number, columns in enumerate(layout.blocks())
    ]
    note = _plain(table.note_with("Between stars"))
    return "\n\n".join(filter(None, [wrap(table.caption), *blocks, wrap(note)]))


class _TextLayout:
    def __init__(self, table: Table, is_stacked: bool, has_names_above: bool) -> None:
        self._table, self._is_stacked, self._has_names_above = table, is_stacked, has_names_above
        self._longest_name = terminal_width() // 2 // max(table.labels, 1)
        self._titles = [self._title(title) for title in table.titles]
        self._rows = [[self._cell(cell, n) for n, cell in enumerate(row)] for row in table.rows]
        if has_names_above:  # The names' columns are left as an indent.
            for cells in [self._titles, *self._rows]:
                cells[: table.labels] = [[""]] * table.labels
        self._widths = [
            max((text_width(line) for cell in column for line in cell), default=0)
            for column in zip(self._titles, *self._rows, strict=True)
        ]
        self._groups = [_plain(title) for title in table.groups] or [""] * len(self._widths)
        for title, columns in self._grouped(range(len(self._widths))):
            if (lacking := text_width(title) - self._span(columns)) > 0:
                self._widths[columns[0]] += lacking

    def blocks(self) -> list[list[int]]:
        """Divide the columns into blocks that fit. A group is kept whole if it can be."""
        names = list(range(self._table.labels))
        blocks = [list(names)]
        for title, group in self._grouped(range(len(names), len(self._widths))):
            is_whole = title and self._span(names + group) <= terminal_width()
            for columns in [group] if is_whole else [[column] for column in group]:
                if blocks[-1] != names and self._span(blocks[-1] + columns) > terminal_width():
                    blocks.append(list(names))
                blocks[-1] += columns
        return blocks

    def lines(self, columns: list[int], has_parameters: bool) -> Iterator[str]:
        if self._table.groups:
            spans = ((title, self._span(own)) for title, own in self._grouped(columns))
            yield _GAP.join(_group_title(title, span) for title, span in spans).rstrip()
        height = max(len(self._titles[n]) for n in columns)
        yield from self._aligned([[""] * (height - len(t)) + t for t in self._titles], columns)
        yield "-" * self._span(columns)
        for cells, row in zip(self._rows, self._table.rows, strict=True):
            names = row[: self._table.labels]
            parameters = " ".join(cell.detail for cell in names).strip()
            if self._has_names_above:
                name = _plain(", ".join(cell.text for cell in names))
                yield wrap(f"{name}: {parameters}" if parameters else name, 4)
            yield from self._aligned(cells, columns)
            if has_parameters and not self._has_names_above:
                yield from (f"    {line}" for line in lines_of(parameters, terminal_width() - 4))

    def _title(self, title: str) -> _Lines:
        return lines_of(_plain(title), 20) if self._is_stacked else [_plain(title)]

    def _cell(self, cell: Cell, column: int) -> _Lines:
        text, detail = _plain(cell.text), _plain(cell.detail)
        if column < self._table.labels:
            first, *others = lines_of(text, self._longest_name) or [""]
            return [first, *(_GAP + line for line in others)]
        if cell.bold:
            text = f"*{text}*"
        return [text, detail] if self._is_stacked and detail else [f"{text} {detail}".strip()]

    def _aligned(self, cells: Sequence[_Lines], columns: list[int]) -> Iterator[str]:
        for line in range(max(len(cells[n]) for n in columns)):
            parts = []
            for n in columns:
                text = cells[n][line] if line < len(cells[n]) else ""
                padding = " " * (self._widths[n] - text_width(text))
                parts.append(text + padding if n < self._table.labels else padding + text)
            yield _GAP.join(parts).rstrip()

    def _grouped(self, columns: Sequence[int]) -> list[tuple[str, list[int]]]:
        return [(title, list(own)) for title, own in groupby(columns, self._groups.__getitem__)]

    def _span(self, columns: Sequence[int]) -> int:
        return sum(self._widths[n] + len(_GAP) for n in columns) - len(_GAP)


def _group_title(title: str, span: int) -> str:
    return f" {title} ".center(span, "-") if title and span > len(title) + 2 else title.rjust(span)


def _plain(text: str) -> str:
    """Put the text on one line, in signs that every terminal has."""
    for sign, spelled in _SPELLED.items():
        text = text.replace(sign, spelled)
    return " ".join(text.split())
