"""Tables as LaTeX that needs only booktabs, and that fits the page of a one-column article.

LaTeX neither narrows a table nor breaks a float, so a table is measured here. One that is too wide
or too long goes on in further floats.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise

from dashboards.tables.display import Cell, Table
from dashboards.tables.latex_text import BOLD_WIDENING, broken, escaped, width, word_parts, words

# All lengths are in points. The page is that of the class `article`, which is smaller than most.
_PAGE_WIDTH, _PAGE_HEIGHT = 345, 535
_STYLES = ((8, 6), (7, 6), (7, 3), (6, 3))
"""The sizes of type that are tried in turn, each with the least room between two columns."""
_SMALLEST_SIZE, _NOTE_SIZE, _LEADING = 6, 7, 1.5
_ROW_GAP, _BLOCK_GAP, _RULES = 2, 6, 30
_NARROWEST_TEXT = 45
_CAPTION_LINE, _CAPTION_LETTERS = 14.5, 60
_LONGEST_CAPTION = 200  # in letters
_MOST_WAITING_FLOATS = 16


def latex_table(table: Table) -> str:
    """Write the table, and then the table of its settings."""
    floats = list(_floats(replace(table, rows=table.without_settings)))
    if settings := table.settings:
        floats += _floats(settings)
    # LaTeX stops with an error when too many floats wait for a page.
    for number in range(_MOST_WAITING_FLOATS, len(floats), _MOST_WAITING_FLOATS):
        floats[number] = f"\\clearpage\n{floats[number]}"
    hint = r"% Needs \usepackage{booktabs}. In a two-column paper, use table* for table."
    return "\n".join([hint, "\n\n".join(floats)])


def _floats(table: Table) -> Iterator[str]:
    caption, note = f"{table.title}. {table.caption}.", table.note_with("Bold")
    if len(caption) > _LONGEST_CAPTION:
        caption, note = f"{table.title}.", f"{table.caption}. {note}"
    room = _PAGE_HEIGHT - _CAPTION_LINE * (1 + math.ceil(len(caption) / _CAPTION_LETTERS))
    note_height = len(broken(note, _PAGE_WIDTH, _NOTE_SIZE)) * (_NOTE_SIZE + _LEADING)
    parts = [(own, rows) for own in _layouts(table) for rows in own.pages(room - note_height)]
    for number, (layout, rows) in enumerate(parts):
        lines = [
            r"\begin{table}",
            r"\centering",
            r"Table~\thetable{} (continued)\par" if number else rf"\caption{{{_prose(caption)}}}",
            rf"\smallskip{_font(layout.size)}",
            *layout.tabular(rows),
        ]
        if note:  # Each part has it, since it explains the marks.
            lines.append(rf"\par\smallskip{_font(_NOTE_SIZE)}\raggedright {_prose(note)}\par")
        yield "\n".join([*lines, r"\end{table}"])


@dataclass(frozen=True)
class _LatexLayout:
    """Some of a table's columns, in one size of type."""

    table: Table
    columns: Sequence[int]
    size: int
    gap: int

    @cached_property
    def _groups(self) -> list[tuple[str, list[int]]]:
        titles = self.table.groups or [""] * len(self.table.titles)
        return [(title, list(own)) for title, own in groupby(self.columns, titles.__getitem__)]

    @cached_property
    def _keys(self) -> int:
        """How many columns, from the left, hold a value that several rows in turn share."""
        pairs = pairwise(self.table.rows)
        return max((_shared_keys(*pair, self.table.labels - 1) for pair in pairs), default=0)

    @cached_property
    def widths(self) -> dict[int, float] | None:
        """Each column's width, with as little text broken as the page allows. None if too wide."""
        intervals = {n: self._widest_interval(n) for n in self.columns}
        room = _PAGE_WIDTH - self.gap * (len(self.columns) - 1)
        for split in (words, word_parts):
            texts = {n: self._widest_text(n, split) for n in self.columns}
            for most in range(_PAGE_WIDTH, _NARROWEST_TEXT - 1, -1):
                widths = {n: max(min(texts[n], most), intervals[n]) for n in self.columns}
                if sum(widths.values()) <= room:
                    return widths
        return None

    @property
    def _interval_size(self) -> int:
        return max(self.size - 1, _SMALLEST_SIZE)

    def _widest_interval(self, column: int) -> float:
        return max(width(row[column].detail, self._interval_size) for row in self.table.rows)

    def _widest_text(self, column: int, split: Callable[[str], list[str]]) -> float:
        """Measure a column's cells whole, and its titles by the pieces that they `split` into."""
        group, members = next(group for group in self._groups if column in group[1])
        cells = (row[column] for row in self.table.rows)
        return max(
            *(width(cell.text, self.size) * (BOLD_WIDENING if cell.bold else 1) for cell in cells),
            *(width(piece, self.size) for piece in split(self.table.titles[column])),
            *(width(piece, self.size) / len(members) for piece in split(group)),
        )

    def _lines(self, text: str, *columns: int) -> list[str]:
        widths = self.widths or dict.fromkeys(columns, _NARROWEST_TEXT)
        room = sum(widths[n] + self.gap for n in columns) - self.gap
        return broken(text, room + 0.01, self.size)

    def pages(self, room: float) -> list[range]:
        """Share the rows evenly among as few floats of this height as will hold them."""
        count = len(self.table.rows)
        for parts in range(1, count):
            step = math.ceil(count / parts)
            pages = [range(start, min(start + step, count)) for start in range(0, count, step)]
            if all(self._height(rows) <= room for rows in pages):
                return pages
        return [range(n, n + 1) for n in range(count)]

    def _height(self, rows: range) -> float:
        lines = max(len(self._lines(self.table.titles[n], n)) for n in self.columns)
        lines += max(len(self._lines(title, *own)) for title, own in self._groups)
        body = list(self._body(rows))
        lines += sum(max(map(len, cells)) for _, cells in body)
        return lines * (self.size + _LEADING) + sum(gap for gap, _ in body) + _RULES

    def _body(self, rows: range) -> Iterator[tuple[int, list[list[str]]]]:
        """Yield the gap above each row, and its cells' lines.

        A key that leads several rows, such as their task, is written in the first alone.
        """
        above: Sequence[Cell] = ()
        for row in (self.table.rows[n] for n in rows):
            shared = _shared_keys(above, row, self._keys)
            gap = _BLOCK_GAP if shared < self._keys else _ROW_GAP
            cells = [self._cell(row[n], n) if n >= shared else [""] for n in self.columns]
            yield gap if above else 0, cells
            above = row

    def _cell(self, cell: Cell, column: int) -> list[str]:
        lines = list(map(escaped, self._lines(cell.text, column)))
        if column >= self.table.labels:
            lines = list(map(_with_signs, lines))
        if cell.bold:
            lines = [rf"\textbf{{\boldmath {line}}}" for line in lines]
        if cell.detail:
            lines.append(f"{_font(self._interval_size)} {_with_signs(escaped(cell.detail))}")
        return lines

    def tabular(self, rows: range) -> Iterator[str]:
        sides = ["l" if n < self.table.labels else "r" for n in self.columns]

        def line(cells: Sequence[Sequence[str]], anchor: str) -> str:
            stacks = (_stacked(own, anchor, side) for own, side in zip(cells, sides, strict=True))
            return " & ".join(stacks) + r" \\"

        if has_numbers := "r" in sides:  # They spread across the page.
            yield rf"\setlength{{\tabcolsep}}{{{self.gap / 4:g}pt}}"
            yield r"\begin{tabular*}{\linewidth}{@{\extracolsep{\fill}}" + "".join(sides) + "@{}}"
        else:
            yield rf"\setlength{{\tabcolsep}}{{{self.gap / 2:g}pt}}"
            yield r"\begin{tabular}{@{}" + "".join(sides) + "@{}}"
        yield r"\toprule"
        if self.table.groups:
            yield from self._group_titles()
        titles = (self._lines(self.table.titles[n], n) for n in self.columns)
        yield line([list(map(escaped, own)) for own in titles], "b")
        yield r"\midrule"
        for gap, cells in self._body(rows):
            yield (rf"\addlinespace[{gap}pt] " if gap else "") + line(cells, "t")
        yield from (r"\bottomrule", r"\end{tabular*}" if has_numbers else r"\end{tabular}")

    def _group_titles(self) -> list[str]:
        titles, rules, first = [], [], 1
        for title, own in self._groups:
            stack = _stacked(list(map(escaped, self._lines(title, *own))), "b", "c")
            titles.append(rf"\multicolumn{{{len(own)}}}{{c}}{{{stack}}}")
            if title:
                rules.append(rf"\cmidrule(l){{{first}-{first + len(own) - 1}}}")
            first += len(own)
        return [" & ".join(titles) + r" \\", " ".join(rules)]


