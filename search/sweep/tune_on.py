"""Carries each entry's chosen setting from the cell that tuned it to another."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from runners.common.errors import InputError
from search.results.chosen import entry_choices
from search.results.recommend import recommend
from search.results.run import snapshot_of
from search.space.entries import Check, Entry
from search.space.matrix import Matrix
from search.space.plan import Plan
from search.space.sections import SearchSection
from search.space.space import Space
from search.store.launch import MeasuredSetting
from search.terms import Phase

log = logging.getLogger(__name__)


def launched_spaces(plan: Plan) -> list[Space]:
    """List each cell's space. Under `tune_on`, any one setting stands in for an entry's choice."""
    if not isinstance(plan, Matrix):
        return [plan]
    return [
        only_confirming(replace(space, samplers=_stand_ins(space)))
        if cell.is_tuned_elsewhere
        else space
        for cell, space in zip(plan.cells, plan.spaces, strict=True)
    ]


def choices_in(folder: Path) -> dict[str, MeasuredSetting]:
    with snapshot_of(folder) as snapshot:
        if snapshot.launch.phase is not Phase.FINISHED:
            raise InputError(f"The search in {folder} is unfinished. Resume it first.")
        return entry_choices(snapshot, recommend(snapshot))


def prompts_chosen_on(folder: Path) -> set[str]:
    """Return the keys of the prompts that the sweep in a folder searched or confirmed on."""
    with snapshot_of(folder) as snapshot:
        return snapshot.decoded_prompts()


def with_chosen_settings(
    space: Space, choices: Mapping[str, MeasuredSetting], check: Check | None = None
) -> Space:
    """Fix each entry at its chosen setting, and drop entries with none that can run here."""
    entries = []
    for entry in space.samplers:
        try:
            if entry.axes and entry.label not in choices:
                raise InputError("the search gave it no finalist.")
            values = choices[entry.label].among(entry.axes) if entry.axes else {}
            entry.point(values, check)
            entries.append(_fixed(entry, values))
        except InputError as error:
            log.warning("'%s' is left out of this cell: %s", entry.label, error)
    if not entries:
        raise InputError("No entry has a chosen setting that can run here.")
    return replace(space, samplers=entries)


def _stand_ins(space: Space) -> list[Entry]:
    points = {point.label: point for point in space.domain().points}
    return [_fixed(entry, points[entry.label].among(entry.axes)) for entry in space.samplers]


def _fixed(entry: Entry, values: Mapping[str, object]) -> Entry:
    return replace(entry, fixed={**entry.fixed, **values}, axes={})


def only_confirming(space: Space) -> Space:
    """Return the space, set to confirm one setting of each entry with the least search."""
    given = space.search
    search = SearchSection(
        strategy="grid",
        frontiers="each",
        timing="measured",
        examples=1 if given.confirm else given.examples,
        confirm=given.confirm,
        finalists=len(space.samplers),
        seed=given.seed,
    )
    return replace(space, search=search)
