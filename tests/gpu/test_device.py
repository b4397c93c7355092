"""The kernels, sharing, graphs and recovery that a real run uses. `make test-gpu` runs these."""

import os
import shutil
from dataclasses import replace

import pytest
import torch

import runners
import search
from runners.backends.engine import Engine, EngineWorker
from runners.backends.messages import Chunk, Failure, Setup
from runners.decoding.block_canvas import BlockLayout, NoiseCanvas
from runners.models import experts, graphs
from runners.models.graph_check import check_replay, own_transformer, with_graphs
from tests.runners.samplers.support import DRAFTER, EAGLE3, batch
from tests.support import DATA, run_search
from tests.traced import traced_capture

DEVICE = os.environ.get("GPU_TEST_DEVICE", "cuda")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="no CUDA device"),
]
PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [3, 4]]
SAMPLERS = {
    "llada": [("fast_dllm", {"cache": "dual", "block_size": 8}), ("wino", {"block_size": 8})],
    "dream": [("dream", {}), ("scan", {"block_size": 8})],
    "sdar": [("sdar", {})],
    "llada2": [("llada2", {"block_size": 8, "steps": 8})],
    "llada_moe": [("fast_dllm", {"cache": "prefix", "block_size": 8})],
    "a2d": [("bd3lm", {"block_size": 8, "steps": 16})],
    "fast_dllm_v2": [("fast_dllm_v2", {"block_size": 8, "small_block_size": 4})],
    "dflash/target": [
        ("autoregressive", {}),
        ("dflash", {"drafter": DRAFTER}),
        ("eagle3", {"drafter": EAGLE3, "branches": 3, "depth": 2}),
    ],
    "diffusion_gemma": [("diffusion_gemma", {})],
}
OWN = [family for family in SAMPLERS if family != "diffusion_gemma"]


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    monkeypatch.setitem(graphs.CAPTURES, "cpu", traced_capture)


def load(family, device, dtype):
    options = {"attention": "block"} if family == "a2d" else {}
    return runners.load_model(DATA / family, device, dtype, **options)


@torch.inference_mode()
def logits_of(model):
    """Make passes with and without a mask, at a length that no kernel finds aligned.

    The last feeds two tokens, so most routed experts get none.
    """
    if (body := own_transformer(model)) is None:
        canvas = NoiseCanvas(model, PROMPTS, 8, [0, 0], layout=BlockLayout(8, frozenset()))
        noisy = torch.arange(16, device=model.device).view(2, 8)
        return canvas.denoise(slice(0, 8), noisy, None).float().cpu()
    numbers = torch.arange(77, device=model.device)
    tokens = torch.stack([numbers * 7, numbers * 11]) % 29
    positions, cache = body.encode_positions(numbers[None]), body.new_cache(2, 77)
    mask = torch.where(numbers <= numbers[:, None], 0.0, -torch.inf).to(model.dtype)[None, None]
    states = [body(tokens, positions), body(tokens, positions, cache, mask=mask)]
    for slots in (slice(60, 65), slice(76, 77)):
        states.append(body(tokens[:, slots], positions[slots], cache, slots, mask[:, :, slots]))
    return body.logits(torch.cat(states, 1)).float().cpu()


def error(found, expected):
    """Return the median over tokens, since rounding sends a few to other experts."""
    return ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).median().item()


@pytest.mark.parametrize(
    ("family", "pads_experts"),
    [*((family, False) for family in SAMPLERS), ("llada2", True), ("llada_moe", True)],
)
def test_bfloat16_is_as_near_float32_as_on_a_cpu(
    family, pads_experts, monkeypatch, record_property
):
    expected = logits_of(load(family, "cpu", "float32"))
    on_cpu = error(logits_of(load(family, "cpu", "bfloat16")), expected)
    if pads_experts:
        monkeypatch.setattr(experts, "has_grouped_kernel", lambda *_: False)
    torch.testing.assert_close(
        logits_of(load(family, DEVICE, "float32")), expected, atol=1e-2, rtol=1e-2
    )
    found = logits_of(load(family, DEVICE, "bfloat16"))
    record_property("error", f"{error(found, expected):.4f} against the CPU's {on_cpu:.4f}")
    assert found.isfinite().all()
    assert error(found, expected) < 2 * on_cpu + 0.005


