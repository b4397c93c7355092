"""A report's figures and tables, each with the command that makes it."""

import os
import re
import shlex
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from urllib.parse import quote

import pandas as pd

from dashboards.render.chart import CannotShow, Chart
from dashboards.render.formats import serialise
from dashboards.tables.display import Table
from dashboards.tables.latex import latex_table
from dashboards.tables.methods import Methods, methods_display


@dataclass(frozen=True)
class Source:
    """The folder that a report is about."""

    folder: PurePath
    name: str
    """It starts the name of each file, so that two runs' downloads differ."""
    moves_with: PurePath | None = None
    """For a report that lies in `folder`, the run's or its matrix's folder, with which it moves."""

    def stem(self, what: str) -> str:
        return re.sub(r"[^\w=+,-]+|^-", "_", f"{self.name[:60]}-{what}")

    def command(self, verb: str, *options: str) -> str:
        return shlex.join(["search", verb, str(self.folder), *options])

    def words(self, command: str) -> list[tuple[str, str]]:
        """Split a command into its quoted words.

        A path that moves with the report comes with the link to it from there.
        """
        top = self.moves_with
        return [
            (shlex.quote(word), link(path, self.folder) if top and path.is_relative_to(top) else "")
            for word in shlex.split(command)
            for path in [PurePath(word)]
        ]


def link(path: PurePath, start: PurePath) -> str:
    """Return the URL of `path` in a page that lies in the folder `start`."""
    return quote(os.fsencode(os.path.relpath(path, start)))


@dataclass(frozen=True)
class ShownFigure:
    chart: Chart
    stem: str
    command: str


@dataclass(frozen=True)
class Download:
    label: str
    file: str
    link: str
    command: str


@dataclass(frozen=True)
class ShownTable:
    table: Table
    downloads: list[Download]


def figures(
    source: Source, makers: Mapping[str, Callable[[], Chart]]
) -> tuple[list[ShownFigure], dict[str, str]]:
    """Draw each kind of `search plot`, and give the reason for each that cannot be drawn."""
    shown, left_out = [], {}
    for kind, make in makers.items():
        stem = source.stem(kind)
        command = source.command("plot", "--kind", kind, "-o", f"{stem}.pdf")
        try:
            shown.append(ShownFigure(make(), stem, command))
        except CannotShow as reason:
            left_out[kind] = str(reason)
    return shown, left_out


def methods_exhibit(source: Source, methods: Methods) -> ShownTable:
    table = methods_display(methods)
    return ShownTable(table, downloads(source, "methods", table, methods.for_programs(), "table"))


def downloads(
    source: Source, what: str, table: Table, rows: pd.DataFrame, verb: str, *options: str
) -> list[Download]:
    """Return the table as the command `verb` writes it for a paper, and for a program."""
    forms = [
        ("LaTeX", "tex", "application/x-tex", latex_table(table) + "\n"),
        ("CSV", "csv", "text/csv", str(serialise(rows, "csv"))),
    ]
    return [
        Download(
            label,
            file,
            f"data:{kind};base64,{b64encode(text.encode(errors='replace')).decode()}",
            source.command(verb, *options, "-o", file),
        )
        for label, ending, kind, text in forms
        for file in [f"{source.stem(what)}.{ending}"]
    ]
