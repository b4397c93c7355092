"""Our own backend: it loads a checkpoint once, and runs the registered samplers on it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from runners.backends.base import Backend, BackendWorker
from runners.backends.failures import guarded, is_device_error
from runners.backends.messages import Chunk, Failure, GraphUse, Host, Outcome, Setup
from runners.backends.repeatability import RepeatCheck
from runners.backends.rollouts import RolloutChunk, roll_out
from runners.common.model_options import NO_OPTIONS, ModelOptions
from runners.common.records import Conditions, Generation
from runners.decoding.sharing import SharedPasses
from runners.decoding.trajectory import OrderRecorder
from runners.generation import decode_batch
from runners.models.artifacts import Artifact, pack_model, unpack_model
from runners.models.checkpoint import BUILTIN, Checkpoint
from runners.models.device import (
    choose_dtype,
    compiled_graphs,
    cuda_problem,
    device_name,
    free_memory,
    host_cpu,
    peak_memory,
    release_memory,
    reset_peak_memory,
)
from runners.models.graph_check import with_checked_graphs
from runners.models.loading import estimate_memory, inspect_model, load_weights
from runners.models.model import ModelInfo, ModelKind
from runners.models.resident import DRAFTERS
from runners.models.trained import trained_parameters, unpack_trained
from runners.samplers import SAMPLERS, Canvas
from runners.samplers.base import Sampler, Settings, check_can_run, check_takes_batches
from runners.tasks.prompts import Problem

log = logging.getLogger(__name__)
_MOST_SHARED_ON_A_CPU = 2**30  # bytes; a container may have far less memory than its host shows
_USABLE_MEMORY = 0.8  # of what is free, for untimed batches and shared passes


class EngineWorker(BackendWorker):
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self._setup, device = setup, setup.chosen_device()
        with ExitStack() as while_loading:
            info = inspect_model(unpack_model(setup.model, while_loading))
            self._model = load_weights(info, device, choose_dtype(setup.dtype, device))
        if setup.batch_size > 1:
            check_takes_batches(self._model.info, "workers.batch_size")
        if setup.compile:
            self._model.network.compile_layers()
        self._timed_model = self._model
        """Untimed batches are large or shared, so only timed ones run on graphs."""
        if setup.cuda_graphs:
            self._timed_model, reason = with_checked_graphs(self._model)
            self.graph_use = GraphUse(reason is None, reason)
        self._scratch = ExitStack()
        self._trained = {a.source: unpack_trained(a, self._scratch) for a in setup.trained}
        self._warm_methods: set[tuple[object, ...]] = set()
        self._repeats = RepeatCheck()
        self._shared: SharedPasses | None = None
        self._memory, self._usable_share = 0, _USABLE_MEMORY
        self._unload_drafters()
        self._warm_up_passes()

    @staticmethod
    def inspect_host(setup: Setup) -> Host:
        """Describe the device. A GPU that PyTorch cannot use is refused."""
        device, warning = setup.chosen_device(), None
        dtype = str(choose_dtype(setup.dtype, device)).removeprefix("torch.")
        conditions = Conditions(
            device_name(device), dtype, setup.threads, setup.batch_size, setup.compile
        )
        if setup.device == "auto" and device.type == "cpu":
            warning = f"The built-in model runs on the CPU. {cuda_problem()}"
        return Host(conditions, host_cpu(), warning)

    def close(self) -> None:
        self._scratch.close()
        self._unload_drafters()

    def _unload_drafters(self) -> None:
        DRAFTERS.use_none()
        DRAFTERS.unload_idle(self._model.device)

    def decode(self, chunk: Chunk) -> Outcome:
        if isinstance(chunk, RolloutChunk):
            decode = partial(roll_out, self._model, chunk, self._setup, self._trained)
            return guarded(decode, self._model.device)
        device, held_before = self._model.device, self._idle_bytes()
        outcome = guarded(partial(self._decode_checked, chunk), device)
        may_fit = isinstance(outcome, Failure) and outcome.of_the_device
        if may_fit and (held_before or DRAFTERS.idle_bytes(device)):
            DRAFTERS.unload_idle(device)
            if graphs := self._timed_model.graphs:
                graphs.clear()
            return guarded(partial(self._decode_checked, chunk), device)
        return outcome

    def _decode_checked(self, chunk: Chunk) -> list[Generation]:
        sampler, size = SAMPLERS.find(chunk.sampler), self._setup.batch_size
        method = _method(sampler, chunk)

        def decode() -> list[Generation]:
            is_unshared = method in self._repeats.unrepeatable
            if not (chunk.is_timed or is_unshared) and (decoded := self._shared_if_it_fits(chunk)):
                return decoded
            if self._shared:
                self._shared = None
                release_memory(self._model.device)
            return self._decode_timed(chunk)

        def repeat_start() -> list[Generation]:
            (prompts, seeds), settings = _batch(chunk, 0, size), self._settings(sampler, chunk)
            return decode_batch(
                self._timed_model, prompts, sampler, settings, seeds, self._setup.stops_for(chunk)
            )

        code = sampler.plugin_code(chunk.settings)
        return self._repeats.checked(method, code, decode, repeat_start)

    def _shared_if_it_fits(self, chunk: Chunk) -> list[Generation]:
        """Decode with shared passes. If those or the larger batch fill the device, return none."""
        try:
            return self._decode_shared(chunk)
        except Exception as error:
            if not is_device_error(error):
                raise
        self._usable_share /= 2
        log.warning("A large batch did not fit the device. Later ones get half the memory.")
        return []

    def _settings(self, sampler: Sampler, chunk: Chunk) -> Settings:
        trained = trained_parameters(sampler.settings)
        sources = {name: value for name, value in chunk.settings.items() if name in trained}
        local = {name: self._trained.get(source, source) for name, source in sources.items()}
        return sampler.settings.combine(chunk.settings | local)

    def _decode_shared(self, chunk: Chunk) -> list[Generation]:
        model, sampler = self._model, SAMPLERS.find(chunk.sampler)
        settings, size = self._settings(sampler, chunk), self._setup.batch_size
        if self._shared is None:
            self._memory = int(free_memory(model.device) * self._usable_share)
        lengths = max(map(len, chunk.prompts)), settings.gen_length
        for_a_row = 2 * estimate_memory(model.info, model.dtype, 1, *lengths).working  # and a copy
        if takes_any := model.info.takes_batches and sampler.is_known_to_batch(chunk.settings):
            size = max(size, min(len(chunk.prompts), self._memory // 2 // for_a_row))
        capacity = max(self._memory - size * for_a_row, 0)
        if model.device.type == "cpu":
            capacity = min(capacity, _MOST_SHARED_ON_A_CPU)
        self._shared = self._shared or SharedPasses(capacity, model.info.has_cache)
        self._shared.shrink_to(capacity)
        decoded, count = [], len(chunk.prompts)
        for start in range(0, count, size):
            prompts, seeds = _batch(chunk, start, min(size, count - start) if takes_any else size)
            done = decode_batch(
                model,
                prompts,
                sampler,
                settings,
                seeds,
                self._setup.stops_for(chunk),
                shared=self._shared,
            )
            decoded += _without_filler(done, count - start)
        return decoded

    def _decode_timed(self, chunk: Chunk) -> list[Generation]:
        sampler = SAMPLERS.find(chunk.sampler)
        settings = self._settings(sampler, chunk)
        model, size, count = self._timed_model, self._setup.batch_size, len(chunk.prompts)
        stops, recorder = (
            self._setup.stops_for(chunk),
            OrderRecorder() if chunk.records_order else None,
        )

        def run(start: int) -> list[Generation]:
            prompts, seeds = _batch(chunk, start, size)
            graphs = self._graphs_made()
            reset_peak_memory(model.device)
            done = decode_batch(model, prompts, sampler, settings, seeds, stops, recorder)
            # A new shape was compiled or captured while the clock ran, so that timing is void.
            return done if self._graphs_made() == graphs else run(start)

        if (method := _method(sampler, chunk)) not in self._warm_methods:
            run(0)
            self._warm_methods.add(method)
        with torch.inference_mode():
            settings.prepare(model)  # it may free what the last chunk loaded, before peaks are read
        decoded = []
        for start in range(0, count, size):
            generations = run(start)
            peak = peak_memory(model.device) - self._idle_bytes()
            orders = recorder.order.tolist() if recorder else [None] * size
            done = [
                replace(g, peak_memory=peak, order=o)
                for g, o in zip(generations, orders, strict=True)
            ]
            decoded += _without_filler(done, count - start)
        return decoded

    def _graphs_made(self) -> int:
        graphs = self._timed_model.graphs
        return compiled_graphs() + (graphs.captured if graphs else 0)

    def _idle_bytes(self) -> int:
        """Return the memory that is held for other settings, and is no part of this one's peak."""
        graphs = self._timed_model.graphs
        return DRAFTERS.idle_bytes(self._model.device) + (graphs.idle_bytes if graphs else 0)

    @torch.inference_mode()
    def _warm_up_passes(self) -> None:
        """Make each kind of pass once, since a sampler's own warm-up decode may not."""
        info, block = self._model.info, slice(0, 8)
        if info.kind is not ModelKind.BIDIRECTIONAL:
            return
        canvas = Canvas(self._model, [[info.eos_id] * 8], gen_length=8, seeds=[0])
        canvas.full_pass(block, store=info.has_cache)
        if info.has_cache:
            everything = torch.ones(8, 8, dtype=torch.bool, device=canvas.device)
            canvas.partial_pass(block, exact=True, mask=canvas.attention_mask(everything))


