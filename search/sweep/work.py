"""The decodes that have been ordered for one configuration, and are not yet scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from runners.common.records import Generation
from runners.tasks.prompts import Problem
from search.space.domain import Point
from search.store.decodes import DecodeKey
from search.sweep.dispatch import Queue, Queued
from search.sweep.spec import Account, Requester


@dataclass(eq=False)
class PendingOrder:
    requester: Requester
    problems: Sequence[Problem]
    awaited: set[DecodeKey]


@dataclass(eq=False)
class Work(Queue):
    """What is outstanding for one configuration, whoever asked for it."""

    point: Point
    account: Account
    orders: list[PendingOrder] = field(default_factory=list)
    claimed: dict[DecodeKey, Problem] = field(default_factory=dict)
    """Queued, on a worker, or being scored."""
    further_samples: dict[DecodeKey, list[Queued]] = field(default_factory=dict)
    """By a greedy prompt's first sample, the others. They wait to see if it draws at random."""
    other_answers: dict[tuple[str, int], list[DecodeKey]] = field(default_factory=dict)
    """By the prompt and sample of each awaited decode, the further rows that it answers."""

    def joins_decode(self, key: DecodeKey) -> bool:
        """Let a row wait for the decode of an earlier row with its prompt, if one is under way."""
        if (waiting := self.other_answers.get((key.prompt, key.sample))) is not None:
            waiting.append(key)
        return waiting is not None

    def take_answers(self, key: DecodeKey) -> list[DecodeKey]:
        """Return every key that waited for a decode, which has now ended."""
        return [key, *self.other_answers.pop((key.prompt, key.sample), ())]

    def enqueue(self, decodes: Sequence[Queued]) -> None:
        self.account.ordered += len(decodes)
        self.queued.extend(decodes)

    def cancel(self, sent: Sequence[DecodeKey] = ()) -> set[DecodeKey]:
        """Give up these decodes and all that are queued, and return every key that they held."""
        keys = [*sent, *(queued.key for queued in self.queued)]
        self.account.ordered -= len(keys)
        self.queued.clear()
        keys += [one.key for key in keys for one in self.further_samples.pop(key, ())]
        return {own for key in keys for own in self.take_answers(key)}

    def copies_of(self, decoded: Mapping[DecodeKey, Generation]) -> dict[DecodeKey, Generation]:
        """Repeat each greedy decode for its prompt's other samples, and queue those of the rest."""
        copies: dict[DecodeKey, Generation] = {}
        for key, result in decoded.items():
            further = self.further_samples.pop(key, [])
            if result.used_seed:
                self.enqueue(further)
            else:
                copies |= {queued.key: result for queued in further}
        return copies
