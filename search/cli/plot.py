"""`search plot`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import FigureFile, Width
from search.cli.output import check_figure_file, write_figure

Kind = Literal[
    "pareto",
    "sensitivity",
    "importance",
    "parallel",
    "progress",
    "acceptance",
    "network",
    "attention",
    "confidence",
]
_KINDS_TAKING = {
    "--x": ("pareto", "sensitivity", "importance", "parallel"),
    "--y": ("pareto", "sensitivity", "importance", "parallel"),
    "--color": ("pareto",),
    "more than one run": ("pareto",),
    "--trial": ("network", "attention", "confidence"),
    "--example": ("confidence",),
}


def command(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Several are overlaid.")],
    kind: Annotated[Kind, Option(help="Which figure.")] = "pareto",
    output: FigureFile = None,
    x: Annotated[str | None, Option(metavar="METRIC", help="Default: the run's speed.")] = None,
    y: Annotated[str | None, Option(metavar="METRIC", help="Default: its accuracy.")] = None,
    color: Annotated[
        str | None, Option(metavar="PARAMETER", help="Or sampler, or run. Default: topology.")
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
    given = {"--x": x, "--y": y, "--color": color, "--trial": trial, "--example": example}
    given["more than one run"] = len(folders) if folders[1:] else None
    for option, value in given.items():
        if value is not None and kind not in _KINDS_TAKING[option]:
            raise InputError(f"--kind {kind} does not take {option}.")
    check_figure_file(output)
    from dashboards.render.chart import CannotShow
    from search.results.charts import results_chart
    from search.results.run import load_run

    runs = [load_run(folder) for folder in folders]
    try:
        if kind in _KINDS_TAKING["--trial"]:
            from search.probes.tracing import plan_chart, traced_chart

            is_traced = kind == "confidence"
            chart = (
                traced_chart(runs[0], trial, example)
                if is_traced
                else plan_chart(runs[0], kind, trial)
            )
        else:
            chart = results_chart(runs, kind, x, y, color)
    except CannotShow as reason:
        raise InputError(f"Cannot draw {kind}. {reason}") from None
    write_figure(chart, output or runs[0].folder / f"{kind}.pdf", width)
