"""Trajectories on disk, a few to a file, so that memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from runners.backends.messages import Chunk
from runners.common.digests import decode_seed, digest
from runners.common.files import replacing
from runners.common.records import Generation
from runners.decoding.trajectory import Trajectories
from runners.samplers.ni import BaseRuleSettings, without_indicator
from runners.tasks.prompts import Problem
from runners.workers.pool import Pool, run_chunks

SHARD_SIZE = 32


@dataclass(frozen=True)
class Shard:
    """One file of trajectories."""

    path: Path
    """Named after all that its content depends on, so to resume is to make the missing files."""
    prompts: Sequence[Sequence[int]]
    seeds: Sequence[int]

    def write(self, results: Sequence[Generation]) -> None:
        columns = {
            "prompts": [token for prompt in self.prompts for token in prompt],
            "prompt_lengths": [len(prompt) for prompt in self.prompts],
            "tokens": [result.token_ids for result in results],
            "order": [result.order for result in results],
        }
        tensors = {name: torch.tensor(rows, dtype=torch.int32) for name, rows in columns.items()}
        with replacing(self.path) as file:
            file.write(save(tensors))

    def read(self) -> tuple[list[list[int]], Trajectories]:
        tensors = load(self.path.read_bytes())
        prompts = tensors["prompts"].split(tensors["prompt_lengths"].tolist())
        trajectories = Trajectories(tensors["tokens"].long(), tensors["order"].long())
        return [prompt.tolist() for prompt in prompts], trajectories

    @property
    def is_collected(self) -> bool:
        try:
            self.read()
        except (FileNotFoundError, SafetensorError):
            return False
        return True


def plan_shards(
    folder: Path, problems: Sequence[Problem], count: int, source: str, seed: int
) -> list[Shard]:
    """`count` trajectories, taking `problems` in turn. `source` identifies how they are decoded."""
    shards = []
    for start in range(0, count, SHARD_SIZE):
        places = [divmod(n, len(problems)) for n in range(start, min(start + SHARD_SIZE, count))]
        chosen = [problems[index].token_ids for _, index in places]
        seeds = [decode_seed(seed, problems[index].example.key, sample) for sample, index in places]
        shards.append(Shard(folder / f"{digest([source, seeds])}.trajectories", chosen, seeds))
    return shards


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
