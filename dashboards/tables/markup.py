"""Tables as Markdown and as booktabs LaTeX. Whatever a name holds, it stays text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby

from dashboards.labels import printable
from dashboards.tables.display import Cell, Table

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]"},  # or they could pass for a command's option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "*": r"$\ast$",
    "\u00b7": r"$\cdot$",
    "\u00d7": r"$\times$",
    "\u0394": r"$\Delta$",
    "\u2020": r"$\dagger$",
    "\u2026": r"\dots{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


def markdown_table(table: Table) -> str:
    titles = [
        f"{group}: {title}" if group else title
        for group, title in zip(table.groups or [""] * len(table.titles), table.titles, strict=True)
    ]
    has_settings = any(row[0].detail for row in table.rows)
    labels = table.labels + has_settings
    lines = [[*map(_markdown, [titles[0], *(["Parameters"] if has_settings else []), *titles[1:]])]]
    for name, *cells in table.rows:
        names = [name.text, *([name.detail] if has_settings else [])]
        lines.append([*map(_markdown, names), *map(_markdown_cell, cells)])
    heading, *body = (f"| {' | '.join(line)} |" for line in lines)
    rule = "|" + ":---|" * labels + "---:|" * (len(lines[0]) - labels)
    return "\n".join(
        [_markdown(table.caption), "", heading, rule, *body, "", _markdown(table.note)]
    )


def latex_table(table: Table) -> str:
    """Write the table as LaTeX that needs only booktabs.

    Intervals and parameters go under each row, so that it fits a page.
    """
    count, size = len(table.titles), _latex_size(table)
    small = size if size == r"\tiny" else r"\scriptsize"
    labels = "l" * table.labels if table.groups or table.labels > 1 else r"p{0.22\linewidth}"
    columns = rf"@{{\extracolsep{{\fill}}}}{labels}{'r' * (count - table.labels)}@{{}}"
    titles = (_stacked(map(_latex, _halves(title)), "b") for title in table.titles)
    lines = [
        r"% Needs \usepackage{booktabs}. In a two-column paper, use table* for table.",
        r"\begin{table}",
        rf"\caption{{{_latex(table.caption)}. {_latex(table.note)}}}",
        r"\smallskip\centering\setlength{\tabcolsep}{1.5pt}",
        size,
        rf"\begin{{tabular*}}{{\linewidth}}{{{columns}}}",
        r"\toprule",
        *_latex_groups(table),
        " & ".join(titles) + r" \\",
        r"\midrule",
        "\n\\addlinespace\n".join(_latex_row(row, table.labels, small) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular*}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _latex_size(table: Table) -> str:
    """Return the largest type in which the table should fit one column of text."""
    stacks = [
        [*_halves(title), *(text for row in table.rows for text in (row[n].text, row[n].detail))]
        for n, title in enumerate(table.titles)
    ]
    is_free = bool(table.groups) or table.labels > 1  # or else the names wrap
    width = sum(max(map(_digits_wide, stack)) + 1 for stack in stacks) * is_free
    if width > 86:
        return r"\tiny"
    return r"\scriptsize" if len(stacks) > 8 or width > 70 else r"\footnotesize"


def _digits_wide(text: str) -> float:
    return sum(0.55 if sign in " ,.[]/filjrt" else 1 for sign in text)


def _halves(title: str) -> list[str]:
    return title.split(" ", 1) if len(title) > 11 else [title]


def _latex_groups(table: Table) -> list[str]:
    titles, rules, first = [], [], 1
    for title, members in groupby(table.groups):
        count = len(list(members))
        titles.append(rf"\multicolumn{{{count}}}{{c}}{{{_latex(title)}}}")
        if title:
            rules.append(rf"\cmidrule(l){{{first}-{first + count - 1}}}")
        first += count
    return [" & ".join(titles) + r" \\", " ".join(rules)] if titles else []


def _latex_row(row: Sequence[Cell], labels: int, small: str) -> str:
    cells = [
        *(_latex(cell.text) for cell in row[:labels]),
        *(_latex_number(cell, small) for cell in row[labels:]),
    ]
    line = r"\raggedright " + " & ".join(cells) + r" \\"
    if not row[0].detail:
        return line
    # With no width of its own, or the last column would take all the table's slack.
    settings = rf"\raggedright\scriptsize {_latex(row[0].detail)}\strut"
    return (
        line
        + "\n"
        + rf"\multicolumn{{1}}{{@{{}}l}}{{\rlap{{\parbox[t]{{\linewidth}}{{{settings}}}}}}} \\"
    )


def _latex_number(cell: Cell, small: str) -> str:
    text, span = (re.sub(r"[-+](?=\d)", r"$\g<0>$", _latex(t)) for t in (cell.text, cell.detail))
    text = rf"\textbf{{\boldmath {text}}}" if cell.bold else text
    return _stacked([text, rf"{small} {span}"] if span else [text], "t")


def _stacked(parts: Iterable[str], anchor: str) -> str:
    lines = list(parts)
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}r@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _latex(text: str) -> str:
    quoted = re.sub(r"(?<!\S)'", "`", _one_line(text))
    escaped = re.sub("-(?=-)", "-{}", "".join(map(_latex_character, quoted)))  # "--" is a dash.
    return re.sub(r"(\\(?:ast|dagger)\$) ", r"\1~", escaped)


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character that it has no glyph for


def _markdown_cell(cell: Cell) -> str:
    if cell.bold:
        return f"**{_markdown(cell.text)}** {_markdown(cell.detail)}".strip()
    return _markdown(f"{cell.text} {cell.detail}")


def _markdown(text: str) -> str:
    """Escape text for Markdown, but for brackets and underscores that cannot be markup."""
    text = _one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$]|^[#+-](?= )|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
