"""An entry under `samplers` or `baselines`: one sampler, with fixed and searched parameters."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from runners.backends import BACKENDS
from runners.common.digests import digest
from runners.common.document import Item
from runners.common.errors import InputError
from runners.common.local_files import walking_folders_once
from runners.common.options import flattened
from runners.common.records import Extra
from runners.common.sources import inverted, replace_paths
from runners.decoding.pieces import Piece
from runners.models.trained import Trained, trained_parameters
from runners.samplers.base import KnownParameters, Sampler, Settings
from runners.samplers.unmask import REGISTRIES, PieceSettings
from runners.setting.reading import default_files
from search.space.axes import Choices, Dimension
from search.space.domain import ORACLE, Domain, Point

MAX_LISTED = 100_000
"""The largest grid, and the most trials."""
log = logging.getLogger(__name__)
_ALWAYS_LISTED = 10_000
_SAMPLED = 4096
_MAX_COMBINATIONS = 16
Check = Callable[[str, Settings], None]
"""Refuses a sampler's settings that cannot run."""


@dataclass(frozen=True)
class Entry:
    label: str
    sampler: Sampler
    fixed: Mapping[str, Any]
    axes: Mapping[str, Dimension]
    item: Item
    known: KnownParameters = field(default_factory=dict)
    """Those of the run's folder, on which the keys of its decodes depend."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """See `CommonSections.copies`. Its values and its points name the originals."""
    hub_commits: Mapping[str, str] = field(default_factory=dict)
    """For each hub model that a server's flags were written with, what they now name."""

    def reading(self, copies: Mapping[str, str]) -> "Entry":
        """Name each of these copies by its original, so that no key depends on where a run is."""
        originals = inverted(copies)
        return replace(self._mapped(lambda _, own: replace_paths(own, originals)), copies=copies)

    def _mapped(self, change: Callable[[str, Any], Any]) -> "Entry":
        """Apply `change` to each fixed value and each listed choice, with its parameter's name."""
        fixed = {name: change(name, value) for name, value in self.fixed.items()}
        axes = {
            name: Choices(tuple(dict.fromkeys(change(name, value) for value in axis.values)))
            if isinstance(axis, Choices)
            else axis
            for name, axis in self.axes.items()
        }
        return replace(self, fixed=fixed, axes=axes)

    @cached_property
    def version(self) -> str:
        return self.sampler.version

    @cached_property
    def branches(self) -> list["Entry"]:
        """One entry for each choice of pieces, with only the axes that those pieces have."""
        settings = self.sampler.settings
        if not settings.pieces_for(self.fixed) or "rule" not in settings.model_fields:
            return [self]
        choosing = {name: axis.values for name, axis in self.axes.items() if name in REGISTRIES}
        branches = []
        for chosen in itertools.product(*choosing.values()):
            fixed = {**self.fixed, **dict(zip(choosing, chosen, strict=True))}
            used = {name for piece in settings.pieces_for(fixed) for name in piece.parameters()}
            used |= set(PieceSettings.model_fields)
            axes = {name: axis for name, axis in self.axes.items() if name in used}
            branches.append(replace(self, fixed=fixed, axes=axes))
        return branches

    @property
    def pieces(self) -> list[type[Piece]]:
        return [
            p for branch in self.branches for p in self.sampler.settings.pieces_for(branch.fixed)
        ]

    @property
    def default_files(self) -> dict[str, str | list[str]]:
        return default_files([self.sampler.settings]) | default_files(self.pieces)

    @property
    def current_parameters(self) -> KnownParameters:
        """The parameters that its sampler and its pieces have today."""
        own = {self.sampler.qualified_name: list(self.sampler.settings.model_fields)}
        return own | {piece.qualified_name: piece.parameters() for piece in self.pieces}

    @property
    def extras(self) -> list[list[Extra]]:
        """What each of its branches reports."""
        return [self.sampler.extras_for(branch.fixed) for branch in self.branches]

    @property
    def size(self) -> float:
        return sum(math.prod(float(a.size) for a in own.axes.values()) for own in self.branches)

    def point(self, values: Mapping[str, Any], check: Check | None = None) -> Point:
        """Build the point that these values of its axes give, less the parameters it ignores."""
        given = replace_paths({**self.fixed, **values}, self.copies)
        settings = self.sampler.settings.combine(given)
        if check:
            check(self.sampler.name, settings)
        if (unused := settings.unused_parameters()) & given.keys():
            settings = settings.combine({n: v for n, v in given.items() if n not in unused})
        parameters = settings.model_dump(mode="json", exclude=unused)
        parameters = {name: flattened(value) for name, value in parameters.items()}
        parameters = replace_paths(parameters, inverted(self.copies))
        # Without a model to check against, points are only counted, and nothing is downloaded.
        config = self._config(settings, may_download=check is not None)
        return Point(self.label, self.sampler.name, parameters, config)

    def at_commits(self, earlier: Mapping[str, str]) -> "Entry":
        """Keep the hub's files and models at the `earlier` commits, which a run folder has used.

        A model that its backend would fetch by name always gets a commit. A server fetches anew at
        every start, so a branch could move even during one launch.
        """
        trained, commits = trained_parameters(self.sampler.settings), dict[str, str]()

        def pinned(name: str, value: Any) -> Any:
            if name in trained:
                return _at_earlier_commit(trained[name], value, earlier)
            if not self.sampler.backend:
                return value
            with self.item.blamed():
                found = BACKENDS[self.sampler.backend].hub_commits(name, value, earlier)
            commits.update(found)
            return replace_paths(value, found)

        return replace(self._mapped(pinned), hub_commits=commits)

    def config_of(self, point: Point) -> str:
        """Compute the key that a point has under this entry's `known` parameters."""
        settings = self.sampler.settings.combine(replace_paths(point.parameters, self.copies))
        return self._config(settings, may_download=True)

    def _config(self, settings: Settings, may_download: bool) -> str:
        trained = trained_parameters(type(settings)).items()
        by_name = not may_download and any(
            kind.is_name(getattr(settings, n) or "") for n, kind in trained
        )
        content = (
            settings.model_dump(mode="json")
            if by_name
            else self.sampler.canonical(settings, self.known)
        )
        return digest(
            [self.sampler.name, self.version, replace_paths(content, inverted(self.copies))]
        )

    def combinations(self, wanted: int) -> Iterator[dict[str, Any]]:
        """List the combinations as written, or a fixed sample if there are far over `wanted`."""
        is_small = self.size <= max(_ALWAYS_LISTED, min(2 * wanted, MAX_LISTED))
        count = math.ceil(max(_SAMPLED, 2 * wanted) / len(self.branches))
        for branch in self.branches:
            axes = branch.axes.values()
            if is_small or branch.size <= count:
                rows: Any = itertools.product(*(axis.values for axis in axes))
            else:
                shares = np.random.default_rng(0).random((count, len(axes))).tolist()
                rows = dict.fromkeys(
                    tuple(axis.at(share) for axis, share in zip(axes, row, strict=True))
                    for row in shares
                )
            chosen = {name: value for name, value in branch.fixed.items() if name in self.axes}
            yield from (chosen | dict(zip(branch.axes, row, strict=True)) for row in rows)

    def describe(self) -> dict[str, Any]:
        axes = {name: axis.describe() for name, axis in self.axes.items()}
        return {"sampler": self.sampler.name, **self.fixed, **axes}