def test_an_adapter_is_merged_on_the_device(tmp_path):
    for source in (DATA / "llada", DATA / "checkpoints" / "adapter"):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    expected = logits_of(runners.load_model(tmp_path, "cpu", "float32"))
    found = logits_of(runners.load_model(tmp_path, DEVICE, "bfloat16"))
    assert error(found, expected) < error(found, logits_of(load("llada", "cpu", "float32")))


@pytest.mark.parametrize("family", SAMPLERS)
def test_a_padded_batch_decodes_repeatably_in_bfloat16(family):
    plain = load(family, DEVICE, "bfloat16")
    for model in [plain, with_graphs(plain)] if family in OWN else [plain]:
        for name, options in SAMPLERS[family]:
            first, again = (batch(model, PROMPTS, name, gen_length=16, **options) for _ in range(2))
            assert [out.token_ids for out in first] == [out.token_ids for out in again]


@pytest.mark.parametrize("family", OWN)
def test_a_replay_equals_the_eager_pass_in_bfloat16(family, record_property):
    check = check_replay(load(family, DEVICE, "bfloat16"))
    record_property("error", f"{check.error:.2g}")
    assert check.error < 0.03


def new_worker(**options):
    engine = Engine(str(DATA / "llada"))
    files = engine.files(engine.identity())
    return EngineWorker(Setup(files, DEVICE, "float32", 1, 1, (), (), **options))


def chunk(threshold):
    settings = {"gen_length": 16, "block_size": 8, "cache": "dual", "threshold": threshold}
    return Chunk("fast_dllm", settings, PROMPTS, [0, 0])


def tokens(outcome):
    assert not isinstance(outcome, Failure), outcome
    return [out.token_ids for out in outcome]


def test_shared_passes_change_no_token():
    worker, chunks = new_worker(), [chunk(threshold) for threshold in (0.9, 0.8, 0.5, 0.3)]
    shared = [worker.decode(replace(each, is_timed=False)) for each in chunks]
    assert [tokens(outs) for outs in shared] == [tokens(worker.decode(each)) for each in chunks]
    assert sum(out.passes_shared for outs in shared for out in outs) > 0


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_a_worker_recovers_from_running_out_of_memory(cuda_graphs):
    worker, work = new_worker(cuda_graphs=cuda_graphs), chunk(0.9)
    expected = tokens(worker.decode(work))

    def exhaust(*_):
        torch.empty(2**50, dtype=torch.uint8, device=DEVICE)

    with worker._model.network.register_forward_pre_hook(exhaust):
        failures = [worker.decode(replace(work, is_timed=timed)) for timed in (True, False)]
    assert [(f.of_the_device, f.broke_the_device) for f in failures] == [(True, False)] * 2
    assert tokens(worker.decode(work)) == expected
    assert tokens(worker.decode(replace(work, is_timed=False))) == expected


def test_a_small_sweep(tmp_path, record_property):
    settings = ["search.trials=6", "search.examples=8", "search.confirm=8", "search.finalists=2"]
    settings += [f"model.device={DEVICE}", "workers.ray=false", "workers.cuda_graphs=true"]
    overrides = [f"--set={setting}" for setting in settings]
    done = run_search("launch", "prefix_scan_arithmetic", *overrides, "--out", tmp_path / "run")
    notices = [line for line in done.stderr.splitlines() if "CUDA graphs" in line]
    record_property("graphs", " ".join(notices))
    assert notices  # Either the device's name has them, or a notice says why not.
    assert (search.load_run(tmp_path / "run").trials()["accuracy"] > 0).any()
