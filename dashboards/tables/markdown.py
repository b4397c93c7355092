"""Tables as Markdown. Whatever a name holds, it stays text."""

import re

from dashboards.tables.display import Cell, Table, one_line


def markdown_table(table: Table) -> str:
    """Write the table between its caption and its note, and then the table of its settings."""
    parts = [_markdown(table.caption), _grid(table), _markdown(table.note_with("Bold"))]
    if settings := table.settings:
        parts.append(_grid(settings))
    return "\n\n".join(parts)


def _grid(table: Table) -> str:
    titles = [
        f"{group}: {title}" if group else title
        for group, title in zip(table.groups or [""] * len(table.titles), table.titles, strict=True)
    ]
    lines = [map(_markdown, titles), *(map(_markdown_cell, row) for row in table.without_settings)]
    heading, *body = (f"| {' | '.join(line)} |" for line in lines)
    rule = "|" + ":---|" * table.labels + "---:|" * (len(titles) - table.labels)
    return "\n".join([heading, rule, *body])


def _markdown_cell(cell: Cell) -> str:
    if cell.bold:
        return f"**{_markdown(cell.text)}** {_markdown(cell.detail)}".strip()
    return _markdown(f"{cell.text} {cell.detail}")


def _markdown(text: str) -> str:
    """Escape text for Markdown, but for brackets and underscores that cannot be markup."""
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$]|^[#+-](?= )|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
