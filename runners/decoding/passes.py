"""The one door through which a decode calls a network. Pass counts derive from its log."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from torch import Tensor

from runners.common.errors import RunError
from runners.common.records import Pass, PassKind
from runners.decoding.sharing import Sharing

T = TypeVar("T")


class PassLog:
    """Runs and logs the passes of one batch."""

    def __init__(
        self,
        padding: Sequence[int] = (0,),
        limit: int | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """Start a log. `padding` is how many slots before each row's prompt are not its own.

        A row that wants more than `limit` passes is taken to be looping for ever.
        """
        self._padding, self._limit, self._sharing = padding, limit, sharing
        self._calls: list[tuple[Pass, Sequence[int], int]] = []
        self._amended: dict[int, dict[str, Any]] = {}

    def run(
        self,
        network: Callable[..., T],
        inputs: Sequence[Any],
        shape: Pass,
        rows: Sequence[int] = (0,),
        copies: int = 1,
        fed: Sequence[int] = (),
    ) -> T:
        """Call `network` for `rows`, each fed as so many `copies`. `shape` includes the padding.

        `fed` is the row at each place of the inputs. Only a call that gives it can be shared.
        """
        if self._limit and len(self._calls) >= self._limit:
            self._check_limit(self._limit, rows)
        self._calls.append((shape, rows, copies))
        if self._sharing and fed:
            return self._sharing.run(network, inputs, fed, shape.writes_cache)  # type: ignore[arg-type,return-value]
        return network(*inputs)

    def run_ragged(
        self, network: Callable[..., T], inputs: Sequence[Any], shapes: Mapping[int, Pass]
    ) -> T:
        """Call `network` for the rows in `shapes`, each of which has a shape of its own."""
        self._calls += [(shape, (row,), 1) for row, shape in shapes.items()]
        return network(*inputs)

    def amend(self, **sizes: Tensor) -> None:
        """Give each row its own sizes [B] in the last pass, where a batch evened them out."""
        self._amended.setdefault(len(self._calls) - 1, {}).update(sizes)

    def of_row(self, row: int) -> list[Pass]:
        """The passes that one row took part in, as they would be were it decoded alone."""
        pad, passes = self._padding[row], []
        for number, (shape, rows, copies) in enumerate(self._calls):
            if row in rows:
                kind, fed, attended, read, writes = self._own_shape(number, shape, row)
                fed -= pad * (kind is PassKind.FULL)
                passes.append(Pass(kind, copies * fed, attended - pad, copies * read, writes))
        return passes

    def counts(self, kind: PassKind) -> list[int]:
        """Count each row's passes of one kind so far."""
        taking_part = [rows for shape, rows, _ in self._calls if shape.kind is kind]
        return [sum(row in rows for rows in taking_part) for row in range(len(self._padding))]

    def clear(self) -> None:
        self._calls.clear()
        self._amended.clear()

    def _own_shape(self, number: int, shape: Pass, row: int) -> Pass:
        if not (sizes := self._amended.get(number)):
            return shape
        own: dict[str, Any] = {name: int(by_row[row]) for name, by_row in sizes.items()}
        return shape._replace(**own)

    def _check_limit(self, limit: int, rows: Sequence[int]) -> None:
        if any(sum(row in earlier for _, earlier, _ in self._calls) >= limit for row in rows):
            raise RunError(
                f"The decode was stopped at its cap of {limit:,} passes. A sampler that masks "
                "tokens again must, over time, commit more than it revokes."
            )
