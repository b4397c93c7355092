"""What a sweep is given, and what it works with. A launch and a replay supply the same parts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from runners.common.errors import RunError
from search.selection.proof import ProofPlan
from search.space.confirmation import ConfirmationSize
from search.space.domain import ORACLE, Domain, Point
from search.space.record import SpaceRecord
from search.space.sections import SearchSection
from search.space.selection import SelectRule
from search.stats.constraints import Constraint
from search.stats.metrics import Metric, Records
from search.store.choices import EarlierChoice
from search.strategies.restarts import Restarts
from search.strategies.trial import Goal, Trial
from search.terms import Phase, State


@dataclass(frozen=True)
class Allocation:
    """Bounds on a run's work, in examples. Each example costs `samples` decodes."""

    samples: int
    trials: int
    search: int
    baselines: int = 0
    finalists: int = 0
    """The most for each frontier."""
    confirmation: int = 0
    """For the examples that all finalists get."""
    proof: int = 0
    """Kept back from the search, for testing the rule on further examples."""
    frontiers: int = 1
    """Each has an equal part of `search`."""


@dataclass(frozen=True)
class SweepSpec:
    options: SearchSection
    domain: Domain
    baselines: Sequence[Point]
    """The oracles come last."""
    goal: Goal
    """What the search is after."""
    constraints: Sequence[Constraint]
    rule: SelectRule
    speed: Metric
    allocation: Allocation
    size: ConfirmationSize
    batch_size: int = 1
    times_all_common: bool = False
    """Whether every common example is timed, even after the speeds are known."""
    limits_search_alone: bool = False
    """Whether confirmation comes on top of `search.max_decodes`, and not out of it."""
    examples_key: str = ""
    """Identifies the unseen examples, and how they are scored."""
    space: SpaceRecord | None = None
    """None in a replay, which has no space file."""

    @property
    def reference(self) -> Point | None:
        """The first baseline. An oracle is only a bound."""
        return next((point for point in self.baselines if point.sampler != ORACLE), None)


class Fixed(NamedTuple):
    """A setting that is measured whatever the strategy thinks: a baseline, or a finalist."""

    name: str
    point: Point

    @classmethod
    def baselines_of(cls, spec: SweepSpec) -> list["Fixed"]:
        return [cls(f"baseline {point.label}", point) for point in spec.baselines]


@dataclass
class Account:
    """What this launch has ordered and spent under one name."""

    ordered: int = 0
    """Decodes, but for those that failed or were withdrawn."""
    decoded: int = 0
    seconds: float = 0.0


Requester = Trial | Fixed | None
"""Whom an order's outcome is for."""


class Decoder(Protocol):
    """Gets a setting's records on the first so many examples of a split."""

    accounts: dict[str, Account]
    decodes: int
    seconds: float
    """The decodes that this launch has made, and the worker time that they took."""
    restarts: Restarts

    @property
    def is_modelled(self) -> bool:
        """Whether the search's seconds are modelled."""

    @property
    def search_batch(self) -> int:
        """The rows that the search decodes together."""

    @property
    def busy(self) -> bool: ...

    def wants_work(self) -> bool:
        """Send the workers what is ordered, and say whether one would still run dry."""

    def outstanding(self) -> tuple[int, float]:
        """Count the decodes that are ordered but not back, and the seconds they should take."""

    def spent_before(self, configs: Collection[str]) -> Mapping[str, tuple[int, float]]:
        """Return the decodes and worker time that earlier launches spent on each of these."""

    @property
    def calibration_seconds(self) -> float: ...

    def records(self, point: Point, split: str) -> Records:
        """Return all that a setting has on a split, up to its first missing example."""

    def order(
        self,
        requester: Requester,
        point: Point,
        split: str,
        examples: int,
        account: str = "",
        timed: Collection[int] = (),
    ) -> None:
        """Ask for records. A later `step` yields them all, or the failure, with `requester`.

        The examples at the places in `timed` are timed by this launch, even if they are stored.
        Outside the search, no others are timed.
        """

    def step(self) -> Iterator[tuple[Requester, Records | RunError]]:
        """Work for a moment, then yield the orders that are now complete."""

    def withdraw(self, is_meant: Callable[[Requester], bool]) -> None:
        """Send no more of some requesters' decodes. Their orders end with the records there are."""

    def begin_confirmation(self) -> None:
        """Interleave timed work batch by batch from now on, since its speeds will be reported."""

    def timed_together(self, points: Sequence[Point], split: str) -> set[int]:
        """Find the places of the examples on which one launch has timed all of these settings."""

    def use_timings_of(self, points: Sequence[Point], split: str) -> None:
        """Make the timings that these settings got together the ones that their records show."""


class Journal(Protocol):
    """Records a launch's decisions, and knows those of the launches before it."""

    @property
    def earlier(self) -> EarlierChoice | None: ...

    def earlier_proof(self, question: str) -> ProofPlan | None: ...

    def save_trials(self, trials: Sequence[tuple[Trial, State]]) -> None: ...

    def freeze_finalists(self, numbers: Sequence[int]) -> None: ...

    def save_proof(self, plan: ProofPlan) -> None: ...

    def note_confirmed(self, counts: Mapping[str, int]) -> None: ...

    def note_chosen(self, numbers: Mapping[str, int]) -> None: ...

    def set_phase(self, phase: Phase) -> None: ...

    def add_error(self, subject: str, reason: str) -> None: ...

    def withdraw(self) -> None:
        """Forget this launch, which has saved no trial, so that the one before it is shown."""


@dataclass(frozen=True)
class Status:
    """How far a sweep has come."""

    phase: Phase
    decodes_done: int
    decodes_left: int
    worker_seconds_left: float
    trials: Sequence[Trial] = ()
    planned_trials: int | None = None
    """How many trials the search will have, if that is known."""
    goal: Goal | None = None
