"""Takes decodes from other runs: the search's for `--reuse`, and the greedy ones of other seeds.

Under `--reuse`, confirmation is always decoded here.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.common.errors import InputError
from runners.common.records import Pass
from search.results.run import load_run
from search.space.cells import read_index
from search.space.workload import Workload
from search.store.decodes import Price
from search.store.setups import changes, earlier_run
from search.store.writer import Writer
from search.sweep.calibration import traits_of

log = logging.getLogger(__name__)
Donors = str | Path | Sequence[str | Path]
"""The folders of runs or matrices whose decodes may be reused."""


def with_donors(workloads: Sequence[Workload], reuse: Donors) -> list[Workload]:
    """Give each workload those of the runs, or of their cells, that have its model and protocol."""
    matching: list[list[Path]] = [[] for _ in workloads]
    for given in [reuse] if isinstance(reuse, str | Path) else reuse:
        folder = load_run(given).folder
        index, reasons = read_index(folder), []
        for run in [folder / cell.name for cell in index.cells] if index else [folder]:
            stored = earlier_run(run).setup
            for own, workload in zip(matching, workloads, strict=True):
                found = changes(stored, workload.setup, workload.optional_keys)
                reasons.append("; ".join(found) if stored else "it has no decodes")
                own += [] if reasons[-1] else [run]
        if all(reasons):
            raise InputError(f"No decode of {given} can be reused: {reasons[0]}.")
    return [replace(w, donors=own) for w, own in zip(workloads, matching, strict=True)]


def reuse_decodes(workload: Workload, writer: Writer, dtype: str) -> None:
    for donor in workload.donors:
        if (theirs := earlier_run(donor).setup["dtype"]) != dtype:
            log.warning("%s is not reused: it was decoded in %s, not %s.", donor, theirs, dtype)
            continue
        copied, unusable = _copy(donor, "search", workload, writer)
        log.info("Reused %s decodes from %s.", f"{copied:,}", donor)
        if unusable:
            why = (
                "they have no pass log to price. Set search.timing: measured to take their timings"
                if writer.timing.modelled
                else "they were not timed like this run. search.timing: modelled prices them"
            )
            log.warning("%s more match, but %s.", f"{unusable:,}", why)


def alike_seeds(workload: Workload, conditions: Mapping[str, Any]) -> list[Path]:
    """The runs of its other seeds that have decodes of this model, protocol and device."""
    setup, stored = {**workload.setup, **conditions}, map(earlier_run, workload.other_seeds)
    return [
        folder
        for folder, run in zip(workload.other_seeds, stored, strict=True)
        if run.setup and not any(changes(run.setup, setup, workload.optional_keys))
    ]


def copy_greedy(seeds: Sequence[Path], workload: Workload, writer: Writer) -> None:
    """Take what drew no random number in the runs of other seeds, on every split."""
    counts = (
        _copy(run, split, workload, writer)[0] for run in seeds for split in workload.problems
    )
    if copied := sum(counts):
        log.info("Copied %s greedy decodes from another seed.", f"{copied:,}")


def _copy(donor: Path, split: str, workload: Workload, writer: Writer) -> tuple[int, int]:
    points = {point.config: point for point in [*workload.domain.points, *workload.baselines]}
    prompts = {problem.example.key for problem in workload.problems[split]}
    prices = writer.timing.prices

    def price(config: str, passes: list[Pass]) -> Price:
        assert prices is not None
        traits = traits_of(points[config])
        return Price(prices.seconds(traits, passes), prices.memory(traits))

    is_modelled = writer.timing.modelled and split == "search"
    pricing = price if is_modelled else None
    return writer.copy_decodes(donor, (points, prompts), pricing, needs_timing=split == "search")
