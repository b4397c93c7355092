"""Measures what modelled time saves, its error, and whether a busy machine moves it."""

import multiprocessing
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import torch

from runners.backends.messages import Chunk, Failure, Outcome, Setup
from runners.common.digests import decode_seed
from runners.common.errors import RunError
from runners.common.records import Generation
from runners.models.checkpoint import Checkpoint
from runners.models.families import LLADA
from runners.models.transformer import Transformer
from runners.workers.capacity import Demand
from runners.workers.pool import InProcessPool, Pool
from search.api import Run
from search.bench.shapes import EIGHTH, random_model
from search.results.run import snapshot_of
from search.space.plan import load_plan
from search.space.preparing import prepare_sweep
from search.space.space import Space
from search.space.workload import Workload
from search.store.run_store import RunStore
from search.sweep.launch import sweep
from search.sweep.session import Job

_SETTINGS_TIMED, _SAMPLE_SECONDS = 24, 30
_LOAD_SECONDS = 1.0
Source = str | Mapping[str, Any]


@dataclass(frozen=True)
class Saving:
    """A search under modelled time, calibration included, against the same decodes measured."""

    decodes: int
    fewer_passes: float
    less_time: float
    median_error: float
    """Of a setting's modelled time, against its measured time."""
    error_after_rescaling: float
    """The same without the factor common to all settings, which a machine's drift gives."""


class _CountingPool(InProcessPool[Any]):
    """Counts all the worker's time and passes, in warm-ups and calibration too."""

    seconds, passes_run = 0.0, 0

    def poll(self) -> None:
        started = time.perf_counter()
        super().poll()
        self.seconds += time.perf_counter() - started

    def collect(self, timeout: float) -> list[tuple[Any, Outcome]]:
        ended = super().collect(timeout)
        for _, outcome in ended:
            self.passes_run += (
                0 if isinstance(outcome, Failure) else sum(g.passes_run for g in outcome)
            )
        return ended


def saving(source: Source, overrides: Sequence[str]) -> Saving:
    """Search under modelled time, then time a sample of its decodes and scale that to all."""
    workload = search_workload(source, [*overrides, "search.timing=modelled"])
    with _searched(workload) as (run, pool), snapshot_of(run.folder) as snapshot:
        seconds, passes_run = pool.seconds, pool.passes_run
        found = snapshot.records("search")
        points = {
            s.config: s for s in [*snapshot.trials, *snapshot.baselines] if s.config in found.spans
        }
        configs = np.random.default_rng(0).permutation(list(points))[:_SETTINGS_TIMED].tolist()
        modelled = {config: found.of(config)["seconds"][:, 0] for config in configs}
        count = _SAMPLE_SECONDS // sum(own.mean() for own in modelled.values())
        count = int(np.clip(count, 1, min(map(len, modelled.values()))))
        measured = dict.fromkeys(configs, 0.0)
        for problem in workload.problems["search"][:count]:  # Interleaved, as in confirmation.
            seeds = [decode_seed(workload.space.search.seed, problem.example.key, 0)]
            for config in configs:
                point = points[config]
                chunk = Chunk(point.sampler, point.parameters, [problem.token_ids], seeds)
                measured[config] += _decode(pool, chunk).seconds
        modelled_totals = {config: own[:count].sum() for config, own in modelled.items()}
        scale = sum(measured.values()) / sum(modelled_totals.values())
        in_all = found.records["seconds"].sum() * scale
        return Saving(
            found.records.size,
            found.records["forward_passes"].sum() / passes_run,
            in_all / seconds,
            median(abs(modelled_totals[config] / measured[config] - 1) for config in configs),
            median(
                abs(scale * modelled_totals[config] / measured[config] - 1) for config in configs
            ),
        )


def ranking_under_load(source: Source, overrides: Sequence[str], timing: str) -> float:
    """Return the rank correlation of the trials' speeds on an idle and a loaded machine."""
    workload = search_workload(source, [*overrides, f"search.timing={timing}"])
    with _searched(workload) as (run, _):
        idle = run.trials()["tokens_per_second"]
    with _competing_load(), _searched(workload) as (run, _):
        return float(idle.corr(run.trials()["tokens_per_second"], method="spearman"))


@contextmanager
def eighth_of_llada() -> Iterator[str]:
    """Return a checkpoint with random weights, and the built-in model's tokenizer."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        network = random_model(EIGHTH, folder, torch.device("cpu"), torch.float32).network
        assert isinstance(network, Transformer)
        LLADA.save(network, folder / "model.safetensors")
        for file in Checkpoint.find("builtin").weight_files()[0].parent.glob("tokenizer*"):
            shutil.copy(file, folder)
        yield name


def search_workload(source: Source, overrides: Sequence[str]) -> Workload:
    space = load_plan(source, [*overrides, "search.confirm=0", "workers={ray: false}"])
    assert isinstance(space, Space)
    return prepare_sweep(space)


@contextmanager
def _searched(workload: Workload) -> Iterator[tuple[Run, _CountingPool]]:
    pool = _CountingPool(workload.worker_setup(), workload.worker_demand())

    @contextmanager
    def workers(setup: Setup, demand: Demand, device: str | None) -> Iterator[Pool[Any]]:
        yield pool

    with TemporaryDirectory() as folder:
        sweep(Job(workload, RunStore(Path(folder)), workers))
        yield Run(Path(folder)), pool
    pool.close()


def _decode(pool: Pool[Any], chunk: Chunk) -> Generation:
    pool.submit(None, chunk)
    pool.poll()
    ((_, outcome),) = pool.collect(timeout=0)
    if isinstance(outcome, Failure):
        raise RunError(outcome.reason)
    return outcome[0]


@contextmanager
def _competing_load() -> Iterator[None]:
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=_spin, daemon=True) for _ in range(2 * joblib.cpu_count())]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def _spin() -> None:
    while True:
        if time.time() // _LOAD_SECONDS % 2:
            time.sleep(0.01)
