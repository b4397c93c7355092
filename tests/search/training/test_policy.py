"""`search train policy`, and the rule that uses what it writes."""

import json
from itertools import product

import pytest
import torch

import runners
from runners import InputError
from runners.backends.messages import Setup
from runners.backends.rollouts import RolloutChunk
from runners.models.artifacts import Artifact
from runners.models.indicator.files import INDICATOR, read_indicator
from runners.models.policy.files import BUILTIN_POLICY, read_policy
from runners.models.policy.network import PolicyNetwork, open_positions, policy_inputs
from runners.tasks.worksheet import Worksheet
from runners.training import loop
from runners.training.policy.fitting import PolicyRecipe, log_probability
from runners.workers.worker import Worker
from search.training.progress import TrainingProgress
from tests.dashboards.support import command
from tests.search.training.support import write_rows
from tests.support import IN_PROCESS, run_search

# With no chains and no cities, any order is right, so only speed is rewarded.
EASY = ["--set=task.depth=1", "--set=task.cities=0"]
TRAIN = ["train", "policy", "--examples=20", "--prompts=1", "--block-size=64", *EASY]
QUESTION = Worksheet(problems=1).load().test[0].prompt


@pytest.fixture(scope="module")
def model():
    return runners.load_model("builtin_worksheet", device="cpu")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("policy")
    flags = ["--steps=10", "--set=workers.count=1", "--format=json"]
    return out / "policy.safetensors", run_search(*TRAIN, *flags, "--out", out)


def test_rollouts_on_ray_teach_it_speed(trained):
    file, done = trained
    assert "Training: 10 of 10, reward" in done.stderr
    record = json.loads(done.stdout)
    (held_out,) = record["held_out"]["blocks"]
    assert held_out["score"] == 1
    assert held_out["passes"] < 8  # untrained, it takes 64
    assert read_policy(file).origin.training == record


def test_a_resumed_training_writes_the_same_file_and_never_overwrites(
    trained, tmp_path, monkeypatch, caplog
):
    flags = [*TRAIN, IN_PROCESS, "--steps=10", "--out", tmp_path]
    with monkeypatch.context() as cut_off:
        cut_off.setattr(loop, "_SAVE_SECONDS", -1)
        cut_off.setattr(TrainingProgress, "__call__", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            command(*flags)
    with caplog.at_level("INFO", "search"):
        command(*flags)
    assert "From step 1." in caplog.text
    assert "On 2 held-out prompts" in command(*flags)
    with pytest.raises(InputError, match="this command did not make it"):
        command(*flags, "--seed=1")
    assert (tmp_path / "policy.safetensors").read_bytes() == trained[0].read_bytes()


@pytest.mark.parametrize("one_token", [False, True])
def test_it_starts_from_an_indicator_and_carries_it(model, tmp_path, one_token):
    flags = ["--indicator=builtin", "--steps=1", "--learning-rate=1e-9", "--examples=10"]
    flags += ["--one-token", "--rollouts=2"] if one_token else []
    flags += ["--prompts=2", "--set=task.depth=6", "--set=workers.batch_size=16"]
    command("train", "policy", IN_PROCESS, *flags, "--out", tmp_path)
    ours, theirs = read_policy(tmp_path), read_indicator(INDICATOR.locate("builtin_worksheet"))
    assert torch.equal(ours.indicator.logits_proj.weight, theirs.network.logits_proj.weight)
    whole = {"gen_length": 64, "block_size": 64}
    out = runners.generate(model, QUESTION, "policy", policy=tmp_path, **whole)
    if one_token:
        assert out.forward_passes == 64
    else:
        ni = runners.generate(model, QUESTION, "ni", indicator_threshold=0.5, **whole)
        assert (out.token_ids, out.forward_passes) == (ni.token_ids, ni.forward_passes)


@pytest.mark.parametrize("form", ["any", "one"])
def test_the_chances_of_all_choices_sum_to_one(form):
    network = PolicyNetwork(8, form)
    network.head.data.fill_(0.3)
    is_open = torch.tensor([[True, True, False, True]])
    confidence = torch.tensor([[0.1, 0.5, 0.7, 1.0]])
    inputs = policy_inputs(confidence, is_open, is_open, torch.ones(1, 1), 1, 0 * confidence)
    choices = torch.tensor([[a, b, 0, c] for a, b, c in product((0, 1), repeat=3)]).bool()
    choices = choices[choices.sum(1) == 1] if form == "one" else choices
    chances = log_probability(network, inputs.expand(len(choices), -1, -1), choices).exp()
    assert chances.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("form", ["any", "one"])
def test_choices_are_drawn_with_the_chances_that_training_assumes(form):
    network = PolicyNetwork(8, form)
    network.direct.data[0] = 1
    worker = Worker(Setup((Artifact("builtin_worksheet"),), "cpu", "float32", 1, 400, (), ()))
    settings = {"gen_length": 4, "block_size": 2}
    extra = {"network": network, "indicator": None, "explores": True}
    rollouts = worker.decode(RolloutChunk("policy", settings, [[1]] * 400, range(400), **extra))
    for rollout in rollouts:
        assert len(rollout.drawn) == rollout.forward_passes
        assert not (rollout.drawn & ~open_positions(rollout.inputs)).any()
    inputs = torch.from_numpy(rollouts[0].inputs[:1])
    expected = log_probability(network, inputs, torch.tensor([[True, False, False, False]])).exp()
    share = sum(r.drawn[0].tolist() == [True, False, False, False] for r in rollouts) / 400
    assert share == pytest.approx(expected.item(), abs=0.06)


def test_the_reward_is_the_score_times_a_speed_factor():
    recipe = PolicyRecipe("any", 2, 64, (64,), 1, 1, 2, 2, 8, 0.1, 0)
    assert [recipe.reward(True, 1), recipe.reward(True, 33), recipe.reward(False, 1)] == [
        1,
        0.25,
        0,
    ]


def test_a_training_with_no_reward_says_so(tmp_path, caplog):
    flags = ["--steps=1", "--rollouts=2", "--set=task.gen_length=8", "--block-size=8"]
    command("train", "policy", IN_PROCESS, "--examples=4", *flags, "--out", tmp_path)
    assert "learned nothing" in caplog.text


def test_only_a_policy_for_this_model_is_taken(model, builtin, tmp_path):
    with pytest.raises(InputError, match="made for model 'builtin_worksheet', not for 'builtin'"):
        runners.generate(builtin, "a = 47", "policy")
    with pytest.raises(InputError, match="is not a policy"):
        runners.generate(model, "a", "policy", policy=INDICATOR.builtin)
    (tmp_path / "cut.safetensors").write_bytes(BUILTIN_POLICY.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        runners.generate(model, "a", "policy", policy=tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task=file", "--set=task.data={prompts}"], "need answers"),
        (["--model=builtin_causal"], "A policy is for"),
        (["--block-size=7"], "7 does not divide"),
        (["--alpha=nan"], "finite"),
        (["--width=10"], "multiple of 4"),
        (["--indicator", str(INDICATOR.builtin)], "was made for model 'builtin'"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, flags, message):
    prompts = write_rows(tmp_path / "prompts.jsonl", range(9))
    given = (flag.format(prompts=prompts) for flag in flags)
    with pytest.raises(InputError, match=message):
        command("train", "policy", "--out", tmp_path / "out", *given)
    assert list(tmp_path.iterdir()) == [prompts]
