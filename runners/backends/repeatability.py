"""Checks that a plugin decodes alike each time, before its passes or its outputs are reused."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from runners.common.records import Generation
from runners.common.versions import state_digest

_MOST_CHECKS = 3
"""Of one method on one worker. A plugin that fills a cache changes its state without harm."""


class RepeatCheck:
    """Decodes a batch a second time when a method is new, or has changed its own state."""

    def __init__(self) -> None:
        self._passed: Counter[Hashable] = Counter()
        self.unrepeatable: set[Hashable] = set()

    def checked(
        self,
        method: Hashable,
        code: Sequence[Any],
        decode: Callable[[], list[Generation]],
        repeat_start: Callable[[], list[Generation]],
    ) -> list[Generation]:
        """Return what `decode` gives, marked if the method has been seen not to repeat.

        `code` holds the plugin's functions and classes. `repeat_start` decodes the first rows
        again, with nothing shared.
        """
        if method in self.unrepeatable:
            return _marked(decode())
        if not code or self._passed[method] >= _MOST_CHECKS:
            return decode()
        before, decoded = state_digest(code), decode()
        after = state_digest(code)
        if self._passed[method] and after == before:
            return decoded
        pairs = zip(decoded, repeat_start(), strict=False)
        if all(_output(a) == _output(b) for a, b in pairs) and state_digest(code) == after:
            self._passed[method] += 1
            return decoded
        self.unrepeatable.add(method)
        return _marked(decode() if any(row.passes_shared for row in decoded) else decoded)


def _output(decode: Generation) -> object:
    return decode.token_ids, decode.text, decode.forward_passes


def _marked(decoded: Sequence[Generation]) -> list[Generation]:
    return [replace(row, used_seed=True, repeats=False) for row in decoded]
