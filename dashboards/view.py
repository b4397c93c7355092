"""A run, as plain values and DataFrames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd

_SPLITS = {
    "confirm": "unseen examples",
    "search": "search examples, unconfirmed",
    "test": "test examples",
}


@dataclass(frozen=True)
class RunView:
    name: str
    phase: str
    model: str
    task: Mapping[str, Any]
    """Its name and protocol."""
    device: str
    dtype: str
    batch_size: int
    objectives: Sequence[str]
    maximised: Sequence[str]
    """The metrics of which more is better."""
    searched: Mapping[str, Sequence[str]]
    """The searched parameters under each label."""
    trials: pd.DataFrame
    results: pd.DataFrame
    verdict: str
    decodes: int
    worker_seconds: float
    failures: Mapping[str, str]
    space: Mapping[str, Any]
    provenance: Mapping[str, Any]

    @property
    def searched_parameters(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.searched.values() for name in names))

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """For CSV and JSON, which have no caption."""
        return table.assign(
            model=self.model, task=self.task["name"], device=self.device, dtype=self.dtype
        )

    @property
    def caption(self) -> str:
        """Goes with every table and figure, so that none can pass for another model's."""
        path = PurePath(self.model)
        model = path.name if path.is_absolute() else self.model
        model = "Built-in toy model" if self.model == "builtin" else model
        shots = f" {self.task['shots']}-shot" if self.task.get("shots") else ""
        parts = [model, f"{self.task['name']}{shots}"]
        if not self.results.empty:
            fewest, most = self.results["examples"].min(), self.results["examples"].max()
            count = most if fewest == most else f"{fewest} to {most}"
            parts.append(f"{count} {_SPLITS[self.results['split'].iloc[0]]}")
        parts.append(f"{self.device}, {self.dtype}, batch {self.batch_size}")
        return " · ".join(parts)
