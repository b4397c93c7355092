"""`search compare`."""

from typing import Annotated

from typer import Argument, Option

from search.cli.arguments import OutputFile, RunFolder, TableFormat
from search.cli.output import deliver_table


def command(
    run: RunFolder,
    first: Annotated[str, Argument(metavar="A", help="The label of an entry or a baseline.")],
    second: Annotated[str, Argument(metavar="B", help="The one to compare it with.")],
    at_accuracy: Annotated[
        list[float] | None, Option(help="Also compare at this accuracy or score, as 0.8.")
    ] = None,
    at_speed: Annotated[
        list[float] | None, Option(help="Also compare at so many tokens per second.")
    ] = None,
    score: Annotated[
        str | None, Option(metavar="METRIC", help="Default: the run's accuracy or score.")
    ] = None,
    form: TableFormat = None,
    output: OutputFile = None,
) -> None:
    """Compare two entries at matched accuracy and at matched speed."""
    from dashboards.tables.comparison import comparison_display
    from search.results.compare import compare_entries
    from search.results.run import open_run

    found = compare_entries(open_run(run), first, second, score, at_accuracy or (), at_speed or ())
    deliver_table(found.for_programs(), lambda: comparison_display(found), form, output)
