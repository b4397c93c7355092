"""`search export`."""

from typing import Annotated, Literal

from typer import Option

from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import deliver


def command(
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
