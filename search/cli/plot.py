"""`search plot`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from search.cli.arguments import FigureFile, Width
from search.cli.output import check_figure_file, destination, write_figure
from search.probes.figures import FigureRequest, Kind

Limits = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The axis's limits, in its unit: accuracy is in percent."),
]
Metric = Annotated[str | None, Option(metavar="METRIC", help="Default: an objective of the run.")]
Logarithmic = Annotated[bool | None, Option(help="A log axis. Default: for a wide range.")]


def command(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Several are overlaid.")],
    kind: Annotated[Kind, Option(help="Which figure.")] = "pareto",
    output: FigureFile = None,
    x: Metric = None,
    y: Metric = None,
    color: Annotated[
        str | None, Option(metavar="PARAMETER", help="Or label, sampler or run.")
    ] = None,
    xlim: Limits = None,
    ylim: Limits = None,
    logx: Logarithmic = None,
    logy: Logarithmic = None,
    confirmed_only: Annotated[
        bool, Option("--confirmed-only", help="Hide the points that have only a search score.")
    ] = False,
    method: Annotated[
        str | None, Option(metavar="LABEL", help="Draw the parameters of this entry alone.")
    ] = None,
    trial: Annotated[
        int | None, Option(min=0, help="Whose decoding to draw. Default: the best one's.")
    ] = None,
    example: Annotated[
        str | None, Option(metavar="NAME", help="The example to trace. Default: the first.")
    ] = None,
    width: Width = 2,
) -> None:
    """Draw a figure, by default as KIND.pdf in the first run's folder."""
    request = FigureRequest(
        kind, x, y, color, xlim, ylim, logx, logy, confirmed_only or None, trial, example, method
    )
    check_figure_file(output)
    from search.results.run import open_run

    runs = [open_run(folder) for folder in folders]
    write_figure(request.draw(runs), destination(output, runs[0] / f"{kind}.pdf"), width)
