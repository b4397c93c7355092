"""Decoding methods. Importing this package registers ours, and gives what a plugin needs."""

from runners.decoding import rules
from runners.decoding.canvas import Canvas
from runners.decoding.pieces import Cache, Order, Rule, cache, order, rule
from runners.decoding.scan_plan import topology
from runners.decoding.step import Step
from runners.models.trained import Trained
from runners.samplers import (  # noqa: F401
    a2d,
    block_diffusion,
    causal,
    dflash,
    diffusion_gemma,
    dream,
    eagle3,
    fast_dllm,
    fast_dllm_v2,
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
