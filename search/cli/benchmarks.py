"""`search bench`: our benchmarks."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from runners.errors import InputError, suggest
from search.cli.output import notice, show
from search.cli.replaying import Only, parse_only, read_table

commands = typer.Typer()


@commands.command()
def bench(
    suite: Annotated[Literal["frontier"] | None, Argument(help="Default: all.")] = None,
    table: Annotated[
        Path | None, Option(help="For frontier: a recorded table. Default: a simulated one.")
    ] = None,
    only: Only = None,
    methods: Annotated[
        list[str] | None, Option("--method", help="For frontier. Default: all of them.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="For frontier.")] = 20,
) -> None:
    """Run our benchmarks.

    frontier: the decodes that each search needs to find a table's frontier.
    """
    if suite in (None, "frontier"):
        _frontier(table, only, methods, seeds)


def _frontier(
    table: Path | None, only: list[str] | None, methods: list[str] | None, seeds: int
) -> None:
    from search.bench.frontier import ALWAYS_RUN, METHODS, TARGET, measure
    from search.bench.simulated import simulated_decodes
    from search.recorded import table_of

    for name in methods or ():
        if name not in METHODS:
            raise InputError(f"Unknown method '{name}'. {suggest(name, METHODS)}")
    recorded = read_table(table, only) if table else table_of(simulated_decodes(), parse_only(only))
    title = table.name if table else "SIMULATED table with LLaDA-like accuracies (no model ran)"
    examples = max(map(len, recorded.records.values()))
    show(
        f"{' '.join([title, *(only or ())])}: {len(recorded.records)} settings, {examples} examples"
    )
    budgets = "".join(f"{f'At {budget:,}':>10}" for budget in ALWAYS_RUN)
    show(f"{'Share of the hypervolume':<32}{'Seeds':>6}{budgets}  Decodes to reach {TARGET}")
    for name in methods or METHODS:
        notice(f"Measuring {name}.")
        curve = measure(recorded, METHODS[name], seeds)
        shares = "".join(f"{curve.shares[budget]:10.4f}" for budget in ALWAYS_RUN)
        last, best = max(curve.shares), max(curve.shares.values())
        needed = f"{curve.needed:,}" if curve.needed else f"over {last:,} (best {best:.4f})"
        show(f"{METHODS[name].title:<32}{curve.seeds:>6}{shares}  {needed}")
