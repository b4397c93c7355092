"""Writes a command's result to standard output or to a file."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from dashboards.labels import printable
from runners.common.errors import InputError
from runners.common.files import naming_full_disk, write_output
from search.console import notice
from search.sweep.interrupts import interrupts_unmasked

if TYPE_CHECKING:
    from pandas import DataFrame

    from dashboards.render.chart import Chart
    from dashboards.tables.display import Table

_FIGURES = (".pdf", ".svg", ".png", ".html")
_OTHERS = "csv json jsonl tsv parquet yaml html pdf svg png jpg jpeg eps xls xlsx doc docx gz zip"
_ENDINGS = {".md": "markdown", ".tex": "latex", ".yml": "yaml", ".htm": "html"}
_ENDINGS |= {f".{name}": name for name in _OTHERS.split()}
"""The endings that promise a format, whether or not we can write it."""
TABLE_FORMATS = ("text", "markdown", "latex", "csv", "json")


def deliver(content: str | bytes, path: Path | None) -> None:
    if path is not None:
        write_output(prepare(path), content.encode() if isinstance(content, str) else content)
    elif isinstance(content, str):
        sys.stdout.write(printable(content) if sys.stdout.isatty() else content)
    elif sys.stdout.isatty():
        raise InputError("This format is not text. Name a file with -o.")
    else:
        sys.stdout.buffer.write(content)


def prepare(path: Path) -> Path:
    """Make way for an output file."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.name.startswith("study.db"):
        raise InputError(f"Writing to {path} could destroy a run. Choose another name.")
    try:
        with naming_full_disk(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    return path


def check_figure_file(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in _FIGURES:
        raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(_FIGURES)}.")


def destination(named: Path | None, usual: Path) -> Path:
    """Return the file that the user named, or else the usual one, unless that is the user's own."""
    from search.results.own_files import claim

    return prepare(named or claim(usual))


def write_figure(chart: "Chart", path: Path, width: int) -> None:
    from search.results.own_files import save_chart

    notice(f"Wrote {path}, and its data to {save_chart(chart, path, width)}.")


def implied_format(output: Path | None, forms: Sequence[str], advice: str = "") -> str:
    """Return the one of `forms` that the file's ending asks for. The first is the default."""
    form = _ENDINGS.get(output.suffix.lower(), forms[0]) if output else forms[0]
    if form not in forms:
        raise InputError(
            f"The name {output} asks for {form}, but this command writes {', '.join(forms)}. "
            + (advice or "Change the ending, or give --format.")
        )
    return form


def as_markup(display: "Table", form: str) -> str:
    from dashboards.tables.latex import latex_table
    from dashboards.tables.markdown import markdown_table
    from dashboards.tables.terminal import text_table

    write = {"text": text_table, "markdown": markdown_table, "latex": latex_table}[form]
    return printable(write(display)) + "\n"


def deliver_table(
    rows: "DataFrame", display: Callable[[], "Table"], form: str | None, output: Path | None
) -> None:
    """Write the `rows` as CSV or JSON, or the `display` in a format for people."""
    from dashboards.render.formats import serialise

    chosen = form or implied_format(output, TABLE_FORMATS)
    is_data = chosen in ("csv", "json")
    deliver(serialise(rows, chosen) if is_data else as_markup(display(), chosen), output)


def show_matrix(matrix: Path, form: str) -> None:
    from search.results.paper_tables import paper_table

    deliver_table(*paper_table([matrix], (), None), form, None)
    notice(f"\nEach cell is a run in {matrix}. `search table` has other layouts.")


@contextmanager
def resumable(kept: str = "Every stored decode is kept") -> Iterator[None]:
    """Turn Ctrl-C into advice on how to resume, and exit status 130."""
    try:
        with interrupts_unmasked():
            yield
    except KeyboardInterrupt:
        notice(f"Interrupted. {kept}: run the same command to resume.")
        raise typer.Exit(130) from None
