"""`search compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import OutputFile, RunFolder, TableFormat
from search.cli.output import deliver_table


def command(
    run: RunFolder,
    first: Annotated[
        str, Argument(metavar="A", help="The label of an entry or a baseline, or a second run.")
    ],
    second: Annotated[
        str | None, Argument(metavar="[B]", help="The entry or baseline to compare A with.")
    ] = None,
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
    """Compare two entries at matched accuracy and at matched speed, or two runs' scores."""
    from dashboards.tables.comparison import comparison_display, run_comparison_display
    from search.results.compare import compare_entries
    from search.results.run import open_run
    from search.results.two_runs import compare_runs

    if second is None:
        if not Path(first).expanduser().exists():
            raise InputError(f"There is no run at {first}. To compare entries, name two labels.")
        if at_accuracy or at_speed:
            raise InputError(
                "Two runs were not timed together, so --at-accuracy and --at-speed do not apply. "
                "To compare speeds, put both methods in one space."
            )
        runs = compare_runs(open_run(run), open_run(first), score)
        deliver_table(runs.for_programs(), lambda: run_comparison_display(runs), form, output)
        return
    found = compare_entries(open_run(run), first, second, score, at_accuracy or (), at_speed or ())
    deliver_table(found.for_programs(), lambda: comparison_display(found), form, output)
