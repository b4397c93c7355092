"""`search status`, `pareto`, `table` and `export`: a run as text and tables."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from dashboards.labels import printable
from runners.common.errors import InputError, RunError, suggest
from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import deliver, show

if TYPE_CHECKING:
    from dashboards.tables.display import Table
    from search.space.sections import SelectSection

commands = typer.Typer()
_ENDINGS = {".md": "markdown", ".csv": "csv", ".json": "json", ".tex": "latex", ".yaml": "yaml"}
_BY_ENDING = "Default: by the ending of -o, or else text."


@commands.command()
def status(run: RunFolder) -> None:
    """Show a run's progress and failures."""
    from dashboards.tables.text import status_text
    from search.results.run import load_run, view_of

    show(status_text(view_of(load_run(run))))


@commands.command()
def pareto(
    run: RunFolder,
    form: Annotated[
        Literal["text", "markdown", "csv", "json", "latex", "yaml"] | None,
        Option("--format", help=f"yaml is the recommended setting, as a space file. {_BY_ENDING}"),
    ] = None,
    everything: Annotated[
        bool,
        Option("--all", help="Include the baselines, and finalists that fell off the frontier."),
    ] = False,
    max_drop: Annotated[
        float | None, Option(help="Recommend within this much of the baseline's accuracy, as 0.02.")
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(help="Recommend at least this accuracy, as 0.8.")
    ] = None,
    min_speed: Annotated[
        float | None, Option(help="Recommend at least so many tokens per second.")
    ] = None,
    weights: Annotated[
        list[str] | None,
        Option("--weight", metavar="METRIC=WEIGHT", help="Recommend by a blended score."),
    ] = None,
    output: OutputFile = None,
) -> None:
    """Print the frontier, with 95% intervals, and the recommended setting.

    Any of the last four rules replaces the space's whole `select` section.
    """
    from dashboards.render.formats import serialise
    from dashboards.tables.display import results_display
    from dashboards.tables.text import frontier_text
    from search.results.run import load_run, space_file, view_of

    limits = {"max_drop": max_drop, "min_accuracy": min_accuracy, "min_speed": min_speed}
    loaded = load_run(run)
    view, chosen = view_of(loaded, _rule(limits, weights or [])), form or _implied_by(output)
    if chosen == "yaml":
        if (text := space_file(loaded, view)) is None:
            raise RunError(view.verdict)
    elif chosen in ("csv", "json"):
        rows = (
            view.results if everything else view.results[view.results["on_frontier"].astype(bool)]
        )
        text = str(serialise(view.labelled(rows), chosen))
    elif chosen == "text" or view.results.empty:
        text = printable(frontier_text(view, everything)) + "\n"
    else:
        rows = view.results if everything else view.frontier_and_baselines
        text = _as_markup(results_display(view, rows, in_words=True), chosen)
    deliver(text, output)


@commands.command()
def table(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Grid runs, one per task.")],
    columns: Annotated[
        str | None,
        Option(metavar="PARAMETER", help="Or label. Default: the last searched parameter."),
    ] = None,
    form: Annotated[
        Literal["text", "markdown", "csv", "json", "latex"] | None,
        Option("--format", help=_BY_ENDING),
    ] = None,
    output: OutputFile = None,
) -> None:
    """Print an ablation: every cell of a grid, with one parameter across the columns."""
    import pandas as pd

    from dashboards.render.chart import CannotShow
    from dashboards.render.formats import serialise
    from dashboards.tables.pivot import pivot_display, row_parameters
    from search.results.run import load_run, open_reader, view_of
    from search.results.tables import ablation_table

    runs = []
    for run in map(load_run, folders):
        view = view_of(run)
        valid = ["label", *sorted(view.searched_parameters, key="gen_length".__ne__)]
        columns = columns or valid[-1]
        if columns not in valid:
            raise InputError(f"{view.name} did not vary '{columns}'. {suggest(columns, valid)}")
        with open_reader(run) as reader:
            runs.append((view, ablation_table(reader, columns, row_parameters(view, columns))))
    assert columns is not None
    chosen = form or _implied_by(output)
    if chosen == "yaml":
        raise InputError(f"A table cannot be written as YAML, as the name {output} asks.")
    if chosen in ("csv", "json"):
        cells = pd.concat(view.labelled(own.drop(columns="row")) for view, own in runs)
        deliver(serialise(cells, chosen), output)
        return
    try:
        deliver(_as_markup(pivot_display(runs, columns), chosen), output)
    except CannotShow as reason:
        raise InputError(f"{reason} Choose another with --columns.") from None


@commands.command()
def export(
    run: RunFolder,
    examples: Annotated[bool, Option("--examples", help="A row for each decode.")] = False,
    form: Annotated[
        Literal["csv", "json", "parquet"] | None,
        Option("--format", help="Default: by the ending of -o, or else csv."),
    ] = None,
    output: OutputFile = None,
) -> None:
    """Write a row for each trial, or for each decode."""
    import gzip

    from dashboards.render.formats import serialise
    from search.results.run import load_run

    loaded = load_run(run)
    endings = [suffix[1:].lower() for suffix in output.suffixes] if output else []
    implied = next((ending for ending in reversed(endings) if ending in ("json", "parquet")), "csv")
    content = serialise(loaded.decodes() if examples else loaded.trials(), form or implied)
    if endings[-1:] == ["gz"]:
        content = gzip.compress(content.encode() if isinstance(content, str) else content)
    deliver(content, output)


def _implied_by(output: Path | None) -> str:
    return _ENDINGS.get(output.suffix.lower(), "text") if output else "text"


def _as_markup(display: "Table", form: str) -> str:
    from dashboards.tables.markup import latex_table, markdown_table
    from dashboards.tables.text import text_table

    write = {"text": text_table, "markdown": markdown_table, "latex": latex_table}[form]
    return printable(write(display)) + "\n"


def _rule(limits: dict[str, float | None], weights: list[str]) -> "SelectSection | None":
    from search.space.sections import SelectSection

    given: dict[str, Any] = {name: value for name, value in limits.items() if value is not None}
    if not all("=" in text for text in weights):
        raise InputError("--weight takes METRIC=WEIGHT, as in accuracy=2.")
    if weights:
        given["weights"] = dict(text.split("=", 1) for text in weights)
    rule = SelectSection.parse(given)
    if rule.weights and not any(rule.weights.values()):
        raise InputError("Give at least one weight above 0.")
    return rule if given else None
