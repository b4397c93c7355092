"""Prefix networks over n blocks. A level maps each target block to its source."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from runners.common.registry import Registry

Edges = Mapping[int, int]
Topology = Callable[[int], Iterable[Edges]]
TOPOLOGIES: Registry[Topology] = Registry("topology", "brent_kung kogge_stone sklansky")
T = TypeVar("T", bound=Topology)


def topology(name: str) -> Callable[[T], T]:
    """Register a function from a block count to the levels after level 0."""

    def register(levels: T) -> T:
        TOPOLOGIES.add(name, levels, levels.__module__)
        return levels

    return register


def _powers_of_two(up_to: int) -> list[int]:
    return [1 << exponent for exponent in range(up_to.bit_length())]


@topology("brent_kung")
def brent_kung(n: int) -> Iterator[Edges]:
    distances = _powers_of_two(n // 2)
    for d in distances:
        yield {i: i - d for i in range(2 * d - 1, n, 2 * d)}
    for d in reversed(distances):
        yield {i: i - d for i in range(3 * d - 1, n, 2 * d)}


@topology("kogge_stone")
def kogge_stone(n: int) -> Iterator[Edges]:
    for d in _powers_of_two(n - 1):
        yield {i: i - d for i in range(d, n)}


@topology("sklansky")
def sklansky(n: int) -> Iterator[Edges]:
    for d in _powers_of_two(n - 1):
        yield {i: i // d * d - 1 for i in range(n) if i // d % 2}
