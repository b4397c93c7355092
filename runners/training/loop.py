"""The one training loop: clipping, the schedule, checkpoints and progress."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from runners.common.errors import InputError, RunError
from runners.common.files import locked, replacing
from runners.training.migrations import migrate_checkpoint

Report = Callable[[str, int, int, dict[str, float]], None]
"""Takes the stage, how much of it is done, its size, and the latest figures."""
_SAVE_SECONDS = 5
_SHARE_SPENT_SAVING = 0.02  # so a large network, which takes long to save, is saved less often


@dataclass
class Training:
    """A network, and how it is optimised. A resumed training ends as an unbroken one would."""

    network: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    steps: int
    schedule: Callable[[int], float]
    """From a step's number, from 0, to the share of each optimiser's peak rate."""
    checkpoint: Path
    done: int = 0
    updates: int = 1
    """In each step. No checkpoint falls between them."""

    def restore(self) -> None:
        """Go on from the checkpoint, if there is one."""
        if not self.checkpoint.exists():
            return
        try:
            stored = torch.load(self.checkpoint, "cpu", weights_only=True)
            state = migrate_checkpoint(stored, self.network)
            self.network.load_state_dict(state["network"])
            for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            torch.set_rng_state(state["random"])
            self.done = int(state["step"])
        except Exception as error:  # unpickling a damaged file can raise anything
            raise InputError(
                f"{self.checkpoint} is damaged. Remove it, and training starts from its first step."
            ) from error

    def run(self, backward: Callable[[int], dict[str, float]], report: Report) -> None:
        """Take the remaining steps. `backward` fills in one step's gradients, and gives figures."""
        due = time.monotonic() + _SAVE_SECONDS
        for step in range(self.done, self.steps):
            for _ in range(self.updates):
                figures = backward(step)
                self._update(step)
            self.done = step + 1
            if (started := time.monotonic()) >= due or self.done == self.steps:
                self._save()
                due = started + max(
                    _SAVE_SECONDS, (time.monotonic() - started) / _SHARE_SPENT_SAVING
                )
            report("Training", self.done, self.steps, figures)

    def _update(self, step: int) -> None:
        if not nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
            raise RunError(f"Training diverged at step {step + 1}. Try a lower learning rate.")
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * self.schedule(step)
            optimiser.step()
            optimiser.zero_grad()

    def _save(self) -> None:
        state = {
            "step": self.done,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "random": torch.get_rng_state(),
        }
        with replacing(self.checkpoint) as file:
            torch.save(state, file)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch's generator for the block, and leave the caller's as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def training_lock(work: Path) -> AbstractContextManager[None]:
    """Lock the hidden folder `work`, so that only one process trains there."""
    return locked(work / "lock", f"Another process is training in {work.parent}.")
