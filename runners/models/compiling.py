"""`workers.compile`: fuses each layer's small steps with torch.compile."""

import sys

import torch

from runners.models.experts import RoutedLayer
from runners.models.network import Network

# Sizes are symbolic, but a size of 1 and each way of slicing still get a graph of their own.
_GRAPHS_ALLOWED = 64


def compile_layers(network: torch.nn.Module) -> None:
    """Compile the layers, all of which share the graphs.

    Attention, the cache and routed experts stay out, since their shapes vary most.
    """
    from torch._dynamo import config

    assert isinstance(network, Network)
    config.recompile_limit = max(config.recompile_limit, _GRAPHS_ALLOWED)
    for layer in network.blocks():
        for name in ("project",) if isinstance(layer, RoutedLayer) else ("project", "mix"):
            setattr(layer, name, torch.compile(getattr(layer, name), dynamic=True, fullgraph=True))


def compiled_graphs() -> int:
    """Count the graphs that this process has compiled so far, a plugin's included."""
    dynamo = sys.modules.get("torch._dynamo.utils")  # importing it takes seconds
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0
