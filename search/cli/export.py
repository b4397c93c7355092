"""`search export`."""

from typing import Annotated, Literal

from typer import Option

from runners.common.errors import InputError
from search.cli.arguments import OutputFile, RunFolder
from search.cli.output import deliver, implied_format


def command(
    run: RunFolder,
    examples: Annotated[bool, Option("--examples", help="A row for each decode.")] = False,
    all_versions: Annotated[
        bool, Option("--all-versions", help="Add the results of earlier versions of the plugins.")
    ] = False,
    space: Annotated[
        bool, Option("--space", help="Write the space that the run keeps, as YAML, and no rows.")
    ] = False,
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
    from search.results.stored import stored_space_file
    from search.results.tables import decodes_table, trials_table
    from search.results.view import measured_on

    if space:
        if examples or all_versions or form:
            raise InputError("--space takes no --examples, --all-versions or --format.")
        implied_format(output, ("yaml",), "Change the ending.")
        deliver(stored_space_file(open_run(run)), output)
        return
    is_packed = output is not None and output.suffix.lower() == ".gz"
    inner = output.with_suffix("") if output and is_packed else output
    chosen = form or implied_format(inner, ("csv", "json", "parquet"))
    rows = decodes_table if examples else trials_table
    table = read_table(
        open_run(run), lambda own: measured_on(own.launch).labelled(rows(own)), all_versions
    )
    content = serialise(table, chosen)
    if is_packed:
        content = gzip.compress(content.encode() if isinstance(content, str) else content)
    deliver(content, output)
