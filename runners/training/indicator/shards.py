"""Trajectories on disk, a few to a file, so that memory does not grow with their number."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from runners.common.digests import decode_seed, digest
from runners.decoding.trajectory import Trajectories
from runners.tasks import Example
from runners.workers.worker import Decoded

SHARD_SIZE = 32


@dataclass(frozen=True)
class Shard:
    path: Path
    """Named after all that its content depends on, so to resume is to make the missing files."""
    examples: Sequence[Example]
    seeds: Sequence[int]

    def write(self, prompts: Sequence[Sequence[int]], results: Sequence[Decoded]) -> None:
        columns = {
            "prompts": [token for prompt in prompts for token in prompt],
            "prompt_lengths": [len(prompt) for prompt in prompts],
            "tokens": [result.generation.token_ids for result in results],
            "order": [result.order for result in results],
        }
        tensors = {name: torch.tensor(rows, dtype=torch.int32) for name, rows in columns.items()}
        write_whole(self.path, save(tensors))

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
    folder: Path, examples: Sequence[Example], count: int, source: str, seed: int
) -> list[Shard]:
    """`count` trajectories, taking `examples` in turn. `source` identifies how they are decoded."""
    shards = []
    for start in range(0, count, SHARD_SIZE):
        places = [divmod(n, len(examples)) for n in range(start, min(start + SHARD_SIZE, count))]
        chosen = [examples[index] for _, index in places]
        seeds = [decode_seed(seed, examples[index].key, sample) for sample, index in places]
        shards.append(Shard(folder / f"{digest([source, seeds])}.trajectories", chosen, seeds))
    return shards


def write_whole(path: Path, content: bytes) -> None:
    """A kill leaves the old file or the new one, never a part."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
