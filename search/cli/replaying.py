"""`search replay` and `search bench`: searches over recorded decodes, at no model cost."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from runners.errors import InputError, suggest
from search.cli.output import notice, show

if TYPE_CHECKING:
    from search.replay import Table

commands = typer.Typer()
Only = Annotated[
    list[str] | None,
    Option(metavar="NAME=A,B", help="Keep only the settings with one of these values."),
]


@commands.command("replay")
def replay_table(
    table: Annotated[Path, Argument(help="As `search export --examples` writes it.")],
    budget: Annotated[int, Option(min=1, help="The most decodes that the search may use.")],
    strategy: Annotated[str, Option(help="As search.strategy in a space.")] = "auto",
    seed: Annotated[int, Option(min=0, help="It also shuffles the examples.")] = 0,
    examples: Annotated[
        int | None, Option(min=1, help="The most for one setting. Default: all for auto, else 32.")
    ] = None,
    only: Only = None,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Search a table of recorded decodes."""
    from search.replay import replay

    recorded = _read(table, only)
    (outcome,) = replay(recorded, [budget], strategy, seed, examples)
    frontier = [
        {"sampler": point.sampler} | {k: v for k, v in point.parameters.items() if v is not None}
        for point in outcome.frontier
    ]
    if form == "json":
        show(json.dumps({"decodes": outcome.decodes, "frontier": frontier}))
        return
    share = recorded.share_found(outcome.frontier)
    show(f"{outcome.decodes:,} decodes found {share:.4f} of the table's hypervolume.")
    show("Over the whole table:\nAccuracy  Tokens/s  Setting")
    values = recorded.values(outcome.frontier).tolist()
    for (accuracy, speed), point in sorted(
        zip(values, outcome.frontier, strict=True), key=lambda x: x[0][1]
    ):
        varied = [f"{name}={point.parameters[name]}" for name in recorded.domain.axes[point.label]]
        show(f"{accuracy:8.1%}  {speed:8,.1f}  {' '.join([point.sampler, *varied])}")


@commands.command()
def bench(
    table: Annotated[
        Path | None, Option(help="A recorded table. Default: a simulated one.")
    ] = None,
    only: Only = None,
    methods: Annotated[list[str] | None, Option("--method", help="Default: all of them.")] = None,
    seeds: Annotated[int, Option(min=1)] = 20,
) -> None:
    """Compare searches by the decodes that they need to find a table's frontier."""
    from search.bench.frontier import ALWAYS_RUN, METHODS, TARGET, measure
    from search.bench.simulated import simulated_decodes
    from search.recorded import table_of

    for name in methods or ():
        if name not in METHODS:
            raise InputError(f"Unknown method '{name}'. {suggest(name, METHODS)}")
    recorded = _read(table, only) if table else table_of(simulated_decodes(), _parse(only))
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


def _read(path: Path, only: list[str] | None) -> "Table":
    from search.recorded import read_decodes, table_of

    return table_of(read_decodes(path), _parse(only))


def _parse(only: list[str] | None) -> dict[str, list[str]]:
    pairs = (text.partition("=") for text in only or ())
    return {name: values.split(",") for name, _, values in pairs}
