"""The folder that a drafter is trained in, and what lets that training resume."""

import json
import os
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock, Timeout
from torch import nn

from runners.common.errors import InputError
from runners.models.drafters.files import CONFIG

_RECIPE, _WORK = "recipe.json", ".training"  # hidden, so that `search submit` leaves it out
_SAVE_SECONDS = 30.0
_WORK_PER_SAVE = 20  # a large drafter takes long to save, and so is saved less often


class Workshop:
    def __init__(self, folder: Path, recipe: Mapping[str, Any]) -> None:
        self._folder, self._recipe = folder, json.loads(json.dumps(recipe))
        self.responses = folder / _WORK / "responses.jsonl"
        self._state = folder / _WORK / "state.pt"
        self._lock = FileLock(folder / _WORK / "lock")
        self._due = time.monotonic() + _SAVE_SECONDS

    def __enter__(self) -> Self:
        self._claim()
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is training in {self._folder}.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def is_finished(self) -> bool:
        return (self._folder / CONFIG).is_file()  # it is written after the weights

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> int:
        """Returns the number of steps that are already done."""
        if not self._state.exists():
            return 0
        try:
            state = torch.load(self._state, map_location="cpu", weights_only=True)
            network.load_state_dict(state["network"])
            optimiser.load_state_dict(state["optimiser"])
            return int(state["step"])
        except (RuntimeError, EOFError, LookupError, OSError, pickle.UnpicklingError):
            raise InputError(
                f"{self._state} is damaged. Remove it, and training starts from its first step."
            ) from None

    def save_if_due(self, network: nn.Module, optimiser: torch.optim.Optimizer, step: int) -> None:
        if (started := time.monotonic()) < self._due:
            return
        state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": step}
        partial = self._state.with_suffix(".partial")
        with partial.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._state)
        now = time.monotonic()
        self._due = now + max(_SAVE_SECONDS, _WORK_PER_SAVE * (now - started))

    def finish(self) -> None:
        self._state.unlink(missing_ok=True)

    def _claim(self) -> None:
        folder = self._folder
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _RECIPE).write_text(json.dumps(self._recipe, indent=2, sort_keys=True) + "\n")
        try:
            earlier = json.loads((folder / _RECIPE).read_text())
            changed = [key for key, value in self._recipe.items() if earlier[key] != value]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder} is in use. Choose a new or empty folder.") from None
        if changed:
            key = changed[0]
            raise InputError(
                f"{folder} holds a training with {key} {earlier[key]}, not {self._recipe[key]}. "
                "Give the same options to resume it, or choose a new folder."
            )
        (folder / _WORK).mkdir(exist_ok=True)
