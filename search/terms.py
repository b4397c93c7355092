"""The roles, states and quantities that tables and figures speak of."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath
from typing import Any, TypeVar

INTERNAL = "run."
"""Starts the name of a working column, which is never exported and which no parameter can have."""
CUT_OFF = "cut_off"
"""The column with the share of a setting's answers that filled `gen_length`."""
TOY_LABEL = "model_note"
"""The column that says, in an export of a built-in model's run, that the model is a toy."""
LABELS = ("model", TOY_LABEL, "task", "device", "dtype")
"""The columns that say what an exported table was measured on."""
UNSEEN = "unseen_"
"""Starts the name of an evaluation's column that leaves out the examples which a choice saw."""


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


class Verdict(StrEnum):
    """Whether a setting is shown to meet the `select` rule."""

    HOLDS = "holds"
    UNPROVEN = "unproven"
    FAILS = "fails"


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
    """Whether it is a score that lies in [0, 1], as the share of answers that are right does."""
    is_score: bool = False
    """Whether it says how good the answers are."""
    is_graded: bool = False
    """Whether it is a score of answers that are not just right or wrong."""

    @property
    def noun(self) -> str:
        """Its name within a sentence. A named score, such as BLEU, keeps its capitals."""
        return self.label if self.is_score and self.label != "Accuracy" else self.label.lower()

    @property
    def difference(self) -> "Quantity":
        """A score less the baseline's. A share's is in points."""
        label = f"\u0394 {self.noun}"
        pattern = "{:+.1f}" if self.is_share else "{:+.3g}"
        return Quantity(f"{self.name}_difference", label, scale=self.scale, pattern=pattern)

    @property
    def unseen(self) -> "Quantity":
        """The same, on the examples of an evaluation that no choice saw."""
        label, short = f"{self.label}, unseen", f"{self.heading}, unseen"
        return Quantity(
            UNSEEN + self.name, label, self.maximise, self.unit, self.scale, self.pattern, short
        )

    def gain(self, values: Any) -> Any:
        """Transform an array of values so that more is better and 0 is worthless."""
        if self.is_score and not self.is_share:  # exp(asinh(x)): positive, and 2x when x is large
            size = abs(values) + (values**2 + 1) ** 0.5
            return size ** (((values >= 0) == self.maximise) * 2.0 - 1)
        if self.maximise:
            return values
        return 1 - values if self.is_share else 1 / values.clip(min=1e-12)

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
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")

    def with_unit(self, value: float) -> str:
        """Spell a value with its unit, as in "0.25 s". A pattern prints its own."""
        has_unit = self.unit and not self.pattern
        return f"{self.format(value)} {self.unit}" if has_unit else self.format(value)

    def in_words(self, value: float) -> str:
        """Spell a value with its unit and name, as in "0.25 s latency"."""
        return f"{self.with_unit(value)} {self.noun}"


Q = TypeVar("Q", bound=Quantity)
SECONDS, THROUGHPUT = "seconds_per_example", "tokens_per_second"


def speed_name(objectives: Container[str]) -> str:
    """Name the metric behind the speed-up: seconds, unless a space asks for tokens per second."""
    return THROUGHPUT if THROUGHPUT in objectives and SECONDS not in objectives else SECONDS


def speedup_quantity(objectives: Container[str]) -> Quantity:
    if speed_name(objectives) == SECONDS:
        return COMPARISONS["speedup"]
    return Quantity("speedup", "Speed-up in tokens/s")


def judged_score(objectives: Sequence[str], metrics: Mapping[str, Q]) -> Q | None:
    """Return the score to compare settings on: the first objective's, or `accuracy`."""
    names = (
        name
        for name in [*objectives, *sorted(metrics, key="accuracy".__ne__)]
        if not name.startswith("pass@")
    )
    return next((metrics[name] for name in names if metrics[name].is_score), None)


COMPARISONS = {
    quantity.name: quantity
    for quantity in (
        Quantity("speedup", "Speed-up"),
        Quantity("accuracy_difference", "\u0394 accuracy", scale=100, pattern="{:+.1f}"),
    )
}
"""The columns that compare a setting with the first baseline."""


def data_name(path: str) -> str:
    """Return a data set's name: its file's or folder's, or that of the folder above a test.csv."""
    file = PurePath(path)
    name = re.sub(r"(?i)(\.(jsonl?|[ct]sv|txt|parquet|gz))+$", "", file.name)
    return file.parent.name or name if name.lower() == "test" else name or file.name
