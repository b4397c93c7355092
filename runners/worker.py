"""What a worker does: load the model once, then decode the chunks that it is sent."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import torch

from runners.errors import InputError, RunError, describe_error
from runners.generation import Generation, decode_batch
from runners.hardware import device_name, peak_memory, reset_peak_memory
from runners.models.compiling import compile_layers, compiled_graphs
from runners.models.model import choose_device, choose_dtype, load_model
from runners.models.network import ALL
from runners.models.parcel import Parcel
from runners.models.trained import TrainedParcel, trained_parameters
from runners.plugins import Plugin
from runners.samplers import SAMPLERS, Canvas
from runners.samplers.trajectory import OrderRecorder


@dataclass(frozen=True)
class Setup:
    model: Parcel
    device: str
    dtype: str
    threads: int
    batch_size: int
    stops: tuple[str, ...]
    plugins: tuple[Plugin, ...]
    trained: tuple[TrainedParcel, ...] = ()
    compile: bool = False
    release: str = field(default_factory=lambda: version("dllm-search"))
    """The driver's. Results are stored under its samplers' versions."""


@dataclass(frozen=True)
class Conditions:
    """What a timing depends on. Decodes under different conditions are never pooled."""

    device: str
    dtype: str
    threads: int
    batch_size: int
    compiled: bool = False


@dataclass(frozen=True)
class Chunk:
    sampler: str
    settings: dict[str, Any]
    prompts: Sequence[Sequence[int]]
    seeds: Sequence[int]
    records_order: bool = False


@dataclass(frozen=True)
class Decoded:
    generation: Generation
    peak_memory: int
    """Bytes: allocated on a GPU, or resident in a CPU worker. Weights are included."""
    order: list[int] | None = None
    """The step that committed each position, if the chunk asked for it."""


@dataclass(frozen=True)
class Failure:
    reason: str
    broke_the_device: bool = False
    """After some CUDA errors, every later call in the process fails too."""


def survey(setup: Setup) -> Conditions:
    """What this process would be timed under. No model is loaded."""
    if (here := version("dllm-search")) != setup.release:
        raise InputError(f"Its node has dllm-search {here}, but the driver has {setup.release}.")
    device = choose_device(setup.device)
    dtype = str(choose_dtype(setup.dtype, device)).removeprefix("torch.")
    return Conditions(device_name(device), dtype, setup.threads, setup.batch_size, setup.compile)


class Worker:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        for plugin in setup.plugins:
            plugin.load()
        self._setup = setup
        with setup.model.opened() as source:
            self._model = load_model(source, setup.device, setup.dtype, setup.model.revision)
        if setup.compile:
            compile_layers(self._model.network)
        self._scratch = ExitStack()
        self._trained = {parcel.source: parcel.open(self._scratch) for parcel in setup.trained}
        self._warm_samplers: set[str] = set()
        self._warm_up_passes()

    def decode(self, chunk: Chunk) -> list[Decoded] | Failure:
        """An error fails this chunk's configuration only; the worker stays usable."""
        try:
            return self._decode(chunk)
        except (InputError, RunError) as error:
            reason = str(error)
        except (Exception, SystemExit) as error:
            reason = describe_error(error)
        if self._model.device.type == "cuda":
            try:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()  # only now is the traceback, with its tensors, let go
            except RuntimeError:
                return Failure(reason, broke_the_device=True)
        return Failure(reason)

    def _decode(self, chunk: Chunk) -> list[Decoded]:
        sampler = SAMPLERS.find(chunk.sampler)
        sources = {name: chunk.settings[name] for name in trained_parameters(sampler.settings)}
        local = {name: self._trained.get(source, source) for name, source in sources.items()}
        settings = sampler.settings.combine(chunk.settings | local)
        model, size = self._model, self._setup.batch_size
        stops, recorder = self._setup.stops, OrderRecorder() if chunk.records_order else None

        def run(batch: slice) -> list[Generation]:
            prompts, seeds = chunk.prompts[batch], chunk.seeds[batch]
            graphs = compiled_graphs()
            reset_peak_memory(model.device)
            done = decode_batch(model, prompts, sampler, settings, seeds, stops, recorder)
            # A new kind of shape was compiled while the clock ran, so that timing is void.
            return done if compiled_graphs() == graphs else run(batch)

        if sampler.name not in self._warm_samplers:
            run(slice(0, size))
            self._warm_samplers.add(sampler.name)
        with torch.inference_mode():
            settings.prepare(model)  # it may free what the last chunk loaded, before peaks are read
        decoded = []
        for start in range(0, len(chunk.prompts), size):
            generations = run(slice(start, start + size))
            peak = peak_memory(model.device)
            orders = recorder.order.tolist() if recorder else [None] * len(generations)
            decoded += [Decoded(g, peak, o) for g, o in zip(generations, orders, strict=True)]
        return decoded

    @torch.inference_mode()
    def _warm_up_passes(self) -> None:
        """A sampler's own warm-up decode may happen to make only one kind of pass."""
        info, block = self._model.info, slice(0, 8)
        if info.causal:
            return
        canvas = Canvas(self._model, [[info.eos_id] * 8], gen_length=8, seeds=[0])
        canvas.full_pass(block, store=info.has_cache)
        if info.has_cache:
            everything = torch.ones(8, 8, dtype=torch.bool, device=canvas.device)
            canvas.cached_pass(block, ALL, canvas.attention_mask(everything))
