"""The benchmarks compare like with like. Nothing here asserts a speed."""

from dataclasses import replace

import pytest
import torch

from runners.generation import decode_batch
from runners.samplers import SAMPLERS
from search.bench import decoding, pieces, speculative
from search.bench.baseline import Baseline
from search.bench.block_baselines import (
    Bd3lmBaseline,
    BlockBaseline,
    FastDllmV2Baseline,
    QwenBaseline,
)
from search.bench.decoding import Case
from search.bench.shapes import LLADA_8B, random_model
from tests.runners.samplers.test_more_families_golden import load
from tests.support import run_search

PROMPTS = [[41, 140, 60, 95, 123], [7, 9]]
BLOCKS = {"gen_length": 16, "block_size": 8}


@pytest.mark.parametrize(
    "case",
    [
        Case("llada", BLOCKS | {"steps": 6}),
        *(
            Case("fast_dllm", BLOCKS | {"cache": cache, "threshold": 0.5})
            for cache in ("none", "prefix", "dual")
        ),
    ],
)
def test_the_baseline_gives_our_tokens(llada, case):
    comparison = decoding.against_baseline(case, llada, Baseline(llada), PROMPTS, rounds=1)
    assert comparison.same_tokens == 1
    sampler = SAMPLERS[case.sampler]
    own, settings = replace(sampler, decode=pieces._own_loop), sampler.settings.parse(case.settings)
    ours, theirs = (decode_batch(llada, PROMPTS[:1], s, settings, [0])[0] for s in (sampler, own))
    assert (ours.token_ids, ours.passes) == (theirs.token_ids, theirs.passes)


def test_the_block_baselines_give_our_tokens(sdar, llada2):
    settings = {"gen_length": 11, "block_size": 4, "steps": 3, "threshold": 0.6}
    case = Case("llada2", settings | {"stop_token_ids": []})
    for model, baseline in [
        (sdar, QwenBaseline(sdar, folds=False)),
        (sdar, QwenBaseline(sdar, folds=True)),
        (llada2, BlockBaseline(llada2)),
    ]:
        assert decoding.against_baseline(case, model, baseline, PROMPTS, 1).same_tokens == 1


@pytest.mark.parametrize("variant", [False, True])
def test_the_baselines_of_bd3lm_and_fast_dllm_v2_give_our_tokens(variant):
    a2d, v2, prompts = load("a2d", True), load("fast_dllm_v2", False), [list(range(20, 36))]
    settings = BLOCKS | {"stop_token_ids": []}
    small_blocks = settings | {"small_block_size": 4, "threshold": 0.6}
    for case, model, baseline in [
        (Case("bd3lm", settings | {"steps": 6}), a2d, Bd3lmBaseline(a2d, folds=variant)),
        (Case("fast_dllm_v2", small_blocks), v2, FastDllmV2Baseline(v2, reads_block=variant)),
    ]:
        assert decoding.against_baseline(case, model, baseline, prompts, 1).same_tokens == 1


def test_generate_gives_our_tokens_at_the_same_length(qwen3):
    prompts = [[3, 30, 7, 9], [5]]
    assert speculative.against_generate(qwen3, prompts, gen_length=40, rounds=1).same_tokens == 1


def test_a_cached_pass_keeps_to_its_count_of_operators(llada, tmp_path):
    model = random_model(llada.info.shape, tmp_path, torch.device("cpu"), torch.bfloat16)
    assert pieces.operators_per_layer(model.network) == 17


def test_a_baseline_with_other_weights_is_noticed(llada, tmp_path):
    other = random_model(llada.info.shape, tmp_path, torch.device("cpu"), torch.float32)
    case = Case("llada", BLOCKS | {"steps": 2})
    assert decoding.against_baseline(case, llada, Baseline(other), PROMPTS, 1).same_tokens == 0


def test_each_local_pass_is_timed_once(llada):
    case = Case("scan", BLOCKS | {"merge_steps": 0.5, "threshold": 1})
    (plain,) = case.decode(llada, PROMPTS[:1])
    costs = decoding.cached_pass_costs(case, llada, PROMPTS[0])
    assert len(costs) == plain.forward_passes - plain.global_passes > 0


def test_the_profile_finds_the_matrix_products(llada):
    assert 0 < decoding.heavy_share(Case("llada", BLOCKS | {"steps": 2}), llada, PROMPTS) < 1


def test_the_large_shape_has_llada_8bs_parameters():
    assert LLADA_8B.parameters * 2 == 16_031_162_368  # the bytes in its released index


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_cuda_is_refused_where_there_is_none():
    assert "no CUDA device" in run_search("bench", "--device", "cuda", status=2).stderr
