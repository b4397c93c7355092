"""Sets a space's oracles apart: wherever they are written, they go after its baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from search.space.domain import ORACLE
from search.space.entries import Entry

_MAX_COMBINATIONS = 16


def set_oracles_apart(
    samplers: Sequence[Entry], baselines: Sequence[Entry]
) -> tuple[list[Entry], list[Entry]]:
    """The entries to search, and those that are always measured."""
    measured = sorted(baselines, key=_is_oracle)
    for entry in filter(_is_oracle, samplers):
        for bound in _each_combination(entry):
            if any(other.label == bound.label for other in measured):
                raise entry.item.error(f"A baseline is also called '{bound.label}'. Rename one.")
            measured.append(bound)
    return [entry for entry in samplers if not _is_oracle(entry)], measured


def has_baseline(baselines: Sequence[Entry]) -> bool:
    """Whether there is one to compare with. An oracle is only a bound."""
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
