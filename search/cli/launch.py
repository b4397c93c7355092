"""`search launch`."""

from typing import Annotated

from typer import Option

from search.cli.arguments import Address, Overrides, RunOut, SpaceSource
from search.cli.output import resumable
from search.console import notice, show


def command(
    space: SpaceSource,
    overrides: Overrides = None,
    out: RunOut = None,
    address: Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the size and cost.")] = False,
) -> None:
    """Run a sweep, or resume it."""
    with resumable():
        from search.space.load import load_space
        from search.sweep.budget import describe_cost

        loaded = load_space(space, overrides or ())
        if dry_run:
            show(describe_cost(loaded))
            return
        from dashboards.tables.text import frontier_text
        from search.results.report import FIGURE, REPORT
        from search.sweep.launch import run_sweep

        run, view = run_sweep(loaded, out, address)
    show(frontier_text(view))
    notice(f"\nWrote {run.folder / REPORT} and {run.folder / FIGURE}.")
