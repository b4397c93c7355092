"""`search status`, `pareto` and `export`: a run as text and tables."""

from typing import Annotated, Literal

import typer
from typer import Option

from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import deliver, show

commands = typer.Typer()


@commands.command()
def status(run: RunFolder) -> None:
    """Show a run's progress and failures."""
    from dashboards.text import status_text
    from search.run import load_run, view_of

    show(status_text(view_of(load_run(run))))


@commands.command()
def pareto(
    run: RunFolder,
    form: Annotated[Literal["text", "csv", "json"], Option("--format")] = "text",
    everything: Annotated[
        bool,
        Option("--all", help="Include the baselines, and finalists that fell off the frontier."),
    ] = False,
    output: OutputFile = None,
) -> None:
    """Print the frontier, with 95% intervals."""
    from dashboards.formats import serialise
    from dashboards.labels import printable
    from dashboards.text import frontier_text
    from search.run import load_run, view_of

    view = view_of(load_run(run))
    if form == "text":
        deliver(printable(frontier_text(view, everything)) + "\n", output)
        return
    rows = view.results if everything else view.results[view.results["on_frontier"].astype(bool)]
    deliver(serialise(view.labelled(rows), form), output)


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

    from dashboards.formats import serialise
    from search.run import load_run

    loaded = load_run(run)
    endings = [suffix[1:].lower() for suffix in output.suffixes] if output else []
    implied = next((ending for ending in reversed(endings) if ending in ("json", "parquet")), "csv")
    content = serialise(loaded.decodes() if examples else loaded.trials(), form or implied)
    if endings[-1:] == ["gz"]:
        content = gzip.compress(content.encode() if isinstance(content, str) else content)
    deliver(content, output)
