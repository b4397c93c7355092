"""Copies matching decodes from another run's folder, so that they are not decoded again."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, func, insert, or_, select

from runners.common.records import Pass, PassKind
from search.store.decodes import UNMODELLED, ModelledCost
from search.store.schema import NO_ROUND, conditions, decodes, timings
from search.store.scope import Scope
from search.store.sqlite import reading

CostOfPasses = Callable[[str, list[Pass]], ModelledCost]
"""From a configuration and a pass log."""


def copy_decodes(
    donor: Path,
    engine: Engine,
    scope: Scope,
    wanted: tuple[Mapping[str, str], Collection[str]],
    modelled_cost: CostOfPasses | None,
    needs_timing: bool,
) -> tuple[int, int]:
    """Copy the decodes of the `wanted` configurations and prompts, at no cost.

    The configurations are given as a mapping from the donor's keys to ours.
    With `modelled_cost` they get modelled timings. Otherwise they keep their own, if measured
    under the same conditions, in rounds that are not this folder's. Returns how many were copied,
    and how many were not because the caller `needs_timing` and they had none that is usable.
    """
    copied, unusable = set(), set()
    with reading(donor) as theirs, engine.begin() as ours:
        here: Any = ours.scalar(select(conditions.c.description).filter_by(id=scope.conditions))
        own = select(decodes.c.config, decodes.c.prompt, decodes.c.sample)
        known = set(ours.execute(own.filter_by(setup=scope.setup, seed=scope.seed)))
        batches: dict[int, int] = {}
        rounds = {NO_ROUND: NO_ROUND}
        lowest = min(ours.scalar(select(func.min(timings.c.round))) or 0, 0)
        for output, timing, timed_under in _offered(theirs, scope, *wanted):
            output["config"] = wanted[0][output["config"]]
            key = output["config"], output["prompt"], output["sample"]
            if key in known or key in copied:
                continue
            is_alike = timed_under == here and not timing["modelled"]
            is_usable = is_alike and (timing["is_comparable"] or not needs_timing)
            if not (output["passes"] if modelled_cost else is_usable):
                unusable.add(key)
                continue
            row = output | {"id": None, "setup": scope.setup, "seed": scope.seed}
            decode = ours.execute(insert(decodes), row).lastrowid
            timing |= {"decode": decode, "conditions": scope.conditions, "modelled_seconds": None}
            timing |= {"seconds_spent": 0, "passes_run": 0}
            timing["batch"] = (
                decode if modelled_cost else batches.setdefault(timing["batch"], decode)
            )
            timing["round"] = rounds.setdefault(timing["round"], lowest - len(rounds))
            if modelled_cost:
                found = modelled_cost(output["config"], _pass_log(output["passes"]))
                own = json.loads(timing["extras"] or "{}").get(UNMODELLED, 0.0)
                seconds = found.seconds + own
                timing |= {
                    "modelled": True,
                    "round": NO_ROUND,
                    "is_comparable": True,
                    "latency": seconds * here["batch_size"],
                    "modelled_seconds": seconds,
                    "extras": json.dumps({UNMODELLED: own}) if own else None,
                    "seconds": seconds,
                    "peak_memory": found.peak_memory,
                }
            ours.execute(insert(timings), timing)
            copied.add(key)
    return len(copied), len(unusable - copied)


def _offered(
    connection: Connection, scope: Scope, configs: Collection[str], prompts: Collection[str]
) -> Iterator[tuple[dict[str, Any], dict[str, Any], Any]]:
    """Return each decode that suits this seed, with a timing and its conditions."""
    query = (
        select(decodes, timings, conditions.c.description)
        .join_from(decodes, timings)
        .join(conditions)
        .where(or_(decodes.c.seed == scope.seed, decodes.c.used_seed.is_(False)))
        .where(decodes.c.sample < scope.samples, timings.c.in_use)
    )
    for row in connection.execute(query).mappings():
        if row[decodes.c.config] in configs and row[decodes.c.prompt] in prompts:
            output, timing = ({c.name: row[c] for c in table.c} for table in (decodes, timings))
            yield output, timing, row[conditions.c.description]


def _pass_log(stored: str) -> list[Pass]:
    runs = json.loads(stored)
    return [Pass(PassKind(kind), *shape) for kind, *shape, count in runs for _ in range(count)]
