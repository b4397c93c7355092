"""The one door through which a decode calls a network. Pass counts derive from its log."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from runners.common.records import Pass, PassKind

T = TypeVar("T")


class PassLog:
    """Runs and logs the passes of one batch."""

    def __init__(self, padding: Sequence[int] = (0,)) -> None:
        """Start a log. `padding` is how many slots before each row's prompt are not its own."""
        self._padding = padding
        self._calls: list[tuple[Pass, Sequence[int], int]] = []

    def run(
        self,
        network: Callable[..., T],
        inputs: Sequence[Any],
        shape: Pass,
        rows: Sequence[int] = (0,),
        copies: int = 1,
    ) -> T:
        """Call `network` for `rows`, each fed as so many `copies`. `shape` includes the padding."""
        self._calls.append((shape, rows, copies))
        return network(*inputs)

    def of_row(self, row: int) -> list[Pass]:
        """The passes that one row took part in, as they would be were it decoded alone."""
        pad = self._padding[row]
        return [
            Pass(
                kind,
                copies * (fed - pad * (kind is PassKind.FULL)),
                seen - pad,
                copies * read,
                writes,
            )
            for (kind, fed, seen, read, writes), rows, copies in self._calls
            if row in rows
        ]

    def counts(self, kind: PassKind) -> list[int]:
        """Count each row's passes of one kind so far."""
        taking_part = [rows for shape, rows, _ in self._calls if shape.kind is kind]
        return [sum(row in rows for rows in taking_part) for row in range(len(self._padding))]

    def clear(self) -> None:
        self._calls.clear()
