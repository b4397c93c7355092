"""Llama and Qwen run on our own network where it computes exactly what transformers does."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import runners
from runners.backends.engine import Engine, EngineWorker
from runners.backends.messages import Chunk, Setup
from runners.models import resident
from runners.models.causal import CausalTransformer
from runners.models.drafters import dflash_files
from tests.runners.samplers.support import DRAFTER, EAGLE3, TARGET, batch

SIZES = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 16, "rope_theta": 100.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}


@pytest.mark.parametrize(
    ("kind", "changes", "is_ours"),
    [
        ("llama", {"tie_word_embeddings": True}, True),
        ("llama", {"rope_parameters": LLAMA3, "head_dim": 16}, True),
        ("qwen2", {}, True),
        ("qwen3", {"head_dim": 16}, True),
        ("llama", {"attention_bias": True}, False),
        ("llama", {"mlp_bias": True}, False),
        ("llama", {"hidden_act": "gelu"}, False),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, False),
        ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, False),
        ("qwen2", WINDOW, False),
    ],
)
def test_either_network_gives_what_transformers_gives(tmp_path, kind, changes, is_ours):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES | changes, eos_token_id=2)
    stock = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in stock.parameters():
        if weight.ndim == 1:  # Norms start at 1 and biases at 0, which would hide a mix-up.
            weight.add_(0.3 * torch.randn_like(weight))
    stock.save_pretrained(tmp_path)
    model = runners.load_model(tmp_path, "cpu")
    assert isinstance(model.network, CausalTransformer) == is_ours

    tokens = torch.randint(32, (2, 20))
    expected = stock(tokens, output_hidden_states=True)
    logits, features = model.network(tokens, None, 20, (-1, 0, 1))
    torch.testing.assert_close(logits, expected.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(features, torch.cat(expected.hidden_states, -1), atol=1e-3, rtol=0)
    prompts = [[5, 6, 7, 8, 9], [3]]
    for prompt, out in zip(
        prompts, batch(model, prompts, "autoregressive", gen_length=8), strict=True
    ):
        ids = torch.tensor([prompt])
        theirs = stock.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8)
        assert out.token_ids == theirs[0, len(prompt) :].tolist()


def test_drafters_are_loaded_once_and_count_only_in_their_own_peak(monkeypatch):
    loads, real = [], dflash_files.load_drafter
    monkeypatch.setattr(dflash_files, "load_drafter", lambda *a: loads.append(a) or real(*a))
    # The process's own peak is too noisy to show drafters of this size.
    monkeypatch.setattr("runners.backends.engine.peak_memory", lambda device: 10**9)
    engine = Engine(str(TARGET))
    worker = EngineWorker(Setup(engine.files(engine.identity()), "cpu", "float32", 1, 1, (), ()))

    def peak(sampler, **settings):
        (out,) = worker.decode(Chunk(sampler, {"gen_length": 4, **settings}, [[18, 24]], [0]))
        return out.peak_memory

    for _ in range(2):
        with_dflash = peak("dflash", drafter=str(DRAFTER))
        with_eagle3 = peak("eagle3", drafter=str(EAGLE3))
        plain = peak("autoregressive")
    assert len(loads) == 1
    size = sum(weight.nbytes for weight in real(*loads[0]).parameters())
    assert with_dflash - plain == size
    assert (with_dflash - plain) + (with_eagle3 - plain) == 10**9 - plain
    worker.close()
    assert resident.DRAFTERS.idle_bytes(torch.device("cpu")) == 0


def test_idle_drafters_are_unloaded_beyond_their_share_of_the_device(monkeypatch):
    monkeypatch.setattr(resident, "total_memory", lambda device: 8)
    drafters, place = resident.ResidentDrafters(), (torch.device("cpu"), torch.float32)
    for folder in (DRAFTER, DRAFTER.with_name("drafter_sliding")):
        drafters.use(dflash_files.load_drafter, folder, *place)
    assert drafters.idle_bytes(place[0]) == 0
