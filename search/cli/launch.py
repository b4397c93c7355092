"""`search launch`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from runners.common.errors import InputError
from search.cli.arguments import Address, Overrides, RunOut, SpaceSource
from search.cli.eval import command as evaluate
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
    """Run a sweep, or resume it.

    Given a run's folder, it resumes that run from the space and plugins that the folder keeps, or
    repeats it in another --out.
    """
    with resumable():
        from search.space.matrix import Matrix
        from search.sweep.costs import describe_plan
        from search.sweep.evaluate import stored_evaluation
        from search.sweep.plans import named_run, open_plan

        if stored_evaluation(space, overrides or ()):
            if dry_run or reuse:
                raise InputError(f"{space} is an evaluation, which takes no --dry-run or --reuse.")
            evaluate(space, overrides=overrides, out=out, address=address)
            return
        loaded = open_plan(space, overrides or ())
        if dry_run:
            show(describe_plan(loaded))
            return
        from dashboards.tables.text import frontier_text
        from search.results.own_files import own_name
        from search.results.report import FIGURE, REPORT
        from search.results.view import results_of
        from search.sweep.launch import run_launch

        run = run_launch(loaded, out or named_run(space), address, reuse or ())
    if isinstance(loaded, Matrix):
        show_matrix(run, "text")
        return
    show(frontier_text(results_of(run)))
    notice(f"\nWrote:\n  {own_name(run / REPORT)}\n  {own_name(run / FIGURE)}")
