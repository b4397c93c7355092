"""The tables of `search bench timing`."""

from collections.abc import Sequence

from search.bench.modelled_time import (
    Saving,
    Source,
    eighth_of_llada,
    ranking_under_load,
    saving,
    search_workload,
)
from search.bench.sharing import passes_saved
from search.console import show
from search.space.entries import MAX_LISTED

_GRID = ["search.strategy=grid", f"search.trials={MAX_LISTED}"]
_RANKED = ["search.strategy=random", "search.trials=40", "search.examples=8", "baselines={}"]
_BLOCKS = {"block_size": [8, 16], "steps": [2, 4]}
# Random weights reach no threshold, so these set their own counts of passes.
_FIXED_SCHEDULES = {
    "llada": _BLOCKS,
    "fast_dllm": {**_BLOCKS, "cache": ["none", "prefix", "dual"], "threshold": None},
    "scan": {"block_size": [4, 8], "threshold": 0, "merge_steps": [0.25, 0.75]},
}


def timing_tables(device: str, space: str | None, overrides: Sequence[str]) -> None:
    """Print the built-in model's tables or, with `space`, one row for that space's whole grid."""
    given = [f"model.device={device}", *overrides]
    show("Modelled time, calibration included, against the same decodes measured. One worker.")
    headings = ("Fewer passes run", "Less worker time", "Median error", "Without drift")
    show(f"{'Decodes':>36}" + "".join(heading.rjust(18) for heading in headings))
    if space:
        _row(f"{space}, grid", space, [*_GRID, *given])
        return
    _row("The whole grid", "prefix_scan_arithmetic", [*_GRID, "search.examples=8", *given])
    _row("A race of 60 trials", "prefix_scan_arithmetic", given)
    with eighth_of_llada() as model:
        task = {"name": "arithmetic", "gen_length": 16}
        wide = {"model": model, "task": task, "samplers": _FIXED_SCHEDULES}
        found = saving(wide, [*_GRID, "search.examples=2", *given])
    show(f"{'An eighth of LLaDA, random':<28}{found.decodes:8,}{_errors(found):>72}")
    modelled = ["search.examples=8", "search.timing=modelled"]
    grid = search_workload("prefix_scan_arithmetic", [*_GRID, *modelled, *given])
    saved = (f"{passes_saved(grid, count):.2f}x on {count}" for count in (1, 2, 8))
    show(f"Fewer passes run in the whole grid, by workers: {', '.join(saved)}")
    show("Rank correlation of 40 settings' speeds, idle and under a load that comes and goes:")
    for timing in ("modelled", "measured"):
        correlation = ranking_under_load("prefix_scan_arithmetic", [*_RANKED, *given], timing)
        show(f"{timing:<28}{correlation:8.3f}")


def _row(title: str, source: Source, overrides: Sequence[str]) -> None:
    found = saving(source, overrides)
    show(
        f"{title:<28}{found.decodes:8,}{found.fewer_passes:17.2f}x{found.less_time:17.2f}x"
        f"{_errors(found)}"
    )


def _errors(found: Saving) -> str:
    return f"{found.median_error:18.1%}{found.error_after_rescaling:18.1%}"
