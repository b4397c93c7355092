"""Decoding methods. Importing this package registers ours, and gives what a plugin needs."""

import sys

from runners.decoding import rules
from runners.decoding.canvas import Canvas
from runners.decoding.pieces import Cache, Order, Rule, cache, order, rule
from runners.decoding.step import Step
from runners.decoding.topologies import topology
from runners.models.trained import Trained
from runners.samplers import (  # noqa: F401
    autoregressive,
    block_diffusion,
    dflash,
    diffusion_gemma,
    dream,
    eagle3,
    fast_dllm,
    llada,
    ni,
    oracle,
    published,
    scan,
)
from runners.samplers.base import SAMPLERS, BlockSettings, Settings, sampler

__all__ = [
    "SAMPLERS",
    "BlockSettings",
    "Cache",
    "Canvas",
    "Order",
    "Rule",
    "Settings",
    "Step",
    "Trained",
    "cache",
    "order",
    "rule",
    "rules",
    "sampler",
    "topology",
]

# Released plugins may also write `from runners.samplers.rules import top`.
sys.modules[f"{__name__}.rules"] = rules
