"""`search table`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import FORMAT_HELP, OutputFile
from search.cli.output import as_markup, deliver, implied_format


def command(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Grid runs, one per task.")],
    columns: Annotated[
        str | None,
        Option(metavar="PARAMETER", help="Or label. Default: the last searched parameter."),
    ] = None,
    form: Annotated[
        Literal["text", "markdown", "csv", "json", "latex"] | None,
        Option("--format", help=FORMAT_HELP),
    ] = None,
    output: OutputFile = None,
) -> None:
    """Print an ablation: every cell of a grid, with one parameter across the columns."""
    import pandas as pd

    from dashboards.render.chart import CannotShow
    from dashboards.render.formats import serialise
    from dashboards.tables.pivot import ROW, pivot_display
    from search.results.run import load_run
    from search.results.view import ablations

    runs, columns = ablations([load_run(folder) for folder in folders], columns)
    chosen = form or implied_format(output)
    if chosen == "yaml":
        raise InputError(f"A table cannot be written as YAML, as the name {output} asks.")
    if chosen in ("csv", "json"):
        cells = pd.concat(view.labelled(own.drop(columns=ROW)) for view, own in runs)
        deliver(serialise(cells, chosen), output)
        return
    try:
        deliver(as_markup(pivot_display(runs, columns), chosen), output)
    except CannotShow as reason:
        raise InputError(f"{reason} Choose another with --columns.") from None
