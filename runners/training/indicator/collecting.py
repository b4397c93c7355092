"""Has the workers decode the trajectories."""

from collections import deque
from collections.abc import Iterator, Sequence

from runners.common.errors import RunError
from runners.samplers.ni import BaseRuleSettings, without_indicator
from runners.training.indicator.shards import Shard
from runners.workers.messages import Chunk, Failure
from runners.workers.pool import Pool


def collect(
    pool: Pool[Shard],
    shards: Sequence[Shard],
    settings: BaseRuleSettings,
) -> Iterator[Shard]:
    """Decode the trajectories of each shard, and yield the shard once it is on disk."""
    parameters = without_indicator(settings).model_dump(mode="json")
    waiting = deque(shards)
    while waiting or pool.busy:
        pool.poll()
        while waiting and pool.has_room:
            shard = waiting.popleft()
            pool.submit(
                shard, Chunk("ni", parameters, shard.prompts, shard.seeds, records_order=True)
            )
        for shard, outcome in pool.collect(timeout=0.25):
            if isinstance(outcome, Failure):
                raise RunError(f"Collecting trajectories failed: {outcome.reason}")
            shard.write(outcome)
            yield shard
