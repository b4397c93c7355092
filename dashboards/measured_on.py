"""The model, task and hardware that a number was measured on, as captions give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd

from dashboards.labels import value_label
from search.terms import (
    TOY_LABEL,
    data_name,
)

_DIALS = ("depth", "wordings", "cities")


@dataclass(frozen=True)
class MeasuredOn:
    """What a number was measured on."""

    model: str
    task: Mapping[str, Any]
    """Its name and protocol."""
    device: str
    dtype: str
    """Empty if it is not known."""
    batch_size: int
    compiled: bool = False
    short_batches: bool = False
    """Whether some decodes were timed in a smaller batch than `batch_size`."""
    data: str | None = None
    """The task's own file or folder."""

    @property
    def is_toy(self) -> bool:
        return bool(re.fullmatch(r"builtin(_\w+)?", self.model))

    @property
    def model_name(self) -> str:
        path = PurePath(self.model)
        if self.is_toy:
            return " ".join(["Built-in", *self.model.split("_")[1:], "toy model"])
        # With its parent, or a folder called llada would pass for the model of that name.
        return f"Local model {path.parent.name}/{path.name}" if path.is_absolute() else self.model

    @property
    def task_name(self) -> str:
        shots = f" {self.task['shots']}-shot" if self.task.get("shots") else ""
        return f"{self._data_set}{shots}"

    @property
    def _data_set(self) -> str:
        if self.task["name"] == "file" and self.data:
            return data_name(self.data)
        if self.task["name"] == "lm_eval":
            return f"{data_name(str(self.task['task']).removesuffix('.yaml'))} (lm-eval)"
        if self.task["name"] == "worksheet" and self.task.keys() >= set(_DIALS):
            dials = (f"{d} {'mixed' if self.task[d] is None else self.task[d]}" for d in _DIALS)
            return f"worksheet ({', '.join(dials)})"
        return value_label(self.task["name"])

    @property
    def machine(self) -> str:
        return f"{self.device}, {self.dtype}" if self.dtype else self.device

    @property
    def batch(self) -> str:
        size = f"up to {self.batch_size}" if self.short_batches else str(self.batch_size)
        return f"{size}, compiled" if self.compiled else size

    @property
    def hardware(self) -> str:
        return f"{self.machine}, batch {self.batch}"

    def caption(self, examples: str = "") -> str:
        return " · ".join(filter(None, [self.model_name, self.task_name, examples, self.hardware]))

    @property
    def labels(self) -> dict[str, str]:
        """The columns that stand for a caption in a table for programs."""
        toy = {TOY_LABEL: self.model_name} if self.is_toy else {}
        hardware = {"device": self.device, "dtype": self.dtype}
        return {"model": self.model, **toy, "task": self.task["name"], **hardware}

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**self.labels)
