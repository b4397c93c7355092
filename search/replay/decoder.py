"""Recorded decodes in the place of workers. A sweep sees only the rows that it pays for."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from search.replay.table import DecodeTable, has_row
from search.selection.proof import ProofPlan
from search.space.domain import Point
from search.stats.metrics import Records
from search.strategies.restarts import Restarts
from search.strategies.trial import Trial
from search.sweep.spec import Account, Requester
from search.terms import Phase, State


class RecordedDecoder:
    """A sweep's `Decoder`. With several `workers`, so many orders may be out at once."""

    is_modelled, search_batch, calibration_seconds = False, 1, 0.0

    def __init__(self, table: DecodeTable, seed: int, workers: int = 1, restart: float = 0) -> None:
        """Serve a table's rows, in an order that `seed` shuffles.

        A change of server takes as long as `restart` of the table's decodes do on average.
        """
        self.restarts = Restarts(_server_of, workers) if restart else Restarts()
        mean = np.nanmean([own["seconds"] for own in table.records.values()]) if restart else 0
        self._restart_seconds = restart * float(mean)
        self._running: deque[str] = deque(maxlen=workers)
        self._tables, self._workers = {"search": table.records, "confirm": table.confirm}, workers
        self._places = {split: _shuffled(own, seed) for split, own in self._tables.items()}
        self._paid_for: dict[tuple[str, str], Records] = {}
        self._empty = np.empty((0, 1), next(iter(table.records.values())).dtype)
        self._waiting: deque[tuple[Requester, Records]] = deque()
        self.accounts: dict[str, Account] = defaultdict(Account)
        self.decodes, self.seconds, self.passes = 0, 0.0, 0.0
        self.search_seconds = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def wants_work(self) -> bool:
        return len(self._waiting) < self._workers

    def rows_available(self, point: Point, split: str) -> int:
        return len(self._places[split].get(point.config, ()))

    def records(self, point: Point, split: str) -> Records:
        return self._paid_for.get((point.config, split), self._empty)

    def order(
        self,
        requester: Requester,
        point: Point,
        split: str,
        examples: int,
        account: str = "",
        timed: Collection[int] = (),
    ) -> None:
        before = len(self.records(point, split))
        if min(examples, self.rows_available(point, split)) > before:
            places = self._places[split][point.config][:examples]
            records = self._paid_for[point.config, split] = self._tables[split][point.config][
                places
            ]
            self._pay_for(point, records[before:], self.accounts[account])
        self._waiting.append((requester, self.records(point, split)[:examples]))

    def step(self) -> Iterator[tuple[Requester, Records]]:
        if self._waiting:
            yield self._waiting.popleft()

    def timed_together(self, points: Sequence[Point], split: str) -> set[int]:
        """Count every row that was read as timed together, since a table has no other timings."""
        return set(range(min((len(self.records(point, split)) for point in points), default=0)))

    def outstanding(self) -> tuple[int, float]:
        return 0, 0.0

    def spent_before(self, configs: Collection[str]) -> dict[str, tuple[int, float]]:
        return {}

    def withdraw(self, is_meant: Callable[[Requester], bool]) -> None:
        """Do nothing, since an order is filled at once."""

    def begin_confirmation(self) -> None:
        self.search_seconds = self.seconds

    def use_timings_of(self, points: Sequence[Point], split: str) -> None:
        """Do nothing, since each row has only one timing."""

    def _pay_for(self, point: Point, rows: Records, account: Account) -> None:
        # A row that was decoded untimed is taken to cost what the setting's search rows did.
        usual = self.records(point, "search")["seconds"].mean() if rows.size else 0.0
        seconds = float(np.nan_to_num(rows["seconds"], nan=usual).sum())
        is_running = (server := self.restarts.key(point)) in self._running
        restart_seconds = 0.0 if is_running else self._restart_seconds
        self._running += [] if is_running else [server]
        self.restarts.note(len(rows), seconds, restart_seconds)
        seconds += restart_seconds
        account.ordered, account.decoded = account.ordered + len(rows), account.decoded + len(rows)
        account.seconds += seconds
        self.decodes, self.seconds = self.decodes + len(rows), self.seconds + seconds
        if "forward_passes" in (rows.dtype.names or ()):
            self.passes += float(rows["forward_passes"].sum())


def _server_of(point: Point) -> str:
    """Name a setting's server by its flags. Without any, every setting has one of its own."""
    flags = point.among(name for name in point.parameters if name.startswith("--"))
    return repr([point.sampler, flags or point.parameters])


def _shuffled(records: Mapping[str, Records], seed: int) -> dict[str, np.ndarray]:
    """Order each setting's rows alike. Examples that most settings have come first."""
    if not records:
        return {}
    present = {config: has_row(rows) for config, rows in records.items()}
    popularity = np.sum(list(present.values()), 0)
    shuffled = np.random.default_rng(seed).permutation(len(popularity))
    order = shuffled[np.argsort(-popularity[shuffled], kind="stable")]
    return {config: order[own[order]] for config, own in present.items()}


class Decisions:
    """A sweep's `Journal` with no earlier launches. It keeps only what a replay reports."""

    earlier = None

    def __init__(self) -> None:
        self.finalists: Sequence[int] = ()
        self.proof: ProofPlan | None = None

    def freeze_finalists(self, numbers: Sequence[int]) -> None:
        self.finalists = numbers

    def save_proof(self, plan: ProofPlan) -> None:
        self.proof = plan

    def earlier_proof(self, question: str) -> None: ...

    def save_trials(self, trials: Sequence[tuple[Trial, State]]) -> None: ...

    def note_confirmed(self, counts: Mapping[str, int]) -> None: ...

    def note_chosen(self, numbers: Mapping[str, int]) -> None: ...

    def set_phase(self, phase: Phase) -> None: ...

    def add_error(self, subject: str, reason: str) -> None: ...

    def withdraw(self) -> None: ...
