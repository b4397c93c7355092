"""Takes decodes from other runs: the search's for `--reuse`, and the greedy ones of other seeds.

Under `--reuse`, confirmation is always decoded here.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from runners.common.errors import InputError
from runners.common.records import Pass
from search.results.run import open_run
from search.space.workload import Workload
from search.store.decodes import ModelledCost
from search.store.run_store import RunStore
from search.store.writer import Writer
from search.sweep.calibration import latency_features

log = logging.getLogger(__name__)
Donors = str | Path | Sequence[str | Path]
"""The folders of runs or matrices whose decodes may be reused."""


def find_donors(workloads: Sequence[Workload], reuse: Donors) -> list[list[RunStore]]:
    """List, for each workload, the runs or cells in `reuse` that have its model and protocol."""
    matching: list[list[RunStore]] = [[] for _ in workloads]
    for given in [reuse] if isinstance(reuse, str | Path) else reuse:
        top, reasons = RunStore(open_run(given)), []
        for donor in (
            [RunStore(top.folder / c.name) for c in top.index.cells] if top.index else [top]
        ):
            for own, workload in zip(matching, workloads, strict=True):
                found = donor.differences(workload.setup, workload.setup_defaults)
                reasons.append("; ".join(found) if donor.has_decodes else "it has no decodes")
                own += [] if reasons[-1] else [donor]
        if all(reasons):
            raise InputError(f"No decode of {given} can be reused: {reasons[0]}.")
    return matching


def reuse_decodes(
    donors: Sequence[RunStore], workload: Workload, writer: Writer, dtype: str
) -> None:
    for donor in donors:
        if (theirs := donor.earlier.setup["dtype"]) != dtype:
            text = "%s is not reused: it was decoded in %s, not %s."
            log.warning(text, donor.folder, theirs, dtype)
            continue
        copied, unusable = _copy(donor, "search", workload, writer)
        log.info("Reused %s decodes from %s.", f"{copied:,}", donor.folder)
        if unusable:
            why = (
                "they have no log of passes. Set search.timing: measured to use their timings"
                if writer.timing.modelled
                else "they were timed on other hardware. Set search.timing: modelled to use them"
            )
            log.warning("%s more match, but %s.", f"{unusable:,}", why)


def copy_greedy(seeds: Sequence[RunStore], workload: Workload, writer: Writer) -> None:
    """Take what drew no random number in the runs of other seeds, on every split."""
    counts = (
        _copy(run, split, workload, writer)[0] for run in seeds for split in workload.problems
    )
    if copied := sum(counts):
        log.info("Copied %s greedy decodes from another seed.", f"{copied:,}")


def _copy(donor: RunStore, split: str, workload: Workload, writer: Writer) -> tuple[int, int]:
    theirs = workload.configs_in(donor.earlier)
    points = {point.config: point for point in theirs.values()}
    prompts = {problem.example.key for problem in workload.problems[split]}
    latency_model = writer.timing.latency_model

    def modelled_cost(config: str, passes: list[Pass]) -> ModelledCost:
        assert latency_model is not None
        features = latency_features(points[config])
        return ModelledCost(latency_model.seconds(features, passes), latency_model.memory(features))

    is_modelled = writer.timing.modelled and split == "search"
    model_cost = modelled_cost if is_modelled else None
    keys = {key: point.config for key, point in theirs.items()}
    return writer.copy_decodes(
        donor.folder, (keys, prompts), model_cost, needs_timing=split == "search"
    )
