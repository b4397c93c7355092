"""The pass log holds the shape of every network call, and nothing else calls the network."""

import pytest

import runners
from runners.common.records import Pass, PassKind
from runners.generation import decode_batch
from runners.samplers import SAMPLERS
from tests.support import DATA

FULL, CACHED, DRAFT = PassKind


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("llada", {"steps": 2}, [Pass(FULL, 11, 11, 4, False)] * 2),
        ("llada", {"steps": 2, "cfg_scale": 1}, [Pass(FULL, 22, 11, 8, False)] * 2),
        (
            "fast_dllm",
            {"steps": 4, "cache": "prefix"},
            [
                Pass(FULL, 11, 11, 4, True),
                Pass(CACHED, 8, 11, 4, True),
                Pass(FULL, 11, 11, 4, True),
                Pass(CACHED, 4, 11, 4, True),
            ],
        ),
    ],
)
def test_a_rows_log_is_the_same_alone_and_padded_in_a_batch(llada, name, options, expected):
    sampler = SAMPLERS[name]
    settings = sampler.settings(gen_length=8, block_size=4, **options)
    for prompts in ([[5, 6, 7]], [[5, 6, 7], [9] * 7]):
        assert (
            decode_batch(llada, prompts, sampler, settings, [0] * len(prompts))[0].passes
            == expected
        )


def test_the_causal_engine_logs_what_its_target_and_its_drafter_are_fed(qwen3):
    calls = []

    def note(_, inputs):
        calls.append((inputs[0].numel(), inputs[0].numel() + inputs[1].get_seq_length()))

    options = {"drafter": DATA / "dflash" / "drafter", "block_size": 4, "stop_token_ids": []}
    with qwen3.network.register_forward_pre_hook(note):
        out = runners.generate(qwen3, [1, 2, 3], "dflash", gen_length=12, **options)
    assert [(p.fed, p.attended) for p in out.passes if p.kind is not DRAFT] == calls
    assert (out.forward_passes, out.global_passes) == (len(calls), 1)
    assert out.passes[1] == Pass(DRAFT, 3 + 4, 3 + 4, 3, True)
