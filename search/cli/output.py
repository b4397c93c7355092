"""Writes a command's result to standard output or to a file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from dashboards.labels import printable
from runners.common.errors import InputError
from search.console import notice

if TYPE_CHECKING:
    from pandas import DataFrame

    from dashboards.render.chart import Chart
    from dashboards.tables.display import Table
    from search.results.run import Run

_ENDINGS = {".md": "markdown", ".csv": "csv", ".json": "json", ".tex": "latex", ".yaml": "yaml"}


def deliver(content: str | bytes, path: Path | None) -> None:
    if path is not None:
        prepare(path).write_bytes(content.encode() if isinstance(content, str) else content)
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
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    return path


def check_figure_file(path: Path | None) -> None:
    from dashboards.render.saving import ENDINGS

    if path is not None and path.suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(ENDINGS)}.")


def write_figure(chart: "Chart", path: Path, width: int) -> None:
    from dashboards.render.saving import save_chart

    data = save_chart(chart, prepare(path), width)
    notice(f"Wrote {path}, and its data to {data}.")


def implied_format(output: Path | None) -> str:
    return _ENDINGS.get(output.suffix.lower(), "text") if output else "text"


def as_markup(display: "Table", form: str) -> str:
    from dashboards.tables.markup import latex_table, markdown_table
    from dashboards.tables.text import text_table

    write = {"text": text_table, "markdown": markdown_table, "latex": latex_table}[form]
    return printable(write(display)) + "\n"


def deliver_table(
    rows: "DataFrame", display: Callable[[], "Table"], form: str | None, output: Path | None
) -> None:
    """Write the `rows` as CSV or JSON, or the `display` in a format for people."""
    from dashboards.render.formats import serialise

    chosen = form or implied_format(output)
    if chosen == "yaml":
        raise InputError(f"A table cannot be written as YAML, as the name {output} asks.")
    is_data = chosen in ("csv", "json")
    deliver(serialise(rows, chosen) if is_data else as_markup(display(), chosen), output)


def show_matrix(matrix: "Run", form: str) -> None:
    from search.results.paper_tables import paper_table

    deliver_table(*paper_table([matrix], (), None), form, None)
    notice(f"\nEach cell is a run in {matrix.folder}. `search table` has other layouts.")


@contextmanager
def resumable(kept: str = "Every stored decode is kept") -> Iterator[None]:
    """Turn Ctrl-C into advice on how to resume, and exit status 130."""
    try:
        yield
    except KeyboardInterrupt:
        notice(f"Interrupted. {kept}: run the same command to resume.")
        raise typer.Exit(130) from None
