"""How our small models are optimised: Muon for the matrices, Adam for the rest."""

import torch
from torch import Tensor, nn

from runners.training.builtin.muon import Muon

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.4


class Descent:
    def __init__(self, network: nn.Module, inner: nn.Module, rate: float, steps: int) -> None:
        """Muon takes the matrices of `inner`, which leaves out any embedding and head."""
        matrices = {p for p in inner.parameters() if p.ndim == 2}
        self._parameters = list(network.parameters())
        self._optimisers = [
            Muon([p for p in self._parameters if p in matrices], rate, weight_decay=0.01),
            torch.optim.Adam(
                [p for p in self._parameters if p not in matrices], rate / 2, (0.9, 0.98)
            ),
        ]

        def trapezoid(step: int) -> float:
            decay = (steps - step) / (_DECAY_SHARE * steps)
            return min((step + 1) / _WARM_UP_STEPS, 1.0, decay)

        self._schedules = [
            torch.optim.lr_scheduler.LambdaLR(optimiser, trapezoid)
            for optimiser in self._optimisers
        ]

    def step(self, loss: Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, 1.0)
        for schedule in self._schedules:
            schedule.optimizer.step()
            schedule.optimizer.zero_grad()
            schedule.step()
