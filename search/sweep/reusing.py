"""`--reuse`: takes the search's decodes from other runs. Confirmation is always decoded here."""

import logging
from collections.abc import Sequence
from pathlib import Path

from runners.common.records import Pass
from search.space.workload import Workload
from search.store.decodes import Price
from search.store.reuse import check_donor
from search.store.writer import Writer
from search.sweep.calibration import traits_of

log = logging.getLogger(__name__)


def reuse_decodes(donors: Sequence[Path], workload: Workload, writer: Writer) -> None:
    points = {point.config: point for point in [*workload.domain.points, *workload.baselines]}
    prompts = {problem.example.key for problem in workload.problems["search"]}
    prices = writer.timing.prices

    def price(config: str, passes: list[Pass]) -> Price:
        assert prices is not None
        traits = traits_of(points[config])
        return Price(prices.seconds(traits, passes), prices.memory(traits))

    for donor in donors:
        copied, unusable = writer.copy_decodes(
            donor, (points, prompts), price if writer.timing.modelled else None
        )
        log.info("Reused %s decodes from %s.", f"{copied:,}", donor)
        if unusable:
            why = (
                "they have no pass log to price. Set search.timing: measured to take their timings"
                if writer.timing.modelled
                else "they were not timed like this run. search.timing: modelled prices them"
            )
            log.warning("%s more match, but %s.", f"{unusable:,}", why)


def check_donors(donors: Sequence[Path], workload: Workload, dtype: str | None = None) -> None:
    setup = {**workload.setup, **({"dtype": dtype} if dtype else {})}
    for donor in donors:
        check_donor(donor, setup, workload.optional_keys)