class Engine(Backend):
    name, worker = "engine", EngineWorker
    has_pass_log, missing_counts, needs_gpu = True, frozenset(), None
    model: ModelInfo

    def __init__(
        self,
        source: str,
        revision: str | None = None,
        earlier: str = "",
        options: ModelOptions = NO_OPTIONS,
    ) -> None:
        self.model = inspect_model(Checkpoint.find(source, revision, earlier, options))
        if (commit := self.model.checkpoint.commit) and commit in earlier and commit != revision:
            log.info("Keeping commit %s of %s, as in this folder's results.", commit[:8], source)

    @classmethod
    def open(
        cls, source: str, revision: str | None, earlier: str, options: ModelOptions
    ) -> "Engine":
        return cls(source, revision, earlier, options)

    @staticmethod
    def accepts(source: str) -> bool:
        return source in BUILTIN or Path(source).is_dir()

    def identity(self) -> str:
        return self.model.checkpoint.identity()

    def prompt(self, problem: Problem) -> list[int]:
        return problem.token_ids

    def check_settings(self, settings: Settings, batch_size: int) -> None:
        check_can_run(settings, self.model, batch_size)

    def fetch(self) -> None:
        self.model.checkpoint.fetch()

    def files(self, identity: str) -> tuple[Artifact, ...]:
        return pack_model(self.model.checkpoint, identity)


def _method(sampler: Sampler, chunk: Chunk) -> tuple[object, ...]:
    return sampler.name, *sampler.settings.pieces_for(chunk.settings)


def _batch(chunk: Chunk, start: int, size: int) -> tuple[list[Sequence[int]], list[int]]:
    """Return one batch's prompts and seeds.

    A short batch is filled with repeats to its full size.
    """
    rows = [(start + n) % len(chunk.prompts) for n in range(size)]
    return [chunk.prompts[n] for n in rows], [chunk.seeds[n] for n in rows]


def _without_filler(batch: Sequence[Generation], wanted: int) -> list[Generation]:
    """Keep the first `wanted` rows, and charge them the time of the rows that only filled."""
    kept, filler = batch[:wanted], sum(row.seconds for row in batch[wanted:])
    return [replace(row, filler_seconds=filler / len(kept)) for row in kept]