def _layouts(table: Table) -> list[_LatexLayout]:
    """Lay out all columns in the largest type that fits, or else share them among several floats.

    Each of those repeats the columns that name the rows.
    """
    names, numbers = [*range(table.labels)], [*range(table.labels, len(table.titles))]

    def fitted(columns: list[int]) -> _LatexLayout:
        layouts = [
            _LatexLayout(table, [*names, *columns], size, gap if columns else 2 * gap)
            for size, gap in _STYLES
        ]
        return next((layout for layout in layouts if layout.widths), layouts[-1])

    def shared(columns: list[int]) -> list[_LatexLayout]:
        if (layout := fitted(columns)).widths or len(columns) < 2:
            return [layout]
        cuts = range(1, len(columns))
        groups = [table.groups[n] for n in columns] if table.groups else columns
        between_groups = [cut for cut in cuts if groups[cut - 1] != groups[cut]]
        cut = min(between_groups or cuts, key=lambda cut: abs(2 * cut - len(columns)))
        return [*shared(columns[:cut]), *shared(columns[cut:])]

    return shared(numbers)


def _shared_keys(above: Sequence[Cell], row: Sequence[Cell], most: int) -> int:
    """Count the cells, from the left, that repeat those of the row above."""
    return next((n for n in range(most) if not above or above[n] != row[n]), most)


def _font(size: int) -> str:
    return rf"\fontsize{{{size}}}{{{size + _LEADING:g}}}\selectfont"


def _prose(text: str) -> str:
    """Escape a caption or a note, and let a line break inside a path or another long word."""
    pieces = (broken(word, _PAGE_WIDTH / 3, _NOTE_SIZE) for word in words(text))
    return escaped(" ".join("\u200b".join(parts) for parts in pieces))


def _with_signs(latex: str) -> str:
    return re.sub(r"(?<!\w)[-+](?=\d)", r"$\g<0>$", latex)


def _stacked(lines: Sequence[str], anchor: str, side: str) -> str:
    if len(lines) == 1:
        return lines[0]
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"
