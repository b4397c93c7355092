"""`search replay`: a search over recorded decodes, at no model cost."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from search.cli.output import show

if TYPE_CHECKING:
    from search.replay.simulation import DecodeTable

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
    from search.replay.simulation import replay

    recorded = read_table(table, only)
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


def read_table(path: Path, only: list[str] | None) -> "DecodeTable":
    from search.replay.recorded import read_decodes, table_of

    return table_of(read_decodes(path), parse_only(only))


def parse_only(only: list[str] | None) -> dict[str, list[str]]:
    pairs = (text.partition("=") for text in only or ())
    return {name: values.split(",") for name, _, values in pairs}
