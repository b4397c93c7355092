"""`search diff`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dashboards.labels import printable
from search.cli.arguments import FORMAT_HELP, OutputFile, RunFolder
from search.cli.output import deliver, implied_format


def command(
    run: RunFolder,
    other: Annotated[
        Path | None, Argument(metavar="[OTHER]", help="A second run, whose pick is the baseline.")
    ] = None,
    trial: Annotated[int | None, Option(min=0, help="Default: the leading finalist.")] = None,
    against: Annotated[
        str | None,
        Option(help="A baseline's label or a trial's number. Default: the first baseline."),
    ] = None,
    score: Annotated[str | None, Option(help="For a task with several, as score.f1.")] = None,
    whole: Annotated[bool, Option("--whole-prompts", help="Do not shorten long prompts.")] = False,
    form: Annotated[
        Literal["text", "csv", "json"] | None, Option("--format", help=FORMAT_HELP)
    ] = None,
    output: OutputFile = None,
) -> None:
    """List the examples that the baseline gets right and a trial gets wrong, or scores lower on."""
    from dashboards.render.formats import serialise
    from search.results.diff import diff, diff_runs, diff_text
    from search.results.run import open_run, snapshot_of

    if other:
        found = diff_runs(open_run(run), open_run(other), trial, against, score)
    else:
        with snapshot_of(open_run(run)) as snapshot:
            found = diff(snapshot, trial, against, score)
    chosen = form or implied_format(output, ("text", "csv", "json"))
    if chosen in ("csv", "json"):
        deliver(serialise(found.for_programs(), chosen), output)
    else:
        deliver(printable(diff_text(found, whole)) + "\n", output)
