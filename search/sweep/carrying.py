"""Carries each entry's chosen setting from the cell that tuned it to another."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dashboards.terms import Phase
from runners.common.errors import InputError
from search.results.chosen import EntryChoice, entry_choices
from search.results.recommend import recommend
from search.results.run import Run, snapshot_of
from search.space.entries import Check, Entry
from search.space.load import Space
from search.space.matrix import Matrix
from search.space.sections import SearchSection

log = logging.getLogger(__name__)


def launched_spaces(matrix: Matrix) -> list[Space]:
    """Each cell's space. Where settings are carried, any one stands for an entry's choice."""
    return [
        only_confirming(replace(space, samplers=_stand_ins(space))) if cell.is_carried else space
        for cell, space in zip(matrix.cells, matrix.spaces, strict=True)
    ]


def choices_in(folder: Path) -> dict[str, EntryChoice]:
    with snapshot_of(Run(folder)) as snapshot:
        if snapshot.launch.phase is not Phase.FINISHED:
            raise InputError(f"The search in {folder} is unfinished. Resume it first.")
        return entry_choices(snapshot, recommend(snapshot))


def prompts_chosen_on(folder: Path) -> set[str]:
    """Return the keys of the prompts that the sweep in a folder searched or confirmed on."""
    with snapshot_of(Run(folder)) as snapshot:
        return snapshot.decoded_prompts()


def carried(space: Space, choices: Mapping[str, EntryChoice], check: Check | None = None) -> Space:
    """The space with each entry fixed at its chosen setting, less those that have none here."""
    entries = []
    for entry in space.samplers:
        try:
            if entry.axes and entry.label not in choices:
                raise InputError("the search gave it no finalist.")
            values = choices[entry.label].subject.among(entry.axes) if entry.axes else {}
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
    """The space, set to confirm one setting of each entry and to search as little as it can."""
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
    return replace(space, search=search, constraints={})
