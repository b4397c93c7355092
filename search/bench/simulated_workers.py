"""Stand-ins for workers, which sleep instead of decoding, for measuring the driver alone.

They are coroutines of one real Ray actor, so the driver still pays for every message.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from runners.backends.messages import Chunk, Host, Setup
from runners.common.records import Conditions, Generation, Pass, PassKind
from runners.workers.actors import Actors
from runners.workers.capacity import Demand, Nodes
from runners.workers.pool import Pool
from runners.workers.ray_pool import RayPool

_OUTPUT = "So the total is 12 + 30 = 42. " * 20  # as long as a worked answer


class _Sleepers:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._random = seconds, random.Random(0)
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._spells: list[tuple[float, float]] = []
        self._last_arrival = 0.0

    async def inspect(self, worker: int, setup: Setup) -> tuple[str, Host]:
        return "simulated", Host(Conditions("SIMULATED", "float32", 1, 1), "SIMULATED")

    async def load(self, worker: int, setup: Setup) -> None:
        pass

    async def decode(self, worker: int, chunk: Chunk) -> list[Generation]:
        self._last_arrival = time.monotonic()
        spread = self._random.uniform(0.8, 1.2)
        async with self._locks[worker]:
            start, seconds = time.monotonic(), self._seconds * spread * len(chunk.prompts)
            self._spells.append((start, start + seconds))
            await asyncio.sleep(seconds)
        claimed = (self._seconds or 0.01) * spread
        return [_generation(seed, claimed) for seed in chunk.seeds]

    async def busy_share(self) -> float:
        """Return the share of time spent decoding, from the first result until no work was left."""
        opens, closes = self._spells[0][0] + self._seconds, self._last_arrival
        busy = sum(max(min(end, closes) - max(start, opens), 0) for start, end in self._spells)
        return busy / (len(self._locks) * (closes - opens))


def _generation(seed: int, seconds: float) -> Generation:
    return Generation(
        token_ids=list(range(256)),
        text=f"{_OUTPUT}{seed}",
        tokens=150,
        seconds=seconds,
        passes=[Pass(PassKind.FULL, 1000, 1000, 32, writes_cache=False)] * 64,
    )


class SimulatedWorkers:
    """`count` workers that take `seconds` for a decode. Ray must be running."""

    def __init__(self, count: int, seconds: float) -> None:
        import ray

        kind: Any = ray.remote(_Sleepers)
        self._ray, self._count = ray, count
        self._sleepers = kind.options(max_concurrency=4 * count).remote(seconds)
        ray.get(self._sleepers.__ray_ready__.remote())

    @contextmanager
    def open_pool(self, setup: Setup, demand: Demand, device: str | None) -> Iterator[Pool[Any]]:
        actors = _SimulatedActors(self._sleepers, self._count, setup, demand)
        yield RayPool(actors, demand.timeout, Path.cwd())

    def busy_share(self) -> float:
        return float(self._ray.get(self._sleepers.busy_share.remote()))


class _SimulatedActors(Actors):
    def __init__(self, sleepers: Any, size: int, setup: Setup, demand: Demand) -> None:
        self._sleepers, self._size, self._numbers = sleepers, size, count()
        super().__init__(setup, demand, None)

    def _live_nodes(self) -> Nodes:
        super()._live_nodes()  # for what it costs
        return {"simulated": {"CPU": self._size, "GPU": self._size}}

    def _new_actor(self) -> Any:
        worker = next(self._numbers)
        methods = {
            name: SimpleNamespace(remote=partial(getattr(self._sleepers, name).remote, worker))
            for name in ("inspect", "load", "decode")
        }
        return SimpleNamespace(**methods)
