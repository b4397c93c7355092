"""The roles, states and quantities that tables and figures speak of."""

import math
from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum

OURS = "run."
"""Starts the name of a column of ours that must not be taken for a sampler's parameter."""


def free_name(name: str, parameters: Container[str]) -> str:
    """What a column of ours is called. A parameter of the same name keeps it."""
    return OURS + name if name in parameters else name


class Role(StrEnum):
    """What a setting is to a run."""

    TRIAL = "trial"
    FINALIST = "finalist"
    """A trial that is confirmed, or that leads an unconfirmed search."""
    BASELINE = "baseline"
    BOUND = "bound"
    """An oracle: it has accuracy and passes, but no speed."""


class State(StrEnum):
    """A trial's state, by Optuna's names."""

    COMPLETE = "COMPLETE"
    PRUNED = "PRUNED"
    RUNNING = "RUNNING"
    FAIL = "FAIL"


class Phase(StrEnum):
    """What a launch is doing, or how it ended."""

    SEARCHING = "searching"
    CONFIRMING = "confirming"
    EVALUATING = "evaluating"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    COPIED = "copied unfinished"
    KILLED = "killed"
    """Never stored: the stored phase is live, but nothing holds the folder's lock."""


LIVE_PHASES = (Phase.SEARCHING, Phase.CONFIRMING, Phase.EVALUATING)


@dataclass(frozen=True)
class Quantity:
    """How a column of numbers is named and shown."""

    name: str
    label: str
    maximise: bool = True
    unit: str = ""
    scale: float = 1
    """What turns a stored value into `unit`."""
    pattern: str = ""
    """Formats a scaled value. By default it gets three significant digits."""
    short: str = ""
    """A table's heading, where the label is too wide."""
    is_share: bool = False
    """Whether it is a share of answers that are right, and so lies in [0, 1]."""

    @property
    def axis_label(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def heading(self) -> str:
        return self.short or (self.label if self.pattern else self.axis_label)

    def format(self, value: float) -> str:
        if math.isnan(value):
            return "-"
        if self.pattern:
            return self.pattern.format(value * self.scale)
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


COMPARISONS = {
    quantity.name: quantity
    for quantity in (
        Quantity("speedup", "Speed-up"),
        Quantity("accuracy_difference", "\u0394 accuracy", scale=100, pattern="{:+.1f}"),
    )
}
"""The columns that compare a setting with the first baseline."""
