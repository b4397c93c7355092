"""Exact agreement with NI Sampling's reference outputs. Never loosen these."""

import json

import pytest
import torch
from safetensors.torch import load_file

import runners
from runners.decoding.trajectory import Trajectories
from runners.generation import decode_batch
from runners.models.indicator.files import read_indicator
from runners.samplers import SAMPLERS, Canvas
from runners.training.indicator.labelling import Labeller
from tests.support import DATA

FOLDER = DATA / "ni"
INDICATOR = FOLDER / "indicator.pth"
RUNS = json.loads((FOLDER / "generate.json").read_text())["cases"]
ORDERS = json.loads((FOLDER / "orders.json").read_text())["cases"]
TENSORS = load_file(FOLDER / "forward.safetensors")


@pytest.fixture(scope="module")
def model():
    return runners.load_model(FOLDER / "model", device="cpu", dtype="float32")


def decoded(model, run, name, **options):
    """Its result, and the positions that each pass revealed."""
    options |= {"gen_length": run["gen_length"], "steps": run["steps"]}
    options |= {"block_size": run["block_length"], "threshold": run["prob_threshold"]}
    sampler, revealed = SAMPLERS[name], []

    def observe(canvas, columns, chosen, prediction):
        revealed.append((chosen[0].nonzero()[:, 0] + columns.start).tolist())

    settings = sampler.settings.parse(options)
    (out,) = decode_batch(model, [run["prompt_ids"]], sampler, settings, [0], observer=observe)
    return out, revealed


def check_run(model, run):
    bar = run["indicator_threshold"]
    out, revealed = decoded(model, run, "ni", indicator=INDICATOR, indicator_threshold=bar)
    assert out.token_ids == run["generated_ids"]
    assert (out.forward_passes, revealed) == (run["forward_passes"], run["revealed"])


@pytest.mark.parametrize("case", sorted({name.split(".")[0] for name in TENSORS}))
def test_features_and_scores(model, case):
    def check(actual, name, tolerance=1e-4):
        expected = TENSORS[f"{case}.{name}"].reshape(actual.shape)
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)

    network, ids = model.network, TENSORS[f"{case}.input_ids"].reshape(1, -1)
    hidden = network(ids, network.encode_positions(torch.arange(ids.shape[1])[None]))
    logits, masked = network.logits(hidden), ids == model.info.mask_id
    check(logits, "model_logits", 1e-3)
    indicator = read_indicator(INDICATOR).network
    candidates = logits[masked].argmax(-1)
    features = indicator.features(network.embedding, hidden[masked], logits[masked], candidates)
    names = ["hidden", "token_emb", "top_probs", "extra_token_emb"]
    for feature, name in zip(features, names, strict=True):
        check(feature, name)
    check(indicator(features), "indicator_logits")
    check(indicator.score(features), "scores")


@pytest.mark.parametrize("run", RUNS)
def test_runs(model, run):
    check_run(model, run)


@pytest.mark.parametrize("case", ORDERS)
def test_oracle_orders(model, case):
    run = RUNS[case["generate_case"]]
    for order, steps, ids in [
        ("trajectory", case["trajectory_preserving"], run["generated_ids"]),
        ("final", case["final_results_preserving"], case["final_results_ids"]),
    ]:
        out, revealed = decoded(model, run, "oracle", order=order)
        assert (out.token_ids, out.forward_passes, revealed) == (ids, len(steps), steps)


@pytest.mark.parametrize("case", ORDERS)
def test_training_labels(model, case):
    run = RUNS[case["generate_case"]]
    steps, order = len(run["revealed"]), torch.zeros(run["gen_length"], dtype=torch.long)
    for step, positions in enumerate(run["revealed"]):
        order[positions] = step
    every_state = Trajectories(torch.tensor([run["generated_ids"]] * steps), order.repeat(steps, 1))
    canvas = Canvas(model, [run["prompt_ids"]] * steps, run["gen_length"], range(steps))
    _, labels = Labeller(model, 0, steps).at_step(
        read_indicator(INDICATOR).network, canvas, every_state, torch.arange(steps)
    )
    expected = [
        position in positives
        for step, positives in enumerate(case["positive_labels"])
        for position in range(run["gen_length"])
        if order[position] >= step
    ]
    assert labels.tolist() == expected


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_runs_on_cuda():
    model = runners.load_model(FOLDER / "model", device="cuda", dtype="float32")
    for run in RUNS:
        check_run(model, run)
