"""What it costs to change to a setting that needs its server started anew."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from search.space.domain import Point


@dataclass
class Restarts:
    key: Callable[[Point], str] = lambda point: ""
    """Settings with the same key share a server. It is empty for one that needs none."""
    workers: int = 1
    """How many servers can run at once."""
    count: int = 0
    total_seconds: float = 0.0
    _examples: float = 0.0
    _decoding_seconds: float = 0.0

    def note(self, examples: float, seconds: float, restart_seconds: float) -> None:
        """Take in the time of some decodes, and of the restart before them, if there was one."""
        self._examples += examples
        self._decoding_seconds += seconds
        self.count += restart_seconds > 0
        self.total_seconds += restart_seconds

    @property
    def seconds(self) -> float:
        """The mean time of a restart so far."""
        return self.total_seconds / max(self.count, 1)

    @property
    def examples(self) -> float:
        """The examples that could be decoded in the time of one restart."""
        return self.seconds * self._examples / max(self._decoding_seconds, 1e-12)

    def by_server(self, points: Iterable[Point]) -> list[Point]:
        """Put the points that share a server together, and otherwise keep their order."""
        groups: dict[str, list[Point]] = {}
        for point in points:
            groups.setdefault(self.key(point), []).append(point)
        return [point for group in groups.values() for point in group]
