"""`search replay`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import Only
from search.console import show

if TYPE_CHECKING:
    from search.space.domain import Point


def command(
    table: Annotated[Path, Argument(help="As `search export --examples` writes it.")],
    budget: Annotated[int, Option(min=1, help="The most decodes that the search may use.")],
    strategy: Annotated[str, Option(help="As search.strategy in a space.")] = "auto",
    seed: Annotated[int, Option(min=0, help="It also shuffles the examples.")] = 0,
    examples: Annotated[
        int | None, Option(min=1, help="The most for one setting. Default: all for auto, else 32.")
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(help="Aim at the fastest setting with this accuracy.")
    ] = None,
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
    from search.replay.simulation import replay

    recorded = table_of(read_decodes(table, encoding, score), parse_only(only))
    spelled = recorded.accuracy.format
    if min_accuracy is not None and recorded.accuracy.is_share and not 0 <= min_accuracy <= 1:
        raise InputError(f"--min-accuracy takes a share, as in 0.8, not {min_accuracy:g}.")
    (outcome,) = replay(recorded, [budget], strategy, seed, examples, min_accuracy)
    if form == "json":
        found: dict[str, Any] = {"decodes": outcome.decodes}
        found["frontier"] = list(map(_parameters, outcome.frontier))
        if min_accuracy is not None:
            found["recommended"] = outcome.recommended and _parameters(outcome.recommended)
        show(json.dumps(found))
        return
    if min_accuracy is None:
        share = recorded.share_found(outcome.frontier)
        show(f"{outcome.decodes:,} decodes found {share:.4f} of the table's hypervolume.")
    elif outcome.recommended is None:
        show(f"{outcome.decodes:,} decodes found no setting with {spelled(min_accuracy)} accuracy.")
        return
    else:
        show(f"After {outcome.decodes:,} decodes, the setting marked * is recommended.")
    show("Over the whole table:\nAccuracy  Tokens/s  Setting")
    values = recorded.values(outcome.frontier).tolist()
    for (accuracy, speed), point in sorted(
        zip(values, outcome.frontier, strict=True), key=lambda x: x[0][1]
    ):
        varied = [f"{name}={point.parameters[name]}" for name in recorded.domain.axes[point.label]]
        mark = " *" * (point is outcome.recommended)
        show(f"{spelled(accuracy):>8}  {speed:8,.1f}  {' '.join([point.sampler, *varied])}{mark}")


def _parameters(point: "Point") -> dict[str, Any]:
    given = {name: value for name, value in point.parameters.items() if value is not None}
    return {"sampler": point.sampler} | given
