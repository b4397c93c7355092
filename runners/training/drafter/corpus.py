"""The sequences that a drafter learns from, and what the target makes of them."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from runners.common.errors import InputError

_KEPT_BYTES = 2 * 2**30


class Corpus:
    def __init__(
        self, prompts: Sequence[Sequence[int]], responses: Sequence[Sequence[int]]
    ) -> None:
        self.pairs = [pair for pair in zip(prompts, responses, strict=True) if len(pair[1]) > 1]
        if not self.pairs:
            raise InputError("No response has two tokens, so there is nothing to learn to draft.")
        self._kept: dict[int, list[Tensor]] = {}
        self._room = _KEPT_BYTES

    def batch(self, step: int, size: int, seed: int) -> list[int]:
        """Return the numbers of one step's sequences. Each epoch has an order of its own."""
        count = len(self.pairs)
        places = [divmod(seen, count) for seen in range(step * size, (step + 1) * size)]
        return [_order(count, seed, epoch)[place] for epoch, place in places]

    def sequence(self, number: int) -> tuple[Tensor, Tensor]:
        """Return its tokens, and which of them are the response."""
        prompt, response = self.pairs[number]
        tokens = torch.tensor([*prompt, *response])
        return tokens, torch.arange(len(tokens)) >= len(prompt)

    @torch.no_grad()
    def outputs(
        self, number: int, run: Callable[[Tensor, Tensor], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Return `run` of a `sequence`. It is cached for later epochs, up to a limit on memory."""
        if number in self._kept:
            return self._kept[number]
        outputs = [tensor.cpu() for tensor in run(*self.sequence(number))]
        if (size := sum(tensor.nbytes for tensor in outputs)) <= self._room:
            self._kept[number], self._room = outputs, self._room - size
        return outputs


@lru_cache(maxsize=1)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    order: list[int] = np.random.default_rng([seed, epoch]).permutation(count).tolist()
    return order
