"""`search export`."""

from typing import Annotated, Literal

from typer import Option

from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import deliver, implied_format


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
    from search.results.run import open_run, read_table
    from search.results.tables import decodes_table, trials_table
    from search.results.view import measured_on

    is_packed = output is not None and output.suffix.lower() == ".gz"
    inner = output.with_suffix("") if output and is_packed else output
    chosen = form or implied_format(inner, ("csv", "json", "parquet"))
    rows = decodes_table if examples else trials_table
    table = read_table(open_run(run), lambda own: measured_on(own.launch).labelled(rows(own)))
    content = serialise(table, chosen)
    if is_packed:
        content = gzip.compress(content.encode() if isinstance(content, str) else content)
    deliver(content, output)
