"""`search table`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from search.cli.arguments import OutputFile, TableFormat
from search.cli.output import deliver_table


def command(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="A matrix, or runs.")],
    metrics: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Each method's columns. Default: the scores, passes, objectives and speedup.",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            metavar="KEY",
            help="For methods, a key of the matrix or none. For an ablation, a parameter or label.",
        ),
    ] = None,
    form: TableFormat = None,
    output: OutputFile = None,
) -> None:
    """Print a paper's table of methods, or an ablation of a grid.

    A matrix, a run with a frontier for each entry, and --metrics give the table of methods.
    """
    from search.results.paper_tables import paper_table
    from search.results.run import open_run

    table = paper_table([open_run(folder) for folder in folders], metrics or (), columns)
    deliver_table(*table, form, output)
