"""Decoding methods. Importing this package registers ours, and gives what a plugin needs."""

from runners.models.trained import Trained
from runners.samplers import dflash, dream, fast_dllm, llada, ni, oracle, scan  # noqa: F401
from runners.samplers.base import SAMPLERS, BlockSettings, Settings, sampler
from runners.samplers.canvas import Canvas
from runners.samplers.topologies import topology

__all__ = ["SAMPLERS", "BlockSettings", "Canvas", "Settings", "Trained", "sampler", "topology"]
