import pytest
import torch
from hypothesis import HealthCheck, settings

import runners
from tests.support import DATA

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the test models are too small to gain from more


@pytest.fixture(scope="session")
def llada():
    return runners.load_model(DATA / "llada", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def dream():
    return runners.load_model(DATA / "dream", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def builtin():
    return runners.load_model("builtin", device="cpu")
