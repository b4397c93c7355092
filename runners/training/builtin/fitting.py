"""How the built-in models are trained: on the CPU, with Muon for matrices and Adam for the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from runners.common.errors import InputError
from runners.training.builtin.muon import Muon
from runners.training.folder import is_finished, training_folder
from runners.training.loop import Report, Training, seeded

HEAD_SIZE = 16
_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.4
Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Recipe:
    """The options of a training. The defaults made the shipped model."""

    steps: int = 6000
    batch_size: int = 32
    width: int = 64
    layers: int = 4
    learning_rate: float = 0.01
    seed: int = 0

    def __post_init__(self) -> None:
        if self.width % HEAD_SIZE:
            raise InputError(f"The width must be a multiple of {HEAD_SIZE}, not {self.width}.")


@contextmanager
def new_model_folder(recipe: Recipe, folder: Path) -> Iterator[Path]:
    """Claim a folder that holds no finished model, and seed the training. Yields its checkpoint."""
    if is_finished(folder):
        raise InputError(f"{folder} is in use. Choose a new or empty folder.")
    with training_folder(folder, asdict(recipe)) as checkpoint, seeded(recipe.seed):
        yield checkpoint


def fit(
    network: nn.Module,
    layers: nn.Module,
    batches: Iterator[Batch],
    loss_of: Callable[[Batch], Tensor],
    recipe: Recipe,
    checkpoint: Path,
    report: Report,
) -> None:
    """Train `network`. Muon takes the matrices of `layers`, which hold no embedding or head."""
    matrices, rate = {p for p in layers.parameters() if p.ndim == 2}, recipe.learning_rate
    optimisers = [
        Muon([p for p in network.parameters() if p in matrices], rate, weight_decay=0.01),
        torch.optim.Adam(
            [p for p in network.parameters() if p not in matrices], rate / 2, (0.9, 0.98)
        ),
    ]

    def trapezoid(step: int) -> float:
        decay = (recipe.steps - step) / (_DECAY_SHARE * recipe.steps)
        return min((step + 1) / _WARM_UP_STEPS, 1.0, decay)

    training = Training(network, optimisers, recipe.steps, trapezoid, checkpoint)
    training.restore()
    remaining = islice(batches, training.done, None)

    def backward(step: int) -> dict[str, float]:
        loss = loss_of(next(remaining))
        loss.backward()
        return {"loss": loss.item()}

    training.run(backward, report)
