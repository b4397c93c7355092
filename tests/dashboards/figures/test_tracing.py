import math
import shutil

import pandas as pd
import pytest
import torch

import runners
from runners.decoding.canvas import Canvas
from runners.models.tokenizer import answer_length
from runners.probes.influence import Probe
from runners.probes.tracing import trace
from runners.samplers import SAMPLERS
from runners.samplers.llada import LladaSettings, decode
from search import load_run
from tests.dashboards.planted import plant_run
from tests.dashboards.support import command, plotted
from tests.support import DATA

PROMPT = [5, 9, 14, 3, 22]
SCAN = {"gen_length": 32, "block_size": 8, "remask_ratio": 0.5, "merge_steps": 0.25}


def traced(model, name, **settings):
    sampler = SAMPLERS.find(name)
    return trace(model, PROMPT, sampler, sampler.settings.parse(settings), seed=3)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("scan", SCAN),
        ("scan", SCAN | {"remasking": "random", "temperature": 1.0}),
        ("fast_dllm", {"gen_length": 32, "block_size": 8}),
        ("llada", {"gen_length": 16, "steps": 4}),
    ],
)
def test_a_trace_is_the_same_decode_with_a_frame_for_each_pass(llada, name, settings):
    result, frames = traced(llada, name, **settings)
    assert result.token_ids == runners.generate(llada, PROMPT, name, seed=3, **settings).token_ids
    assert len(frames) == result.forward_passes + 1
    assert sum(frame.kind == "global" for frame in frames) == result.global_passes
    assert (set(frames[0].states), set(frames[-1].states)) == ({"masked"}, {"decoded"})
    for frame in frames:
        for state, confidence in zip(frame.states, frame.confidence, strict=True):
            assert 0 < confidence <= 1 if state == "decoded" else math.isnan(confidence)


def test_the_least_confident_half_of_a_block_shows_as_remasked(llada):
    _, frames = traced(llada, "scan", **SCAN, aggregation="best")
    first = next(n for n, frame in enumerate(frames) if "remasked" in frame.states)
    before, after = frames[first - 1], frames[first]
    remasked = [n for n, state in enumerate(after.states) if state == "remasked"]
    assert len(remasked) == 4 and all(n >= 24 for n in remasked)  # Brent-Kung refines block 3
    kept = min(after.confidence[n] for n in range(24, 32) if n not in remasked)
    assert not any(before.confidence[n] > kept for n in remasked)


def test_the_network_and_attention_are_the_papers(tmp_path):
    settings = "samplers.scan={block_size: 4, topology: [brent_kung, kogge_stone, sklansky]}"
    run = plant_run(tmp_path / "run", [settings])
    network = plotted(tmp_path, run.folder, "--kind", "network").groupby("topology")
    assert list(network["source"].count()) == [26, 49, 32]
    assert list(network["level"].max()) == [7, 4, 4]
    seen = plotted(tmp_path, run.folder, "--kind", "attention", "--trial", 0)
    last = seen.groupby("block")["sees"].last()
    assert list(last) == [" ".join(map(str, range(block + 1))) for block in range(16)]


def test_a_real_runs_trace_repeats_its_stored_decode(finished_run, tmp_path):
    data = plotted(tmp_path, finished_run.folder, "--kind", "confidence", "--example", "search/1")
    decodes = load_run(finished_run.folder).decodes()
    stored = decodes[decodes["trial"].eq(data["trial"][0]) & decodes["example"].eq("search/1")]
    assert [data["pass"].max()] == list(stored["forward_passes"])
    assert "Built-in toy model" in (tmp_path / "figure.svg").read_text()


def test_a_changed_model_is_not_traced(tmp_path):
    shutil.copytree(DATA / "llada", tmp_path / "model")
    run = plant_run(tmp_path / "run", [f"model={tmp_path / 'model'}", "samplers.scan={}"])
    with (tmp_path / "model" / "config.json").open("a") as config:
        config.write("\n")
    with pytest.raises(runners.InputError, match="has changed"):
        command("plot", run.folder, "--kind", "confidence")


@torch.inference_mode()
def test_the_probe_matches_altering_one_token_in_the_middle_of_a_decode(llada):
    settings = LladaSettings(gen_length=12, block_size=4)
    banned = [llada.info.mask_id, *llada.info.end_ids]

    def decode_altering(position):
        order = []

        def observe(canvas, columns, chosen, prediction):
            order.append(columns.start + int(chosen[0].nonzero()))
            if order[-1] == position:
                ranked = canvas.full_pass(slice(position, position + 1)).argsort(descending=True)
                first = int(prediction.tokens[chosen])
                others = (t for t in ranked.flatten().tolist() if t not in (first, *banned))
                prediction.tokens[chosen] = next(others)

        canvas = Canvas(llada, [PROMPT], 12, [0], observer=observe)
        decode(canvas, settings)
        return canvas.answer[0].tolist(), order

    answer, order = decode_altering(None)
    inside = [position for position in order if position < answer_length(answer, banned)]
    expected = {
        (first, later): altered[later] != answer[later]
        for turn, first in enumerate(inside)
        for altered in [decode_altering(first)[0]]
        for later in inside[turn + 1 :]
    }
    pairs = Probe(llada, settings, (), batch_size=5).pairs(PROMPT)
    assert {(p.altered, p.later): p.changed for p in pairs if p.unit == "token"} == expected
    assert set(expected.values()) == {True, False}


def test_probing_the_builtin_model_finds_most_pairs_independent_but_not_all(tmp_path):
    printed = command("probe", "--examples", 1, "-o", tmp_path / "maps.svg")
    data = pd.read_csv(tmp_path / "maps.csv")
    tokens = data[data["unit"] == "token"]
    share = 1 - tokens["changed"].mean()
    assert f"Token pairs: {share:.1%} of {len(tokens):,} are independent" in printed
    assert 0.5 < share < 1
    assert data.query("unit == 'block'")["changed"].any()
    assert printed.startswith("Built-in toy model")
