"""`search replay`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import Only
from search.console import show

if TYPE_CHECKING:
    from search.replay.replaying import ReplayResult
    from search.replay.table import DecodeTable
    from search.space.domain import Point


def command(
    table: Annotated[Path, Argument(help="As `search export --examples` writes it.")],
    budget: Annotated[int, Option(min=1, help="The most decodes that the search may use.")],
    strategy: Annotated[str, Option(help="As search.strategy in a space.")] = "auto",
    seed: Annotated[int, Option(min=0, help="It also shuffles the examples.")] = 0,
    examples: Annotated[
        int | None,
        Option(
            min=1,
            help="The most for one setting. Default: all for auto, else 32, "
            "but at most a quarter of the budget.",
        ),
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(help="Aim at the fastest setting with this accuracy.")
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            help="Aim at the fastest setting within this much of the slowest one's accuracy, and "
            "test it on the rows whose split is confirm."
        ),
    ] = None,
    span: Annotated[
        float, Option(help="Seek the frontier within this much of the best accuracy. 1 is all.")
    ] = 0.1,
    restart: Annotated[
        float,
        Option(min=0, help="Charge the time of this many decodes for each change of server."),
    ] = 0,
    only: Only = None,
    score: Annotated[
        str | None, Option(help="The column to maximise, as score.f1. Default: correct.")
    ] = None,
    encoding: Annotated[
        str | None, Option(help="Of the table's text, as in cp1252. Default: UTF-8 or UTF-16.")
    ] = None,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Search a table of recorded decodes."""
    from search.replay.recorded import parse_only, read_decodes, table_of
    from search.replay.replaying import replay
    from search.space.sections import SearchSection, SelectSection

    given = {"strategy": strategy, "seed": seed, "max_decodes": budget, "span": span}
    options = SearchSection.parse(given | {"examples": examples})
    rule = SelectSection.parse({"min_accuracy": min_accuracy, "max_drop": max_drop})
    recorded = table_of(read_decodes(table, encoding, score), parse_only(only))
    for flag, value in {"--min-accuracy": min_accuracy, "--max-drop": max_drop}.items():
        if value is not None and recorded.accuracy.is_share and not 0 <= value <= 1:
            example = 0.02 if flag == "--max-drop" else 0.8
            raise InputError(f"{flag} takes a share, as in {example}, not {value:g}.")
    outcome = replay(recorded, options, rule if rule.is_written else None, restart=restart)
    if form == "text":
        _show_text(recorded, outcome, span if not rule.is_written else None)
        return
    found: dict[str, Any] = {"decodes": outcome.decodes}
    found["frontier"] = list(map(_parameters, outcome.frontier))
    if rule.is_written:
        found["recommended"] = outcome.recommended and _parameters(outcome.recommended)
        found |= {"verdict": outcome.verdict, "seconds": outcome.seconds}
    show(json.dumps(found))


def _show_text(table: "DecodeTable", outcome: "ReplayResult", span: float | None) -> None:
    """`span` is None for a search that aimed at one setting."""
    spent, pick = f"{outcome.decodes:,} decodes", outcome.recommended
    if span is not None:
        within = f" within {span:g} of its best accuracy" if span < 1 else ""
        share = table.share_found(outcome.frontier, span)
        show(f"{spent} found {share:.4f} of the table's hypervolume{within}.")
    elif pick is None:
        show(f"After {spent}, every finalist is shown to miss the rule.")
    else:
        sure = (
            "The rule holds at 95% confidence" if outcome.verdict == "holds" else "It is unproven"
        )
        show(
            f"After {spent} and {outcome.seconds:,.0f} seconds, "
            f"the setting marked * is recommended. {sure}."
        )
    points = list(dict.fromkeys([*outcome.frontier, *filter(None, [pick])]))
    show("Over all of the table's search rows:\nAccuracy  s/example  Setting")
    rows = zip(table.values(points).tolist(), points, strict=True)
    for (accuracy, seconds), point in sorted(rows, key=lambda row: -row[0][1]):
        varied = [f"{name}={point.parameters[name]}" for name in table.domain.axes[point.label]]
        name = " ".join([point.sampler, *varied, *(["*"] if point is pick else [])])
        show(f"{table.accuracy.format(accuracy):>8}  {seconds:9.4g}  {name}")


def _parameters(point: "Point") -> dict[str, Any]:
    given = {name: value for name, value in point.parameters.items() if value is not None}
    return {"sampler": point.sampler} | given
