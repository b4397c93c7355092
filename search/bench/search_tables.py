"""The tables of `search bench frontier` and `search bench scale`."""

import os
from itertools import product
from pathlib import Path

from runners.common.errors import InputError, suggest
from runners.workers.ray_session import ray_session
from search.bench import verdicts
from search.bench.frontier import (
    ALWAYS_RUN,
    METHODS,
    TARGET,
    answer_found,
    answer_of_an_even_split,
    found_by_workers,
    measure,
)
from search.bench.restarts import RESTART_DECODES, pick_with_restarts
from search.bench.scale import EXAMPLES, Cost, busy_share, long_run, optuna_costs
from search.bench.simulated_table import simulated_decodes
from search.console import notice, show
from search.replay.recorded import parse_only, read_decodes, table_of
from search.replay.table import DecodeTable

_TRIALS = (2500, 25_000)
_WORKERS = (64, 256, 512, 1024, 2048, 4096)
_DECODE_SECONDS, _BUSY = 5, 0.95


def scale_tables() -> None:

    def both(cost: Cost, unit: float = 1) -> str:
        return f"{cost.wall * unit:.1f} ({cost.cpu * unit:.1f})".rjust(15)

    show("One driver with SIMULATED workers (no model ran). Ray, SQLite and Optuna are real.")
    show(f"{os.cpu_count()} cores, at a load of {os.getloadavg()[0]:.1f}.")
    with ray_session("local"):
        show(f"\nRandom search, {EXAMPLES} examples for each trial. Wall time (CPU time).")
        headings = ("ms per trial", "Report, s", "status, s", "pareto, s", "Resume, s", "Peak GB")
        show("Trials" + "".join(heading.rjust(15) for heading in headings))
        for trials in _TRIALS:
            run = long_run(trials)
            times = both(run.per_trial, 1000) + "".join(
                map(both, (run.report, run.status, run.pareto, run.resume))
            )
            show(f"{trials:6,}{times}{run.peak_memory / 1e9:15.2f}")
            if run.opening:
                show(f"{'':6}Chromium starts and shows that report in {run.opening:.1f} s.")
        ours, public = optuna_costs(_TRIALS[-1])
        show(f"\nA trial in an Optuna study of {_TRIALS[-1]:,}: {ours * 1000:.1f} ms directly,")
        show(f"and {public * 1000:.1f} ms through Optuna's public interface.")
        show(f"\nWorkers   Busy, at {_DECODE_SECONDS} seconds for each decode")
        for count in _WORKERS:
            share = busy_share(count, _DECODE_SECONDS)
            show(f"{count:7,}{share:7.1%}")
            if share < _BUSY:
                break


def frontier_table(
    table: Path | None, only: list[str] | None, methods: list[str] | None, seeds: int, span: float
) -> None:

    for name in methods or ():
        if name not in METHODS:
            raise InputError(f"Unknown method '{name}'. {suggest(name, METHODS)}")
    recorded = table_of(read_decodes(table) if table else simulated_decodes(), parse_only(only))
    title = table.name if table else "SIMULATED table with LLaDA-like accuracies (no model ran)"
    examples = max(map(len, recorded.records.values()))
    show(
        f"{' '.join([title, *(only or ())])}: {len(recorded.records)} settings, "
        f"{examples} examples, span {span:g}"
    )
    budgets = "".join(f"{f'At {budget:,}':>10}" for budget in ALWAYS_RUN)
    show(f"{'Share of the hypervolume':<32}{'Seeds':>6}{budgets}  Decodes to reach {TARGET}")
    for name in methods or METHODS:
        notice(f"Measuring {name}.")
        curve = measure(recorded, METHODS[name], seeds, span)
        shares = "".join(f"{curve.shares[budget]:10.4f}" for budget in ALWAYS_RUN)
        last, best = max(curve.shares), max(curve.shares.values())
        needed = f"{curve.needed:,}" if curve.needed else f"over {last:,} (best {best:.4f})"
        show(f"{METHODS[name].title:<32}{curve.seeds:>6}{shares}  {needed}")
        if curve.passes[last] > 0:
            passes = "".join(f"{curve.passes[budget]:10,.0f}" for budget in ALWAYS_RUN)
            show(f"{'  passes, with none shared':<38}{passes}")
    if "auto" in (methods or METHODS):
        _racing_tables(recorded, seeds, span)


def _racing_tables(recorded: DecodeTable, seeds: int, span: float) -> None:
    rows = sum(len(recorded.rows_of(point)) for point in recorded.domain.points)
    budgets = sorted({min(rows // part, ALWAYS_RUN[0]) for part in (10, 4, 2)})
    show("\nShare of the best speed at an accuracy: aimed at it, and (in brackets) split evenly")
    show("Accuracy" + "".join(f"{f'At {budget:,}':>16}" for budget in budgets))
    best = recorded.values(recorded.domain.points)[:, 0].max()
    for accuracy in (round(share * best, 2) for share in (0.97, 0.9, 0.75, 0.5)):
        cells = (
            f"{answer_found(recorded, accuracy, budget, seeds):8.3f} "
            f"({answer_of_an_even_split(recorded, accuracy, budget, seeds):.3f})"
            for budget in budgets
        )
        show(f"{accuracy:8.0%}{''.join(cells)}")
    show(f"\nThe same share, where a change of setting costs {RESTART_DECODES} decodes")
    show("Accuracy  Examples    auto    grid  Time of auto over the grid's")
    most = max(map(len, recorded.records.values()))
    for share, examples in product((0.97, 0.9, 0.75), sorted({min(32, most), min(128, most)})):
        auto, grid = (
            pick_with_restarts(recorded, strategy, round(share * best, 2), examples, seeds)
            for strategy in ("auto", "grid")
        )
        shares = f"{auto.share_of_speed:8.3f}{grid.share_of_speed:8.3f}"
        show(f"{share * best:8.0%}{examples:10}{shares}{auto.seconds / grid.seconds:8.2f}")
    show("\nShare of the hypervolume that the default search finds, by its workers")
    for workers in (1, 256):
        show(f"{workers:8}{found_by_workers(recorded, workers, seeds, span):10.4f}")


def verdicts_table(runs: int) -> None:
    show(f"SIMULATED sweeps of 8 settings under max_drop 0.02, {runs:,} times each (no model ran)")
    headings = ["Unseen", "Proven", "Falsely", "Breaks", "5 down", "Speed-up", "Cost"]
    show(f"{'True differences':<24}{'Disagreement':<13}" + "".join(f"{h:>9}" for h in headings))
    differences = {
        "Five at 0, then a cliff": verdicts.CLIFF,
        "From 0 down to -10": verdicts.SLOPE,
        "All just past -2": verdicts.JUST_PAST,
    }
    cases = [
        (title, name, shares, verdicts.GSM8K)
        for title in differences
        for name, shares in (("2% to 16%", verdicts.RISING), ("12%", verdicts.EVEN))
    ]
    for title, name, shares, unseen in [*cases, ("From 0 down to -10", "12%", verdicts.EVEN, 128)]:
        found = verdicts.simulate(differences[title], shares, unseen, runs)
        rates = found.proven, found.falsely_proven, found.breaks_rule, found.five_points_down
        cells = "".join(f"{rate:9.1%}" for rate in rates)
        show(f"{title:<24}{name:<13}{unseen:9,}{cells}{found.speedup:9.2f}{found.cost:9,.0f}")
