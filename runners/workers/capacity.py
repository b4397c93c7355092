"""Counts the workers that fit in a cluster. Ray itself would wait for ever for one too many."""

from collections.abc import Mapping
from dataclasses import dataclass

from runners.backends.messages import Setup
from runners.common.errors import InputError

Nodes = Mapping[str, Mapping[str, float]]
"""The resources of each live node, by its id."""


@dataclass(frozen=True)
class Demand:
    count: int | None
    """None for as many as fit."""
    use_gpus: bool | None
    """None to use them if there are any."""
    parameters: int
    """The model's size, which limits how many CPU workers fit in memory."""
    timeout: float
    """Seconds allowed for one decode."""
    patience: float = 3600
    """Seconds that a run may be without any worker."""
    ray: bool = True
    """False for one worker in this process."""
    gpus: int = 1
    """For each worker, if they use any."""


@dataclass(frozen=True)
class Resources:
    """What one worker takes."""

    cpus: int
    gpus: int
    memory: int

    @classmethod
    def plan(cls, setup: Setup, demand: Demand, nodes: Nodes) -> "Resources":
        """Work out what one worker takes, and refuse a demand that `nodes` cannot meet."""
        use_gpus = demand.use_gpus
        if use_gpus is None:
            has_gpus = any(node.get("GPU") for node in nodes.values())
            use_gpus = setup.device == "cuda" or (setup.device == "auto" and has_gpus)
        weights = demand.parameters * (4 if setup.dtype in ("auto", "float32") else 2)
        needs = cls(setup.threads, demand.gpus, 0) if use_gpus else cls(setup.threads, 0, weights)
        if (count := demand.count or 1) > needs.fits(nodes):
            raise InputError(
                f"Cannot run {count} worker(s), each with {needs}: {describe_nodes(nodes)}. "
                "See the space's `workers`."
            )
        return needs

    def fits(self, nodes: Nodes) -> int:
        needs = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return sum(
            int(min(node.get(name, 0) // amount for name, amount in needs.items() if amount))
            for node in nodes.values()
        )

    def __str__(self) -> str:
        gpus = "1 GPU" if self.gpus == 1 else f"{self.gpus} GPUs"
        rest = gpus if self.gpus else f"{self.memory / 2**30:.1f} GiB for the weights"
        return f"{self.cpus} CPU(s) and {rest}"


def describe_nodes(nodes: Nodes) -> str:
    cpus, gpus, memory = (
        sum(node.get(name, 0) for node in nodes.values()) for name in ("CPU", "GPU", "memory")
    )
    return (
        f"Ray has {cpus:g} CPUs, {gpus:g} GPUs and {memory / 2**30:.0f} GiB on {len(nodes)} node(s)"
    )
