"""A finished decode with the order of its tokens, and the rule that merges its steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from runners.decoding.canvas import Canvas, Prediction
from runners.models.kv_cache import Columns

_NEVER = 2**31 - 1


@dataclass(frozen=True)
class Trajectories:
    tokens: Tensor
    """The finished answers: [B, G]."""
    order: Tensor
    """The step that revealed each position: [B, G]. A row's steps may skip numbers."""

    def mergeable(self, masked: Tensor, likeliest: Tensor) -> Tensor:
        """Choose the positions that can be committed together without changing the trajectory.

        It takes the next step, then each later one until the model's `likeliest` tokens miss.
        """
        order = self.order
        next_step = order.masked_fill(~masked, _NEVER).amin(-1, keepdim=True)
        missed = (order > next_step) & (likeliest != self.tokens)
        return masked & (order < order.masked_fill(~missed, _NEVER).amin(-1, keepdim=True))


class OrderRecorder:
    """An observer that notes, for the latest decode, the step that committed each position."""

    def __init__(self) -> None:
        self.order: Tensor
        self._canvas: Canvas | None = None

    def __call__(self, canvas: Canvas, columns: Columns, chosen: Tensor, _: Prediction) -> None:
        if canvas is not self._canvas:
            self._canvas, self._steps, self.order = canvas, 0, torch.zeros_like(canvas.answer)
        self.order[:, columns] = self.order[:, columns].masked_fill(chosen, self._steps)
        self._steps += 1
