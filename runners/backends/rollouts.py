"""Decodes under a policy that is in training, and keeps each choice that it made."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from runners.backends.messages import Chunk, Setup
from runners.common.records import Generation
from runners.decoding.commits.ni import Ni
from runners.decoding.commits.policy import Policy
from runners.decoding.pieces import CACHES
from runners.decoding.step import Step
from runners.decoding.unmask import unmask
from runners.generation import decode_batch
from runners.models.indicator.files import read_indicator
from runners.models.indicator.matching import fingerprint
from runners.models.model import Model
from runners.models.policy.network import PolicyNetwork
from runners.samplers.base import BlockSettings, Sampler, blocks_for


@dataclass(frozen=True, kw_only=True)
class RolloutChunk(Chunk):
    """Its `settings` are those of `BlockSettings`."""

    network: PolicyNetwork = field(repr=False)
    indicator: str | None
    """A shipped one, or one of the setup's trained files. Being frozen, it travels once."""
    explores: bool
    """Whether choices are drawn, rather than the likeliest taken."""


@dataclass(frozen=True, kw_only=True)
class Rollout(Generation):
    inputs: NDArray[np.float32]
    """What the policy read: [passes, G, F]."""
    drawn: NDArray[np.bool_]
    """What it chose: [passes, G]."""
    fingerprint: list[float]
    """Of the model, which the driver never loads."""


class _RecordingPolicy(Policy):
    _notes: list[tuple[Tensor, Tensor, Tensor]] = []  # noqa: RUF012 (pydantic copies it)

    def note(self, step: Step, inputs: Tensor, drawn: Tensor) -> None:
        margins = step.columns.start, self.gen_length - step.columns.stop
        self._notes.append((step.masked.any(1), inputs, F.pad(drawn, margins)))


def roll_out(
    model: Model, chunk: RolloutChunk, setup: Setup, trained: Mapping[str, str]
) -> list[Generation]:
    """Decode a chunk as one batch. `trained` has this node's copy of each trained file."""
    indicator = None
    if chunk.indicator:
        ni = Ni(indicator=trained.get(chunk.indicator, chunk.indicator))
        ni.prepare(model)  # which refuses another model's
        indicator = read_indicator(ni.file("indicator")).network
    settings = BlockSettings.combine(chunk.settings)
    length, weights = settings.gen_length, fingerprint(model)
    rule = _RecordingPolicy(gen_length=length, policy_temperature=float(chunk.explores))
    rule.use(chunk.network, indicator, model)
    pieces = blocks_for(settings), CACHES["none"](gen_length=length), rule
    sampler = Sampler("policy", BlockSettings, lambda canvas, _: unmask(canvas, *pieces), 1)
    done = decode_batch(model, chunk.prompts, sampler, settings, chunk.seeds, setup.stops)
    live, inputs, drawn = (
        torch.stack(part, 1).cpu().numpy() for part in zip(*rule._notes, strict=True)
    )
    return [
        Rollout(**vars(each), inputs=inputs[n, own], drawn=drawn[n, own], fingerprint=weights)
        for n, (each, own) in enumerate(zip(done, live, strict=True))
    ]
