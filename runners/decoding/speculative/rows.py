"""The rows of a batch: each one's answer, and where its tokens lie in the caches.

Prompts are padded on the left, to end in the same slot. From there each row advances at its own
rate, and what lies beyond its anchor is stale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from runners.decoding.requests import Row
from runners.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class Ending:
    """When an answer is complete."""

    gen_length: int
    stop_ids: frozenset[int]
    stops: Sequence[str]
    tokenizer: Tokenizer | None

    def completes_stop(self, before: Sequence[int], tokens: Sequence[int]) -> bool:
        if not self.stops or self.tokenizer is None:
            return False
        return self.tokenizer.completes_stop(before, tokens, self.stops)


@dataclass(eq=False, kw_only=True)
class AnswerRow(Row):
    """A row that is written from left to right. Its passes are logged without its padding."""

    start: int
    """The slot of its prompt's first token."""
    prompt_length: int
    ending: Ending
    tokens: list[int] = field(default_factory=list)
    acceptance_lengths: list[int] = field(default_factory=list)

    @property
    def position(self) -> int:
        """Its anchor's, which is also the count of its tokens in the caches."""
        return self.prompt_length + len(self.tokens) - 1

    @property
    def tokens_left(self) -> int:
        return self.ending.gen_length - len(self.tokens)

    @property
    def fresh(self) -> int:
        """The positions that the last pass added to the target's cache."""
        return self.acceptance_lengths[-1] if self.acceptance_lengths else self.prompt_length

    def emit(self, tokens: Sequence[int]) -> int:
        """Append `tokens` up to the one that ends the answer, and return how many that is."""
        before, ending = len(self.tokens), self.ending
        may_stop = ending.completes_stop(self.tokens, tokens)
        for token in tokens:
            self.is_finished = (
                token in ending.stop_ids
                or self.tokens_left == 1
                or (may_stop and ending.completes_stop(self.tokens, [token]))
            )
            self.tokens.append(token)
            if self.is_finished:
                break
        return len(self.tokens) - before


class Slots:
    """The places of the unfinished `rows` in one cycle. Each tensor is [B, 1]."""

    def __init__(self, rows: Sequence[AnswerRow], device: torch.device) -> None:
        self.rows, self.device = rows, device
        facts = [(row.start, row.start + row.position, row.fresh, row.tokens_left) for row in rows]
        columns = torch.tensor(facts, device=device)[..., None].unbind(1)
        self.start, self.anchor, self.fresh, self.tokens_left = columns
        self.last = max(anchor for _, anchor, _, _ in facts)
        """The furthest anchor's slot."""
        self.is_aligned = all(fact[:2] == (0, self.last) for fact in facts)

    def around_anchor(self, before: int, count: int) -> Tensor:
        """Return the `before` slots that precede the anchor, and `count` more from it onwards."""
        return self.anchor + torch.arange(-before, count, device=self.device)

    def written(self, slots: Tensor, spare: int) -> Tensor:
        """Replace the padding slots before a row's fresh positions by the `spare` slot."""
        return slots.where(slots >= self.anchor - self.fresh, spare)

    def visible(self, width: int, beyond: Tensor | int = 0) -> Tensor:
        """Mark each row's own slots, up to its anchor and so many `beyond`: [B, 1, width]."""
        slots = torch.arange(width, device=self.device)
        return ((slots >= self.start) & (slots < self.anchor + beyond))[:, None]
