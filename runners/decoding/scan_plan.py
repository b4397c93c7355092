"""Who is active at each level of a scan, and what they see. No tensors are involved."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from runners.common.errors import InputError
from runners.common.registry import Registry

Edges = Mapping[int, int]
Topology = Callable[[int], Iterable[Edges]]
TOPOLOGIES: Registry[Topology] = Registry("topology")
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


MAX_BLOCKS = 512
"""A plan's size grows with the square of its blocks."""


@dataclass(frozen=True)
class Level:
    active: tuple[int, ...]
    sees: tuple[frozenset[int], ...]
    """For each active block, the blocks that it attends to in a local pass, itself included."""
    redrafted: tuple[bool, ...]
    """For each active block, whether an earlier level has decoded it."""


def network_levels(topology: Topology, blocks: int) -> list[Edges]:
    levels = [edges for edges in topology(blocks) if edges]
    for edges in levels:
        for target, source in edges.items():
            if not 0 <= source < target < blocks:
                raise InputError(
                    f"The topology has an edge {target} <- {source}. With {blocks} blocks, "
                    f"each needs 0 <= source < target < {blocks}."
                )
    return levels


@lru_cache(maxsize=1024)
def plan(topology: Topology, blocks: int, cache_strategy: str, drafting: str) -> tuple[Level, ...]:
    levels = network_levels(topology, blocks)
    drafted = set(range(blocks))
    if drafting == "staggered" and levels:
        drafted -= levels[0].keys() - levels[0].values()

    cover = [frozenset({i}) for i in range(blocks)]
    path: list[frozenset[int]] = [frozenset()] * blocks
    decoded: set[int] = set()
    planned = []
    for edges in [{}, *levels]:
        cover = [cover[i] | cover[edges[i]] if i in edges else cover[i] for i in range(blocks)]
        path = [path[edges[i]] | {edges[i]} if i in edges else path[i] for i in range(blocks)]
        active = sorted(edges or drafted)
        involved = {*active, *edges.values()}
        match cache_strategy:
            case "dfs":
                seen = [path[i] | {i} for i in active]
            case "bfs":
                seen = [cover[i] for i in active]
            case "level":
                seen = [frozenset(j for j in involved if j <= i) for i in active]
            case _:
                seen = [frozenset(range(i + 1)) for i in active]
        planned.append(Level(tuple(active), tuple(seen), tuple(i in decoded for i in active)))
        decoded.update(active)
    return tuple(planned)
