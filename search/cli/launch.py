"""`search launch`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from search.cli.arguments import Address, Overrides, RunOut, SpaceSource
from search.cli.output import resumable, show_matrix
from search.console import notice, show


def command(
    space: SpaceSource,
    overrides: Overrides = None,
    out: RunOut = None,
    address: Address = None,
    reuse: Annotated[
        list[Path] | None,
        Option(metavar="RUN", help="Take the search's matching decodes from this run or matrix."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the size and cost.")] = False,
) -> None:
    """Run a sweep, or resume it."""
    with resumable():
        from search.space.matrix import Matrix
        from search.space.plan import load_plan
        from search.sweep.costs import describe_plan

        loaded = load_plan(space, overrides or ())
        if dry_run:
            show(describe_plan(loaded))
            return
        from dashboards.tables.text import frontier_text
        from search.results.own_files import own_name
        from search.results.report import FIGURE, REPORT
        from search.results.view import view_of
        from search.sweep.launch import run_launch

        run = run_launch(loaded, out, address, reuse or ())
    if isinstance(loaded, Matrix):
        show_matrix(run, "text")
        return
    show(frontier_text(view_of(run)))
    notice(f"\nWrote {own_name(run / REPORT)} and {own_name(run / FIGURE)}.")
