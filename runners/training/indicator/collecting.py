"""Has the workers decode the trajectories."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from runners.common.errors import RunError
from runners.samplers.ni import BaseRuleSettings, without_indicator
from runners.training.indicator.shards import Shard
from runners.workers.pool import Pool
from runners.workers.worker import Chunk, Failure


def collect(
    pool: Pool[tuple[Shard, Chunk]],
    shards: Sequence[Shard],
    settings: BaseRuleSettings,
    encode: Callable[[str], list[int]],
) -> Iterator[Shard]:
    """Yields each shard once it is on disk."""
    parameters = without_indicator(settings).model_dump(mode="json")
    waiting = deque(shards)
    while waiting or pool.busy:
        pool.poll()
        while waiting and pool.has_room:
            shard = waiting.popleft()
            prompts = [encode(example.prompt) for example in shard.examples]
            chunk = Chunk("ni", parameters, prompts, shard.seeds, records_order=True)
            pool.submit((shard, chunk), chunk)
        for (shard, chunk), outcome in pool.collect(timeout=0.25):
            if isinstance(outcome, Failure):
                raise RunError(f"Collecting trajectories failed: {outcome.reason}")
            shard.write(chunk.prompts, outcome)
            yield shard
