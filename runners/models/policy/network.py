"""The policy's network: one transformer layer over the answer's confidences.

Shapes: B rows, G answer positions, F the inputs of a position.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from runners.models.layers import Layer, LayerShape, Rotary, rms_norm

Form = Literal["any", "one"]
"""Whether a pass commits any number of tokens, or exactly one."""

HEADS = 2
_INPUTS, _OPEN, _INDICATOR = 7, 3, 6
_ODDS_SCALE, _LEAST_DOUBT = 2.0, 1e-5
_STARTING_LOGIT = -2.0  # so an untrained policy commits about 12% of the masks in a pass
_NORM_EPS, _ROPE_THETA = 1e-5, 10000.0


def policy_inputs(
    confidence: Tensor, masked: Tensor, is_open: Tensor, passes: Tensor, index: int, safety: Tensor
) -> Tensor:
    """Join what the policy reads into [B, G, F].

    `is_open` flags the masks that this pass may commit. `passes` [B, 1] have been made in all,
    and `index` over this window. `safety` is an indicator's log-odds, or 0.
    """
    columns = [
        2 * confidence - 1,
        confidence.logit(_LEAST_DOUBT) / _ODDS_SCALE,
        masked,
        is_open,
        (passes / confidence.shape[1]).expand_as(confidence),
        torch.full_like(confidence, math.log1p(index)),
        safety / _ODDS_SCALE,
    ]
    return torch.stack([column.float() for column in columns], -1)


def open_positions(inputs: Tensor) -> Tensor:
    return inputs[..., _OPEN] > 0


class PolicyNetwork(nn.Module):
    """Untrained, it gives every position one logit, or with `follows_indicator` the indicator's."""

    def __init__(self, width: int, form: Form, follows_indicator: bool = False) -> None:
        super().__init__()
        self.form = form
        self.lift = nn.Linear(_INPUTS, width)
        self.layer = Layer(LayerShape(width, HEADS, HEADS, width // HEADS, 4 * width, _NORM_EPS))
        self.norm = nn.Parameter(torch.ones(width))
        self.head = nn.Parameter(torch.zeros(width))
        self.direct = nn.Parameter(torch.zeros(_INPUTS))
        self.bias = nn.Parameter(torch.tensor(0.0 if follows_indicator else _STARTING_LOGIT))
        if follows_indicator:
            self.direct.data[_INDICATOR] = _ODDS_SCALE

    def forward(self, inputs: Tensor) -> Tensor:
        """Return a logit [B, G] for committing each position."""
        places = torch.arange(inputs.shape[1], device=inputs.device)[None]
        positions = Rotary.of(places, self.layer.shape.head_size, _ROPE_THETA)
        x = self.layer.forward(self.lift(inputs), positions, None, slice(None), None)
        return rms_norm(x, self.norm, _NORM_EPS) @ self.head + inputs @ self.direct + self.bias
