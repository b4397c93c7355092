"""Keeps a run's Ray actors: starts them as room appears, all on one kind of device."""

import logging
import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runners.capacity import Demand, Nodes, Share, describe_nodes
from runners.errors import InputError, RunError
from runners.worker import Conditions, Setup

log = logging.getLogger(__name__)
_STARTS = 3
_CENSUS_SECONDS = 3
_VOTE_SECONDS = 20  # for the other workers to name their devices, once one has
_REMINDER_SECONDS = 60


@dataclass(eq=False)
class Member:
    actor: Any
    awaited: Any
    """The pending result of the step that it is at, while it starts."""
    failed_starts: int
    step: Literal["surveying", "surveyed", "loading", "ready"] = "surveying"
    node: str | None = None
    conditions: Conditions | None = None
    jobs: deque[Any] = field(default_factory=deque)
    busy_since: float = 0.0


class Crew:
    def __init__(self, setup: Setup, demand: Demand, device: str | None) -> None:
        """`device` is the one that the run's earlier results were timed on."""
        import ray

        self._ray, self._demand, self._wanted = ray, demand, device
        self._nodes = self._census()
        self._share = Share.plan(setup, demand, self._nodes)
        if setup.device == "auto" and not self._share.gpus:
            setup = replace(setup, device="cpu")
        self._setup = ray.put(setup)  # it may hold a whole small model
        self.members: list[Member] = []
        self.conditions: Conditions | None = None
        self._benched: list[Member] = []
        """Of no use. Their actors stay, idle, so that no replacement is put in their place."""
        self._counted = self._last_staffed = self._reminded = time.monotonic()
        self._first_survey: float | None = None
        self._recruit()

    @property
    def ready(self) -> list[Member]:
        return [member for member in self.members if member.step == "ready"]

    def tend(self) -> None:
        """Call it often. It takes up new nodes, and ends a wait that leads nowhere."""
        now = time.monotonic()
        if now - self._counted > _CENSUS_SECONDS:
            self._nodes, self._counted = self._census(), now
            self._benched = [m for m in self._benched if m.node is None or m.node in self._nodes]
            self._recruit()
        if self.conditions is None:
            self._choose_device(now)
        for member in [m for m in self.members if m.step == "surveyed" and self.conditions]:
            self._load_or_bench(member)
        if self.ready:
            self._last_staffed = self._reminded = now
        elif now - self._last_staffed > self._demand.patience:
            raise RunError(
                f"No worker was ready for {self._demand.patience:g} seconds. {self._shortage()}"
            )
        elif now - self._reminded > _REMINDER_SECONDS:
            self._reminded = now
            log.info("Still waiting for a worker. %s", self._shortage())

    def advance(self, member: Member) -> None:
        """Take a starting member to its next step, now that `awaited` is back."""
        errors = self._ray.exceptions
        try:
            result = self._ray.get(member.awaited)
        except errors.RayTaskError as error:
            kind = InputError if isinstance(error.cause, InputError) else RunError
            self._give_up(member, kind(f"A worker could not load the model: {error.cause}"))
            return
        except errors.RayError as error:
            if member.failed_starts + 1 < _STARTS:
                self.replace(member, member.failed_starts + 1)
            else:
                self._give_up(member, RunError(f"Workers keep dying as they start: {error}"))
            return
        member.awaited = None
        if member.step == "surveying":
            member.node, member.conditions = result[0], self._named(*result)
            member.step = "surveyed"
            self._first_survey = self._first_survey or time.monotonic()
        else:
            member.step = "ready"

    def replace(self, member: Member, failed_starts: int = 0) -> None:
        self._ray.kill(member.actor)
        self.members[self.members.index(member)] = self._start(failed_starts)

    def call_roll(self) -> None:
        """Idle workers may have died unseen. None gets work, and the blame, until it answers."""
        for member in self.ready:
            if not member.jobs:
                member.step, member.awaited = "loading", member.actor.__ray_ready__.remote()

    def dismiss(self) -> None:
        for member in self.members + self._benched:
            self._ray.kill(member.actor)

    def _census(self) -> Nodes:
        return {node["NodeID"]: node["Resources"] for node in self._ray.nodes() if node["Alive"]}

    def _new_actor(self) -> Any:
        from _dllm_search import Actor

        kind: Any = self._ray.remote(Actor)
        share = self._share
        return kind.options(num_cpus=share.cpus, num_gpus=share.gpus, memory=share.memory).remote()

    def _start(self, failed_starts: int = 0) -> Member:
        actor = self._new_actor()
        return Member(actor, actor.survey.remote(self._setup), failed_starts)

    def _recruit(self) -> None:
        """Those who wait for a lost node's place stay, since an autoscaler acts on them."""
        room = self._share.fits(self._nodes) - len(self._benched)
        missing = min(room, self._demand.count or room) - len(self.members)
        self.members += [self._start() for _ in range(missing)]
        if missing > 0 and self.conditions:
            log.info("Starting %d more worker(s).", missing)

    def _named(self, node: str, conditions: Conditions) -> Conditions:
        """Where PyTorch cannot see a worker's GPU, only Ray knows what kind it is."""
        if not (self._share.gpus and conditions.device.startswith("CPU")):
            return conditions
        self._nodes = self._census()
        kinds = [r.partition("accelerator_type:")[2] for r in self._nodes.get(node, ())]
        gpu = next(filter(None, kinds), "GPU")
        return replace(conditions, device=f"{conditions.device} in place of its {gpu}")

    def _choose_device(self, now: float) -> None:
        """That of the earlier results if it is here, or else the commonest."""
        votes = Counter(member.conditions for member in self.members if member.conditions)
        self.conditions = next((c for c in votes if c.device == self._wanted), None)
        if self.conditions or not votes or self._first_survey is None:
            return
        if votes.total() == len(self.members) or now - self._first_survey > _VOTE_SECONDS:
            self.conditions = min(votes, key=lambda c: (-votes[c], c.device))

    def _load_or_bench(self, member: Member) -> None:
        assert member.conditions and self.conditions
        if member.conditions == self.conditions:
            member.step, member.awaited = "loading", member.actor.load.remote(self._setup)
            return
        theirs, ours = member.conditions.device, self.conditions.device
        log.warning("Not using a worker on %s: this run is timed on %s.", theirs, ours)
        self._bench(member)

    def _give_up(self, member: Member, error: Exception) -> None:
        """One bad node must not end a run that others can carry."""
        self._bench(member)
        if not self.members or (self.conditions and not any(m.node for m in self.members)):
            raise error from None
        log.warning("Going on with one worker fewer. %s", error)

    def _bench(self, member: Member) -> None:
        self.members.remove(member)
        self._benched.append(member)

    def _shortage(self) -> str:
        if any(member.step == "loading" for member in self.members):
            return "The model is still loading."
        device = f" ({self.conditions.device})" if self.conditions else ""
        return (
            f"Each takes {self._share}{device}. {describe_nodes(self._nodes)}, "
            "which other jobs may be holding."
        )
