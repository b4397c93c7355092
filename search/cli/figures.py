"""`search plot`, `report` and `dashboard`: a run as pictures."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from search.cli.arguments import RunFolder
from search.cli.output import notice, prepare

commands = typer.Typer()


@commands.command()
def plot(run: RunFolder, output: Annotated[Path, Option("--output", "-o")]) -> None:
    """Draw accuracy against throughput."""
    from dashboards.pareto import pareto_data
    from dashboards.static import save_pareto
    from search.run import load_run, view_of

    save_pareto(pareto_data(view_of(load_run(run))), prepare(output))
    notice(f"Wrote {output}.")
