"""Has the workers decode the trajectories."""

from collections.abc import Iterator, Sequence

from runners.samplers.ni import BaseRuleSettings, without_indicator
from runners.training.indicator.shards import Shard
from runners.workers.messages import Chunk
from runners.workers.pool import Pool, run_chunks


def collect(
    pool: Pool[Shard],
    shards: Sequence[Shard],
    settings: BaseRuleSettings,
) -> Iterator[Shard]:
    """Decode the trajectories of each shard, and yield the shard once it is on disk."""
    parameters = without_indicator(settings).model_dump(mode="json")
    chunks = (
        (shard, Chunk("ni", parameters, shard.prompts, shard.seeds, records_order=True))
        for shard in shards
    )
    for shard, decodes in run_chunks(pool, chunks, "Collecting trajectories"):
        shard.write(decodes)
        yield shard
