"""The block-diffusion models' spaces, on their tiny checkpoints, with only overrides."""

import json
import logging
import shutil

import pytest

import search
from runners import InputError
from runners.common.records import Generation, Pass, PassKind
from runners.models import loading
from search.probes.influence import probe_influence
from search.probes.tracing import traced_chart
from search.space.load import load_space
from search.stats.latency_model import LatencyFeatures, TimedBatch, fit_latency_model
from search.store.run_store import RunStore
from tests.runners.models.support import FLASH, configured
from tests.support import DATA


@pytest.fixture
def small(tmp_path):
    """Overrides for a few questions in GSM8K's layout."""
    (tmp_path / "data").mkdir()
    for split, first in (("train", 0), ("test", 50)):
        rows = [
            {"question": f"{n} + 7?", "answer": f"#### {n + 7}"} for n in range(first, first + 12)
        ]
        (tmp_path / "data" / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = "search={trials: 3, examples: 2, confirm: 2, finalists: 1, timing: measured}"
    return [f"task.data={tmp_path / 'data'}", "task.gen_length=8", sizes, "workers.ray=false"]


@pytest.mark.parametrize(
    ("space", "family", "more"),
    [
        ("gsm8k_sdar", "sdar", []),
        ("gsm8k_llada2", "llada2", ["task.gen_length=32"]),
        ("gsm8k_llada21", "llada2", []),
        ("gsm8k_diffusion_gemma", "diffusion_gemma", []),
        ("gsm8k_a2d", "a2d", ["model.attention=block", "task.gen_length=32"]),
        ("gsm8k_fast_dllm_v2", "fast_dllm_v2", ["task.gen_length=64"]),
    ],
)
def test_a_space_runs_and_can_be_traced(space, family, more, small, tmp_path):
    overrides = [f"model={{path: {DATA / family}}}", *small, *more]
    run = search.launch(space, overrides=overrides, out=tmp_path / "run")
    decodes = run.decodes()
    assert set(decodes.split) == {"search", "confirm"}
    assert (decodes.global_passes == 1).all() and (decodes.tokens_fed > 60).all()
    assert set(traced_chart(run.folder, None, None).data.state) >= {"masked", "decoded"}


@pytest.mark.parametrize(
    ("space", "family", "length"),
    [("gsm8k_a2d_mdlm", "a2d", 32), ("gsm8k_llada_moe", "llada_moe", 64)],
)
def test_a_space_of_a_bidirectional_model_runs(space, family, length, small, tmp_path):
    model = f"model={{path: {DATA / family}, attention: bidirectional}}"
    overrides = [model, *small, f"task.gen_length={length}", "task.shots=0"]
    decodes = search.launch(space, overrides=overrides, out=tmp_path / "run").decodes()
    assert set(decodes.split) == {"search", "confirm"}
    assert decodes.forward_passes.max() == length


@pytest.mark.parametrize("family", ["llada2", "diffusion_gemma"])
def test_modelled_time_counts_experts_and_says_if_passes_are_shared(
    family, small, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    entry = {
        "llada2": "{block_size: [2, 8], threshold: [0.8, 0.9]}",
        "diffusion_gemma": "{max_denoising_steps: [1, 2]}",
    }[family]
    space = {"model": str(DATA / family), "task": {"name": "gsm8k", "shots": 0}}
    overrides = [*small, f"samplers={{{family}: {entry}}}", "search.timing=modelled"]
    run = search.launch(space, overrides=overrides, out=tmp_path / "run")
    priced = run.decodes().query("split == 'search'")
    assert set(priced.timing) == {"modelled"}
    is_shared = priced.passes_run.sum() < priced.forward_passes.sum()
    assert is_shared == (family == "llada2") == ("No passes are shared" not in caplog.text)
    chance = RunStore(tmp_path / "run").timing.latency_model.expert_chance
    assert chance == pytest.approx({"llada2": 3 / 16, "diffusion_gemma": 2 / 4}[family])


def test_a_launch_refuses_a_model_too_large_without_its_weights(small, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "total_memory", lambda device: 80 * 2**30)
    folder = configured(tmp_path / "flash", "llada2", FLASH)
    shutil.copy(DATA / "llada2" / "tokenizer.json", folder)
    overrides = [f"model={{path: {folder}, device: cpu}}", *small]
    with pytest.raises(InputError, match=r"383 GiB in float32, and .* has 80 GiB"):
        search.launch("gsm8k_llada2", overrides=overrides, out=tmp_path / "run")


def test_probing_is_refused_by_name(small):
    space = load_space("gsm8k_sdar", [f"model={DATA / 'sdar'}", *small])
    with pytest.raises(InputError, match="search probe is for a bidirectional"):
        probe_influence(space, 1, None)


def test_the_term_for_experts_prices_a_cost_that_levels_off():
    def batch(fed):
        passes = [Pass(PassKind.CACHED, fed, 100, fed, False)] * 10
        seconds = 10 * (0.1 + 1 - (1 - 1 / 32) ** fed)
        return TimedBatch(
            LatencyFeatures(("any",), ()), [Generation([], "", 0, passes, seconds)], seconds
        )

    batches = [batch(2**n) for n in range(10)]
    with_term, without = (fit_latency_model(batches, 1.0, chance) for chance in (1 / 32, 0.0))
    assert with_term.high_error < 0.05 < 0.3 < without.median_error
    wide = batch(48)
    assert with_term.seconds(wide.features, wide.rows[0].passes) == pytest.approx(
        wide.seconds, 0.03
    )
