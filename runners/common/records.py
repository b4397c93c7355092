"""The record of one decode, which goes unchanged from the worker to the store."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from runners.common.aggregation import Aggregation
from runners.common.errors import InputError, RunError


class PassKind(StrEnum):
    FULL = "full"
    """The model is fed the whole sequence."""
    CACHED = "cached"
    """The model is fed part of it, over a key/value cache."""
    DRAFT = "draft"
    """A drafter runs. It does not count as a pass of the model."""


class Pass(NamedTuple):
    """The shape of one network call, in tokens of one row. Padding is not counted."""

    kind: PassKind
    fed: int
    attended: int
    """The keys that each token fed may look at, before any mask."""
    read: int
    """The positions whose outputs are taken."""
    writes_cache: bool


@dataclass(frozen=True)
class Extra:
    """A number that a sampler or task reports for each decode. Its mean is a metric."""

    name: str
    label: str
    unit: str = ""
    better: Literal["higher", "lower"] = "higher"
    timed: bool = False
    """Whether it depends on the hardware, and so is stored with the timing."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or self.name.endswith(("_low", "_high")):
            raise InputError(
                f"{self.name!r}: An extra's name has a-z, 0-9 and _, and no final _low or _high."
            )
        if self.better not in ("higher", "lower"):
            raise InputError(f"better must be 'higher' or 'lower', not {self.better!r}.")

    @property
    def column(self) -> str:
        """Its name in spaces and exports."""
        return f"extra.{self.name}"


@dataclass(frozen=True)
class NamedScore(Extra):
    """One of a task's several scores. It is stored as an extra is, but may be any number."""

    aggregation: Aggregation = field(default_factory=Aggregation)

    @property
    def column(self) -> str:
        return f"score.{self.name}"

    @property
    def item_column(self) -> str:
        """The stored field with what a row contributes to a corpus metric."""
        return f"item.{self.name}"


class _Unprefixed(Extra):
    """A built-in extra, whose column has no `extra.` before its name."""

    @property
    def column(self) -> str:
        return self.name


ACCEPTANCE = _Unprefixed("acceptance_length", "Acceptance length")
FIRST_TOKEN = _Unprefixed("first_token", "Time to first token", "s", better="lower", timed=True)
SPECULATIVE_EXTRAS: tuple[Extra, ...] = (
    ACCEPTANCE,
    _Unprefixed("draft_seconds", "Draft seconds", better="lower", timed=True),
    _Unprefixed("verify_seconds", "Verify seconds", better="lower", timed=True),
)
UNKNOWN_DTYPE = "its own dtype"
"""Is stored as the dtype where a server or a user's code loads the model."""
SERVER_EXTRAS = (FIRST_TOKEN, ACCEPTANCE)
SERVER_SAMPLERS = ("llama_cpp", "vllm", "sglang", "endpoint")
"""The samplers that report `SERVER_EXTRAS`."""


def by_column(declared: Sequence[Extra], reported: Mapping[str, float]) -> dict[str, float]:
    """Check the values reported for one decode against the extras that were declared."""
    names = [extra.name for extra in declared]
    if odd := sorted(reported.keys() ^ set(names)):
        state = "declared but not reported" if odd[0] in names else "reported but not declared"
        raise RunError(f"The extra '{odd[0]}' is {state}.")
    for name, value in reported.items():
        if not 0 <= value < math.inf:  # hypervolume is taken from 0, and intervals on a log scale
            raise RunError(f"The extra '{name}' must be finite and at least 0, not {value}.")
    return {extra.column: float(reported[extra.name]) for extra in declared}


PASS_COUNTS = frozenset({"forward_passes", "global_passes", "tokens_fed", "passes_run"})
COUNTS = PASS_COUNTS | {"tokens", "peak_memory"}
"""The attributes of a `Generation` that a backend may be unable to report."""


@dataclass(frozen=True)
class Generation:
    """One decode: what it wrote, the passes that it made, and what it cost."""

    token_ids: list[int]
    """Every new position, uncut."""
    text: str | None
    """The answer, up to its end; None if the model has no tokenizer."""
    tokens: int
    """The length of the answer, up to its end."""
    passes: list[Pass]
    seconds: float
    """The sampler's wall time. Rows of a batch share it equally."""
    extras: dict[str, float] = field(default_factory=dict)
    """By `Extra.column`."""
    acceptance_lengths: list[int] | None = None
    """On a causal model, the tokens that each pass after the prompt's yielded."""
    peak_memory: int = 0
    """On a worker, in bytes: allocated on a GPU, or resident on a CPU. Weights are included."""
    order: list[int] | None = None
    """The step that committed each position, if a chunk asked for it."""
    used_seed: bool = True
    """False if it drew no random number, so that every seed gives the same output."""
    passes_shared: int = 0
    """The passes that were taken from other decodes, and not computed."""
    filler_seconds: float = 0.0
    """Its part of the time of the repeats that filled a short batch."""
    preempted_seconds: float = 0.0
    """The part of `seconds` in which its worker waited for a processor."""
    unlogged_passes: int = 0
    """The forward passes of a backend that counts them, but keeps no log of them."""
    missing_counts: frozenset[str] = frozenset()
    """Those of `COUNTS` that were not reported. They are stored as empty."""
    repeats: bool = True
    """False if its sampler was seen to depend on the decodes before it."""
    restart_seconds: float = 0.0
    """The time of the restart that came just before it."""
    latency: float | None = None
    """The seconds that its request waited, if that is not the time of its whole batch."""
    plugin_seconds: float | None = None
    """For a plugin, the part of `seconds` that it spent outside the model's passes."""

    @property
    def forward_passes(self) -> int:
        return self.unlogged_passes + sum(shape.kind is not PassKind.DRAFT for shape in self.passes)

    @property
    def passes_run(self) -> int:
        return self.forward_passes - self.passes_shared

    @property
    def seconds_spent(self) -> float:
        """The worker time that it took."""
        return self.seconds + self.filler_seconds + self.restart_seconds

    @property
    def global_passes(self) -> int:
        """The passes that fed the whole sequence."""
        return sum(shape.kind is PassKind.FULL for shape in self.passes)

    @property
    def tokens_fed(self) -> int:
        """The tokens that the model was fed, over all its passes. A drafter's do not count."""
        return sum(shape.fed for shape in self.passes if shape.kind is not PassKind.DRAFT)

    @property
    def draft_seconds(self) -> float | None:
        return self.extras.get("draft_seconds")

    @property
    def verify_seconds(self) -> float | None:
        return self.extras.get("verify_seconds")


@dataclass(frozen=True)
class Score:
    """What a task makes of one output."""

    value: float
    """1 or 0 for right or wrong; of several scores, the first. NaN if the row is skipped."""
    extras: Mapping[str, float | str]
    """By `Extra.column`, named scores included, and then what their aggregations need."""


@dataclass(frozen=True)
class Conditions:
    """What a timing depends on. Decodes under different conditions are never pooled."""

    device: str
    dtype: str
    threads: int
    batch_size: int
    compiled: bool = False
