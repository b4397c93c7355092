import os
from collections import namedtuple
from contextlib import ExitStack, closing

import pytest
import torch
from hypothesis import HealthCheck, settings

import runners
from tests.hub import Hub
from tests.support import DATA, run_search

FinishedRun = namedtuple("FinishedRun", "arguments folder stdout stderr")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
os.environ["COLUMNS"] = "100"  # so that text is broken alike in every terminal
torch.set_num_threads(1)  # the test models are too small to gain from more


@pytest.fixture(scope="session")
def llada():
    return runners.load_model(DATA / "llada", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def dream():
    return runners.load_model(DATA / "dream", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def sdar():
    return runners.load_model(DATA / "sdar", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def llada2():
    return runners.load_model(DATA / "llada2", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def diffusion_gemma():
    return runners.load_model(DATA / "diffusion_gemma", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def qwen3():
    return runners.load_model(DATA / "dflash" / "target", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def builtin_causal():
    return runners.load_model("builtin_causal", device="cpu")


@pytest.fixture(scope="session")
def builtin():
    return runners.load_model("builtin", device="cpu")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """One real sweep, through the command, Ray and SQLite. Tests share it, so only read it."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    sizes = ["search.trials=16", "search.examples=16", "search.confirm=24", "search.finalists=4"]
    arguments = ["launch", "prefix_scan_arithmetic", *(f"--set={size}" for size in sizes)]
    done = run_search(*arguments, "--out", folder)
    return FinishedRun(arguments, folder, done.stdout, done.stderr)


@pytest.fixture
def hub(tmp_path):
    """A stand-in hub with an empty cache. Give a command its `variables`."""
    (tmp_path / "hub_home").mkdir()
    with closing(Hub(tmp_path / "hub_home")) as running:
        yield running


@pytest.fixture
def no_reports(monkeypatch):
    """Drawing takes most of a tiny run's time."""
    monkeypatch.setattr("search.sweep.launch.write_outputs", lambda run: None)
    monkeypatch.setattr("search.sweep.launch.write_matrix_report", lambda run, path: None)


@pytest.fixture(autouse=True)
def forget_plugins():
    """Registries last as long as the process, and other tests list them."""
    from runners.backends import BACKENDS
    from runners.decoding.pieces import CACHES, ORDERS, RULES
    from runners.decoding.scan_plan import TOPOLOGIES
    from runners.models.custom.registry import NETWORKS
    from runners.samplers import SAMPLERS
    from runners.tasks import TASKS

    with ExitStack() as stack:
        for registry in (SAMPLERS, TOPOLOGIES, TASKS, RULES, CACHES, ORDERS, BACKENDS, NETWORKS):
            stack.enter_context(registry.restored())
        yield
