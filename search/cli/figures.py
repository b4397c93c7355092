"""`search plot`, `report` and `dashboard`: a run as pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from runners.common.errors import InputError, suggest
from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import notice, prepare

if TYPE_CHECKING:
    from dashboards.render.chart import Chart
    from dashboards.view import RunView
    from search.results.run import Run

commands = typer.Typer()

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
FigureFile = Annotated[
    Path | None,
    Option("--output", "-o", help="A .pdf, .svg, .png or .html file. Its data goes beside it."),
]
Width = Annotated[int, Option(min=1, max=2, help="In a paper's columns, of 3.25 inches.")]
_KINDS_TAKING = {
    "--x": ("pareto", "sensitivity", "importance", "parallel"),
    "--y": ("pareto", "sensitivity", "importance", "parallel"),
    "--color": ("pareto",),
    "more than one run": ("pareto",),
    "--trial": ("network", "attention", "confidence"),
    "--example": ("confidence",),
}


@commands.command()
def plot(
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
    from search.results.run import load_run

    runs = [load_run(folder) for folder in folders]
    try:
        if kind in _KINDS_TAKING["--trial"]:
            chart = _chart_of_decoding(runs[0], kind, trial, example)
        else:
            chart = _chart_of_results(runs, kind, x, y, color)
    except CannotShow as reason:
        raise InputError(f"Cannot draw {kind}. {reason}") from None
    write_figure(chart, output or runs[0].folder / f"{kind}.pdf", width)


@commands.command()
def report(folder: RunFolder, output: OutputFile = None) -> None:
    """Write the HTML report, by default in the run's folder. The run may be unfinished."""
    from search.results.report import REPORT, write_report
    from search.results.run import load_run, view_of

    run = load_run(folder)
    path = prepare(output or run.folder / REPORT)
    write_report(run, view_of(run), path)
    notice(f"Wrote {path}.")


@commands.command()
def dashboard(
    folder: RunFolder,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
) -> None:
    """Serve Optuna Dashboard on this machine only. It cannot alter the run."""
    from dashboards.render.server import loopback_server
    from search.results.run import load_run, open_reader
    from search.store.optuna_storage import dashboard_app

    run = load_run(folder)
    with open_reader(run) as reader:
        launch = reader.launch
    if launch.description["evaluation"]:
        raise InputError(f"{folder} is an evaluation, which has no study. Use `search report`.")
    with dashboard_app(run.folder, launch.study) as (app, page):
        try:
            server = loopback_server(app, port)
        except OSError as error:
            raise InputError(f"Cannot use port {port}: {error.strerror}. Try --port.") from None
        with server:
            notice(f"Open http://127.0.0.1:{server.server_port}{page} (Ctrl-C stops it).")
            server.serve_forever()


def check_figure_file(path: Path | None) -> None:
    from dashboards.render.saving import ENDINGS

    if path is not None and path.suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(ENDINGS)}.")


def write_figure(chart: "Chart", path: Path, width: int) -> None:
    from dashboards.render.saving import save_chart

    data = save_chart(chart, prepare(path), width)
    notice(f"Wrote {path}, and its data to {data}.")


def _chart_of_decoding(run: "Run", kind: str, trial: int | None, example: str | None) -> "Chart":
    from search.probes.tracing import plan_chart, traced_chart

    return (
        traced_chart(run, trial, example) if kind == "confidence" else plan_chart(run, kind, trial)
    )


def _chart_of_results(
    runs: Sequence["Run"], kind: str, x: str | None, y: str | None, color: str | None
) -> "Chart":
    from dashboards.figures.acceptance import acceptance_chart
    from dashboards.figures.importance import importance_chart
    from dashboards.figures.parallel import parallel_chart
    from dashboards.figures.pareto import pareto_chart
    from dashboards.figures.progress import progress_chart
    from dashboards.figures.sensitivity import sensitivity_chart
    from search.results.run import search_history, view_of

    views = [view_of(run) for run in runs]
    if kind == "progress":
        return progress_chart(views[0], search_history(runs[0]))
    if kind == "acceptance":
        return acceptance_chart(views[0], runs[0].decodes())
    x, y = _metrics(views, x, y)
    if kind == "pareto":
        named = dict(zip(_run_names(runs), views, strict=True))
        return pareto_chart(named, (x, y), color and _colour(views, color))
    draw = {
        "sensitivity": sensitivity_chart,
        "importance": importance_chart,
        "parallel": parallel_chart,
    }[kind]
    return draw(views[0], [y, x])


def _metrics(views: Sequence["RunView"], x: str | None, y: str | None) -> tuple[str, str]:
    cost, quality = views[0].trade_off
    x = x or (quality if y == cost else cost)
    y = y or (cost if x == quality else quality)
    for view in views:
        for name in (x, y):
            if name not in view.metrics:
                raise InputError(
                    f"{view.name} has no metric '{name}'. {suggest(name, view.metrics)}"
                )
    if x == y:
        raise InputError(f"--x and --y are both {x}.")
    return x, y


def _colour(views: Sequence["RunView"], name: str) -> str:
    valid = dict.fromkeys(["sampler", "label", "run", *(p for v in views for p in v.parameters)])
    if name not in valid:
        raise InputError(f"Cannot colour by '{name}'. {suggest(name, valid)}")
    return name


def _run_names(runs: Sequence["Run"]) -> list[str]:
    """As few of the folders' last parts as tell them apart."""
    for depth in range(1, 1 + max(len(run.folder.parts) for run in runs)):
        names = ["/".join(run.folder.parts[-depth:]) for run in runs]
        if len(set(names)) == len(runs):
            return names
    raise InputError("A run is given twice.")
