"""`search bench`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from search.cli.arguments import Only, Overrides
from search.cli.output import destination, write_figure

Suite = Literal[
    "decode", "speculative", "module", "sweep", "servers",
    "timing", "frontier", "verdicts", "scale", "effects",
]  # fmt: skip


def command(
    suite: Annotated[
        Suite | None, Argument(help="Default: all but effects, or the first three on CUDA.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], Option(help="For the first five.")] = "cpu",
    table: Annotated[
        Path | None, Option(help="For frontier: a recorded table. Default: a simulated one.")
    ] = None,
    only: Only = None,
    methods: Annotated[
        list[str] | None, Option("--method", help="For frontier. Default: all of them.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="For frontier.")] = 20,
    span: Annotated[
        float, Option(min=0.001, max=1, help="For frontier: as search.span in a space.")
    ] = 0.1,
    runs: Annotated[int, Option(min=1, help="For verdicts: the sweeps of each case.")] = 400,
    space: Annotated[str | None, Option(help="For timing: measure this space's grid.")] = None,
    overrides: Overrides = None,
) -> None:
    """Run our benchmarks.

    decode: our samplers' speed against a plain loop on transformers.

    speculative: plain causal decoding against transformers' generate, and the gain of a batch.

    module: a user's module against the same module in a plain loop, on ModernBERT.

    sweep: how busy a sweep keeps two workers, and its time against Ray Tune's.

    servers: our throughput against a plain client's, on one llama-server.

    timing: the passes and the worker time that modelled time saves, and its error.

    frontier: the decodes that each search needs to find a table's frontier, or its answer.

    verdicts: how often simulated sweeps end with a proven pick, and what that costs.

    scale: the trials and the workers that one driver can carry.

    effects: what scan, NI and a policy gain on `worksheet`, with a figure, in runs/effects.
    """
    if suite == "effects":
        from search.bench.effects import effects

        folder = Path("runs", "effects")
        write_figure(effects(folder), destination(None, folder / "effects.png"), 2)
    if suite in (None, "decode"):
        from search.bench.speed_tables import decode_tables

        decode_tables(device)
    if suite in (None, "speculative"):
        from search.bench.speculative import speculative_tables

        speculative_tables(device)
    if suite in (None, "module"):
        from search.bench.user_module import module_table

        module_table(device)
    if suite is None and device == "cuda":  # sweep needs two GPUs, and the others none
        return
    if suite in (None, "sweep"):
        from search.bench.speed_tables import sweep_table

        sweep_table(device)
    if suite in (None, "servers"):
        from search.bench.servers import servers_table

        servers_table()
    if suite in (None, "timing"):
        from search.bench.timing_tables import timing_tables

        timing_tables(device, space, overrides or ())
    if suite in (None, "frontier"):
        from search.bench.search_tables import frontier_table

        frontier_table(table, only, methods, seeds, span)
    if suite in (None, "verdicts"):
        from search.bench.search_tables import verdicts_table

        verdicts_table(runs)
    if suite in (None, "scale"):
        from search.bench.search_tables import scale_tables

        scale_tables()
