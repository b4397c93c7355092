"""What a sampler asks of the model runner, and the state of each row of a batch.

Shapes: B rows, T tokens fed, S cache slots, R positions read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runners.common.records import Pass, PassKind
from runners.models.graphs import PassGraphs
from runners.models.kv_cache import ALL, Columns, KVCache, differs_by_row
from runners.models.layers import Rotary


class PassRequest(NamedTuple):
    """One forward pass, with inputs for every row of the batch."""

    tokens: Tensor
    """[B, T]."""
    positions: Rotary
    mask: Tensor | None
    """[B or 1, 1, T or 1, S]: an additive attention mask."""
    read: Columns
    """The tokens fed whose hidden states are returned."""
    kind: PassKind = PassKind.FULL
    slots: Columns | None = None
    """Where the new keys and values go in the cache. None for a pass that does not use it."""
    attended: int | None = None
    """If it is given, the pass sees only the first so many slots of the cache."""
    is_provisional: bool = False
    """Whether the next pass overwrites all that this one writes to the cache."""
    copies: int = 1
    """How many times the inputs hold the batch. Classifier-free guidance feeds it twice."""
    row_sizes: Mapping[str, Tensor] | None = None
    """By field of `Pass`, each row's own size [B], where the batch pads them to one size."""
    read_by_row: Tensor | None = None
    """[B, R]: each row's own choice among the states that `read` returns."""

    def of_rows(self, index: Tensor) -> "PassRequest":
        """Return the request for only the rows at `index`."""
        slots, mask = self.slots, self.mask
        if isinstance(slots, Tensor) and differs_by_row(slots):
            slots = slots[index]
        if mask is not None and len(mask) > 1:
            mask = mask[index]
        positions = self.positions.of_rows(index)
        return self._replace(tokens=self.tokens[index], positions=positions, slots=slots, mask=mask)

    def call(self, network: Any, cache: KVCache | None) -> Tensor:
        slots = ALL if self.slots is None else self.slots
        hidden: Tensor = network(self.tokens, self.positions, cache, slots, self.mask, self.read)
        return hidden

    def replay(self, network: Any, graphs: PassGraphs, attended: int) -> Tensor:
        """Do as `call` does, on the cache that `graphs` lent."""
        assert self.slots is not None
        inputs = self.tokens, self.positions, self.slots, self.mask, attended
        (hidden,) = graphs.run(lambda *static: [network(*static)], None, *inputs)
        return hidden[:, self.read]


@dataclass(slots=True)
class LoggedPass:
    """A pass as the batch made it, padding included. The rows that took part share one entry."""

    shape: Pass
    copies: int = 1
    row_sizes: Mapping[str, Tensor] | None = None
    """These stay on the device until the decode ends, so that logging never waits for it."""


class DeferredWrite(NamedTuple):
    """A shared pass whose keys and values are not in a row's cache yet."""

    key: bytes
    request: PassRequest
    place: int
    """The row's index in the request."""


@dataclass(eq=False)
class Row:
    """The state of one decode in a batch."""

    number: int
    seed: int
    padding: int = 0
    """The slots before its prompt, which make it end where the longest prompt does."""
    output: slice = field(default_factory=lambda: ALL)
    """The part of the canvas's answer that is its output."""
    is_finished: bool = False
    """Whether its decode ended ahead of the sampler's schedule."""
    is_cached: bool = False
    """Whether the cache holds its keys and values."""
    final_slots: int = 0
    """On a block-causal model, how many of its slots have their final keys and values."""
    last_block_end: int = 0
    """On a model that writes block by block, the answer position at which its last block ends."""
    log: list[LoggedPass] = field(default_factory=list)
    passes_computed: int = 0
    """Under pass sharing, the passes that were run for it and not taken from other decodes."""
    cache_key: bytes = b""
    """Under pass sharing, the key of the last pass that wrote to its cache."""
    deferred_writes: list[DeferredWrite] = field(default_factory=list)

    @cached_property
    def generator(self) -> torch.Generator:
        """Its own random numbers. They are made on the CPU, so that every device gets the same."""
        return torch.Generator("cpu").manual_seed(self.seed)

    @property
    def has_drawn(self) -> bool:
        return "generator" in vars(self)

    def count_passes(self, kind: PassKind) -> int:
        return sum(entry.shape.kind is kind for entry in self.log)

    def passes(self) -> list[Pass]:
        """List its passes as they would have been had it been decoded alone."""
        passes = []
        for entry in self.log:
            shape = entry.shape
            if entry.row_sizes:
                own: Any = {
                    name: int(by_row[self.number]) for name, by_row in entry.row_sizes.items()
                }
                shape = shape._replace(**own)
            kind, fed, attended, read, writes_cache = shape
            if kind is PassKind.FULL:
                fed -= self.padding
            copies = entry.copies
            passes.append(
                Pass(kind, copies * fed, attended - self.padding, copies * read, writes_cache)
            )
        return passes


def new_rows(prompts: Sequence[Sequence[int]], seeds: Sequence[int]) -> list[Row]:
    """Make a row for each prompt, padded on the left to the length of the longest."""
    longest = max(map(len, prompts))
    return [
        Row(number, seed, longest - len(prompt))
        for number, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True))
    ]