def _at_earlier_commit(kind: Trained, source: Any, earlier: Mapping[str, str]) -> Any:
    """Return a trained file's name, with its `earlier` commit if the hub has moved on since."""
    with suppress(InputError):  # The newest commit may not even have the file.
        if source not in earlier or kind.pinned(source) in (source, earlier[source]):
            return source
    log.info("Keeping %s, as in this folder's results.", earlier[source])
    return earlier[source]


@walking_folders_once()  # Every setting's key has the content of the folders that it names.
def build_domain(entries: Sequence[Entry], wanted: int, check: Check | None = None) -> Domain:
    """Build the points to search from the entries.

    Combinations that cannot run are left out and counted; an entry with none is an error.
    """
    points: dict[str, Point] = {}
    left_out: Counter[str] = Counter()
    for entry in entries:
        before, reason = len(points), ""
        for values in entry.combinations(wanted):
            try:
                point = entry.point(values, check)
                points.setdefault(point.key, point)
            except InputError as error:
                reason = str(error)
                left_out[reason] += 1
        if len(points) == before:
            raise entry.item.error(f"No combination can run: {reason}" if entry.axes else reason)
    by_label = {entry.label: entry for entry in entries}

    def locate(label: str, values: Mapping[str, Any]) -> Point | None:
        entry = by_label.get(label)
        if entry is None:
            return None
        try:
            point = entry.point({n: values[n] for n in entry.axes if n in values}, check)
        except InputError:
            return None
        used = entry.axes.keys() & point.parameters.keys()
        return point if all(n in values and values[n] in entry.axes[n] for n in used) else None

    axes = {entry.label: entry.axes for entry in entries}
    return Domain(axes, list(points.values()), left_out, locate)


def set_oracles_apart(
    samplers: Sequence[Entry], baselines: Sequence[Entry]
) -> tuple[list[Entry], list[Entry]]:
    """Return the entries to search, and those that are always measured."""
    measured = sorted(baselines, key=_is_oracle)
    for entry in filter(_is_oracle, samplers):
        for bound in _each_combination(entry):
            if any(other.label == bound.label for other in measured):
                raise entry.item.error(f"A baseline is also called '{bound.label}'. Rename one.")
            measured.append(bound)
    return [entry for entry in samplers if not _is_oracle(entry)], measured


def has_baseline(baselines: Sequence[Entry]) -> bool:
    """Say whether there is one to compare with. An oracle is only a bound."""
    return not all(map(_is_oracle, baselines))


def _is_oracle(entry: Entry) -> bool:
    return entry.sampler.name == ORACLE


def _each_combination(entry: Entry) -> Iterator[Entry]:
    if entry.size > _MAX_COMBINATIONS:
        raise entry.item.error(
            "An oracle is not searched: each of its combinations is measured in full. "
            f"List at most {_MAX_COMBINATIONS}."
        )
    for values in entry.combinations(_MAX_COMBINATIONS):
        spelled = ", ".join(f"{k} {'null' if v is None else v}" for k, v in values.items())
        label = f"{entry.label} ({spelled})" if values else entry.label
        yield replace(entry, label=label, fixed={**entry.fixed, **values}, axes={})
