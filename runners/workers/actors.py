"""Keeps a run's Ray actors: starts them as resources come free, all on one kind of device."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from runners.backends.messages import WITH_GRAPHS, GraphUse, Host, Setup
from runners.common.errors import InputError, RunError
from runners.common.records import Conditions
from runners.models.hub import hub_settings
from runners.workers.capacity import Demand, Nodes, Resources, describe_nodes

log = logging.getLogger(__name__)
_STARTS = 3
_NODE_CHECK_SECONDS = 3
_DEVICE_CHOICE_SECONDS = 20  # for the other workers to name their devices, once one has
_REMINDER_SECONDS = 60


class Stage(Enum):
    """How far a worker has come in starting."""

    INSPECTING = auto()
    INSPECTED = auto()
    LOADING = auto()
    READY = auto()


@dataclass(eq=False)
class Slot:
    """One worker's place. It outlives its actor, which is replaced when it dies."""

    actor: Any
    awaited: Any
    """The pending result of its stage, while it starts."""
    stage: Stage = Stage.INSPECTING
    failed_starts: int = 0
    node: str | None = None
    conditions: Conditions | None = None


class Actors:
    def __init__(self, setup: Setup, demand: Demand, device: str | None) -> None:
        """Start the workers. `device` is the one that the run's earlier results were timed on."""
        import ray

        self._ray, self._demand, self._wanted = (
            ray,
            demand,
            device and device.removesuffix(WITH_GRAPHS),
        )
        self._nodes = self._live_nodes()
        self._resources = Resources.plan(setup, demand, self._nodes)
        if setup.device == "auto" and not self._resources.gpus:
            setup = replace(setup, device="cpu")
        self._setup = ray.put(setup)  # it may hold a whole small model
        self._hub_settings = hub_settings()
        self.slots: list[Slot] = []
        self.conditions: Conditions | None = None
        self.graph_use: GraphUse | None = None
        """That of the first worker to be ready, which all others must share."""
        self.host_cpus: set[str] = set()
        self._retired: list[Slot] = []
        """Their actors stay, idle, so that no replacement is put on the same device."""
        self._warned: set[str] = set()
        self._nodes_checked = self._last_alive = self._reminded = time.monotonic()
        self._first_inspection: float | None = None
        self._fill_capacity()

    @property
    def ready(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.stage is Stage.READY]

    def poll(self) -> None:
        """Move starting workers on, take up new nodes, and end a wait that leads nowhere."""
        if starting := {slot.awaited: slot for slot in self.slots if slot.awaited}:
            for result in self._ray.wait(list(starting), num_returns=len(starting), timeout=0)[0]:
                self._advance(starting[result])
        now = time.monotonic()
        if now - self._nodes_checked > _NODE_CHECK_SECONDS:
            self._nodes, self._nodes_checked = self._live_nodes(), now
            self._retired = [s for s in self._retired if s.node is None or s.node in self._nodes]
            self._fill_capacity()
        if self.conditions is None:
            self._choose_device(now)
        for slot in [s for s in self.slots if s.stage is Stage.INSPECTED and self.conditions]:
            self._load_or_retire(slot)
        self._check_wait(now)

    def restart(self, slot: Slot) -> None:
        self._ray.kill(slot.actor)
        fresh = self._start()
        slot.actor, slot.awaited, slot.stage = fresh.actor, fresh.awaited, fresh.stage
        slot.node = slot.conditions = None

    def ping(self, slot: Slot) -> None:
        """Give the worker no work until it shows that it is alive."""
        slot.stage, slot.awaited = Stage.LOADING, slot.actor.__ray_ready__.remote()

    def retire(self, slot: Slot) -> None:
        self.slots.remove(slot)
        self._retired.append(slot)

    def kill_all(self) -> None:
        for slot in self.slots + self._retired:
            self._ray.kill(slot.actor)

    def _advance(self, slot: Slot) -> None:
        errors = self._ray.exceptions
        try:
            result = self._ray.get(slot.awaited)
        except errors.RayTaskError as error:
            kind = InputError if isinstance(error.cause, InputError) else RunError
            what = "load the model" if slot.stage is Stage.LOADING else "start"
            self._give_up(slot, kind(f"A worker could not {what}: {error.cause}"))
            return
        except errors.RayError as error:
            slot.failed_starts += 1
            if slot.failed_starts < _STARTS:
                self.restart(slot)
            else:
                self._give_up(slot, RunError(f"Workers keep dying as they start: {error}"))
            return
        slot.awaited = None
        if slot.stage is Stage.INSPECTING:
            self._note_host(slot, *result)
        else:
            slot.stage, slot.failed_starts = Stage.READY, 0
            if isinstance(result, GraphUse):  # A ping's is not.
                self._note_graph_use(slot, result)

    def _note_graph_use(self, slot: Slot, use: GraphUse) -> None:
        if use.notice and use.notice not in self._warned:
            self._warned.add(use.notice)
            log.warning(use.notice)
        self.graph_use = self.graph_use or use
        if use.is_on != self.graph_use.is_on:
            how = "with" if self.graph_use.is_on else "without"
            self._give_up(slot, RunError(f"This run is timed {how} CUDA graphs, unlike a worker."))

    def _note_host(self, slot: Slot, node: str, host: Host) -> None:
        slot.stage, slot.node, slot.conditions = Stage.INSPECTED, node, host.conditions
        self._first_inspection = self._first_inspection or time.monotonic()
        self.host_cpus.add(host.cpu)
        if host.warning is None:
            return
        if host.warning not in self._warned:
            self._warned.add(host.warning)
            log.warning(host.warning)
        # Where PyTorch cannot use a worker's GPU, only Ray knows what kind it is.
        self._nodes = self._live_nodes()
        kinds = [r.partition("accelerator_type:")[2] for r in self._nodes.get(node, ())]
        device = f"{host.conditions.device} in place of its {next(filter(None, kinds), 'GPU')}"
        slot.conditions = replace(host.conditions, device=device)

    def _check_wait(self, now: float) -> None:
        """Warn of a long wait for workers, or end one that cannot succeed.

        Loading has no time limit, since a node may have to download the weights first.
        """
        is_loading = any(slot.stage is Stage.LOADING for slot in self.slots)
        if self.ready:
            self._last_alive = self._reminded = now
        elif is_loading:
            self._last_alive = now
        elif now - self._last_alive > self._demand.patience:
            raise RunError(
                f"No worker was ready for {self._demand.patience:g} seconds. {self._shortage()}"
            )
        if now - self._reminded > _REMINDER_SECONDS:
            self._reminded = now
            why = "The model is still loading." if is_loading else self._shortage()
            log.info("Still waiting for a worker. %s", why)

    def _live_nodes(self) -> Nodes:
        return {node["NodeID"]: node["Resources"] for node in self._ray.nodes() if node["Alive"]}

    def _new_actor(self) -> Any:
        from _dllm_search import Actor

        kind: Any = self._ray.remote(Actor)
        needs = self._resources
        actor = kind.options(num_cpus=needs.cpus, num_gpus=needs.gpus, memory=needs.memory).remote()
        actor.configure.remote(self._hub_settings)
        return actor

    def _start(self) -> Slot:
        actor = self._new_actor()
        return Slot(actor, actor.inspect.remote(self._setup))

    def _fill_capacity(self) -> None:
        """Start what workers fit. Those that await a lost node stay, for an autoscaler to see."""
        capacity = self._resources.fits(self._nodes) - len(self._retired)
        missing = min(capacity, self._demand.count or capacity) - len(self.slots)
        self.slots += [self._start() for _ in range(missing)]
        if missing > 0 and self.conditions:
            log.info("Starting %d more worker(s).", missing)

    def _choose_device(self, now: float) -> None:
        """Choose that of the earlier results if it is here, or else the commonest."""
        counts = Counter(slot.conditions for slot in self.slots if slot.conditions)
        self.conditions = next((c for c in counts if c.device == self._wanted), None)
        if self.conditions or not counts or self._first_inspection is None:
            return
        has_waited = now - self._first_inspection > _DEVICE_CHOICE_SECONDS
        if counts.total() == len(self.slots) or has_waited:
            self.conditions = min(counts, key=lambda c: (-counts[c], c.device))

    def _load_or_retire(self, slot: Slot) -> None:
        assert slot.conditions and self.conditions
        if slot.conditions == self.conditions:
            slot.stage, slot.awaited = Stage.LOADING, slot.actor.load.remote(self._setup)
            return
        theirs, ours = slot.conditions.device, self.conditions.device
        log.warning("Not using a worker on %s: this run is timed on %s.", theirs, ours)
        self.retire(slot)

    def _give_up(self, slot: Slot, error: Exception) -> None:
        """Retire a worker that cannot start, and raise if no other can carry the run."""
        self.retire(slot)
        if not self.slots or (self.conditions and not any(s.node for s in self.slots)):
            raise error from None
        log.warning("Going on with one worker fewer. %s", error)

    def _shortage(self) -> str:
        device = f" ({self.conditions.device})" if self.conditions else ""
        return (
            f"Each takes {self._resources}{device}. {describe_nodes(self._nodes)}, "
            "which other jobs may be holding."
        )
