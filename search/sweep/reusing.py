"""Takes decodes from other runs: the search's for `--reuse`, and the greedy ones of other seeds.

Under `--reuse`, confirmation is always decoded here.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runners.common.records import Pass
from search.space.workload import Workload
from search.store.decodes import Price
from search.store.reuse import check_donor
from search.store.setups import changes, earlier_run
from search.store.writer import Writer
from search.sweep.calibration import traits_of

log = logging.getLogger(__name__)


def reuse_decodes(donors: Sequence[Path], workload: Workload, writer: Writer) -> None:
    for donor in donors:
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
    return writer.copy_decodes(donor, (points, prompts), price if is_modelled else None)


def check_donors(donors: Sequence[Path], workload: Workload, dtype: str | None = None) -> None:
    setup = {**workload.setup, **({"dtype": dtype} if dtype else {})}
    for donor in donors:
        check_donor(donor, setup, workload.optional_keys)
