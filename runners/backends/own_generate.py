"""Runs a user's own `generate()` as a sampler: text in, text out, on measured time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any, ClassVar, TypeVar

import torch

from runners.backends.base import BACKENDS
from runners.backends.external import External, ExternalWorker, up_to_stop
from runners.backends.failures import guarded
from runners.backends.messages import Chunk, Outcome, Setup
from runners.backends.repeatability import RepeatCheck
from runners.common.errors import InputError, RunError
from runners.common.records import Generation
from runners.common.registry import normalise
from runners.decoding.global_random import seeded_globally
from runners.decoding.stopwatch import BatchClock
from runners.models.checkpoint import commits_in
from runners.samplers.base import SAMPLERS, Sampler, Settings
from runners.tasks.prompts import Problem

Kind = TypeVar("Kind", bound=type)


@dataclass(frozen=True)
class Reply:
    """What a user's `generate` returns. A count that is left out is empty in the results."""

    text: str
    """The answer alone, without the prompt."""
    tokens: int | None = None
    """The number of tokens in the answer."""
    passes: int | None = None
    """The number of forward passes that it took."""


def backend(name: str, settings: type[Settings]) -> Callable[[Kind], Kind]:
    """Register a class with `__init__(path, device)` and `generate(prompt, settings)`.

    `name` is then a sampler, whose parameters are the fields of `settings`.
    """
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise InputError(
            f"The settings of '{name}' must be a subclass of runners.samplers.Settings."
        )

    def register(kind: Kind) -> Kind:
        if not callable(getattr(kind, "generate", None)):
            raise InputError(f"Backend '{name}' needs a method generate(prompt, settings).")
        own = normalise(name)
        SAMPLERS.add(own, Sampler(own, settings, kind, 1, backend=own), kind.__module__)
        worker = type("OwnWorker", (_OwnWorker,), {"kind": kind})
        BACKENDS.add(own, type("Own", (_Own,), {"name": own, "worker": worker}), kind.__module__)
        return kind

    return register


class _OwnWorker(ExternalWorker):
    kind: ClassVar[Any]

    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self._setup, self._device = setup, setup.chosen_device()
        self._instance = self.kind(setup.source, str(self._device))
        self._repeats, self._is_warm = RepeatCheck(), False

    def decode(self, chunk: Chunk) -> Outcome:
        return guarded(partial(self._decode_checked, chunk), self._device)

    def _decode_checked(self, chunk: Chunk) -> list[Generation]:
        settings = SAMPLERS[chunk.sampler].settings.combine(chunk.settings)

        def decode(count: int) -> list[Generation]:
            rows = zip(chunk.prompts[:count], chunk.seeds, strict=False)
            stops = self._setup.stops_for(chunk)
            return [
                timed_reply(self._instance, self._device, *row, settings, stops) for row in rows
            ]

        if not self._is_warm:
            decode(1)
            self._is_warm = True
        whole, start = partial(decode, len(chunk.prompts)), partial(decode, 1)
        return self._repeats.checked(chunk.sampler, [self._instance], whole, start)


def timed_reply(
    instance: Any,
    device: torch.device,
    prompt: str,
    seed: int,
    settings: Settings,
    stops: Sequence[str],
) -> Generation:
    """Call the `generate` of a user's backend, and check what it returns."""
    with seeded_globally([seed], device) as has_drawn:
        clock = BatchClock(device, 1)
        reply = instance.generate(prompt, settings)
        seconds, _ = clock.read()
        used_seed = has_drawn() or settings.temperature > 0
    if not (isinstance(reply, Reply) and isinstance(reply.text, str)):
        raise RunError(f"generate() must return runners.Reply(text), not {reply!r:.80}.")
    counts = {"tokens": reply.tokens, "forward_passes": reply.passes}
    return Generation(
        [],
        up_to_stop(reply.text, stops),
        _count("tokens", reply.tokens),
        [],
        seconds,
        used_seed=used_seed,
        unlogged_passes=_count("passes", reply.passes),
        missing_counts=_Own.missing_counts | {n for n in counts if counts[n] is None},
    )


def _count(name: str, value: Any) -> int:
    if value is None:
        return 0
    is_number = isinstance(value, Number) or getattr(value, "ndim", None) == 0
    if not is_number or isinstance(value, bool) or not (value >= 0 and value % 1 == 0):
        raise RunError(f"A reply's {name} must be a count or None, not {value!r:.80}.")
    return int(value)


class _Own(External):
    def prompt(self, problem: Problem) -> str:
        if problem.example.messages:
            raise InputError(
                f"Example {problem.example.name} is a chat of several turns, but '{self.name}' "
                "takes one text."
            )
        return problem.example.prompt

    def fetch(self) -> None:
        """Refuse a model that has moved on the hub, since only other backends can keep a commit."""
        kept = commits_in(self._earlier).get(self.source)
        if kept and commits_in(self.identity()).get(self.source, kept) != kept:
            raise InputError(
                f"'{self.source}' has changed on the hub since this run's results, which are of "
                f"commit {kept}, and '{self.name}' loads it by name. Use a new --out."
            )

    def check_settings(self, settings: Settings, batch_size: int) -> None:
        if batch_size > 1:
            raise InputError(
                f"'{self.name}' decodes one prompt at a time, so workers.batch_size must be 1."
            )
