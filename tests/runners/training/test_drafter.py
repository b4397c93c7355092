"""`search train drafter`, and the built-in pair that it made."""

import json
from dataclasses import asdict
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import runners
from runners.models.checkpoint import BUILTIN
from runners.models.drafters.dflash import DFlash
from runners.models.drafters.dflash_files import read_shape
from runners.samplers.dflash import BUILTIN_DRAFTER
from runners.training import loop
from runners.training.builtin.causal import CausalRecipe
from runners.training.drafter.dflash import TrainingBlocks, block_loss, draw_anchors
from runners.training.drafter.responses import regenerate
from search.cli import app
from search.training.progress import TrainingProgress
from tests.runners.training.support import PROBLEMS, train, weights
from tests.support import DATA


def acceptance(model, drafter, problems):
    outs = [runners.generate(model, p.question, "dflash", drafter=drafter) for p in problems]
    return fmean(fmean(out.acceptance_lengths) for out in outs), outs


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafter")
    assert train(folder).exit_code == 0
    return folder


def test_the_shipped_pair_is_small_right_and_accepts_three_tokens(builtin_causal):
    files = [*BUILTIN["builtin_causal"].iterdir(), *BUILTIN_DRAFTER.iterdir()]
    assert sum(path.stat().st_size for path in files) <= 8e6
    checkpoint = builtin_causal.info.checkpoint
    assert checkpoint.read_json("recipe.json") == asdict(CausalRecipe())
    recipe = json.loads((BUILTIN_DRAFTER / "recipe.json").read_text())
    assert recipe["model"] == checkpoint.identity()
    length, outs = acceptance(builtin_causal, "builtin", PROBLEMS)
    assert length >= 3
    assert fmean(out.text == p.solution for out, p in zip(outs, PROBLEMS, strict=True)) >= 0.9


def test_training_raises_acceptance(builtin_causal, tmp_path):
    assert train(tmp_path / "before", "--steps 0").exit_code == 0
    options = "--examples 16 --steps 40 --anchors 16 --learning-rate 0.01"
    assert train(tmp_path / "after", options).exit_code == 0
    before, after = (
        acceptance(builtin_causal, tmp_path / name, PROBLEMS[:2])[0] for name in ("before", "after")
    )
    assert after > before + 0.2


def test_it_writes_the_released_layout(trained):
    released = DATA / "dflash" / "drafter"
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (trained, released))
    assert set(ours) == {name for name in theirs if not name.startswith(("layers.1", "layers.2"))}
    assert {tensor.dtype for tensor in ours.values()} == {torch.bfloat16}
    ours, theirs = (json.loads((f / "config.json").read_text()) for f in (trained, released))
    assert set(ours) <= set(theirs)
    assert ours["dflash_config"] == {"mask_token_id": 297, "target_layer_ids": [1, 2, 3]}


def test_an_interrupted_training_resumes_to_the_same_weights(trained, tmp_path, monkeypatch):
    steps = []

    def interrupt_once(self, stage, done, total, figures):
        steps.extend([done] * (stage == "Training"))
        if steps == [1, 2]:
            steps.append("stop")
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "_SHARE_SPENT_SAVING", float("inf"))
    monkeypatch.setattr(TrainingProgress, "__call__", interrupt_once)
    assert [train(tmp_path).exit_code for _ in range(3)] == [130, 0, 0]
    assert steps == [1, 2, "stop", 3, 4]
    assert weights(tmp_path) == weights(trained)


def test_a_checkpoint_of_format_1_resumes_to_the_same_weights(trained, tmp_path, monkeypatch):
    def interrupt(self, stage, done, total, figures):
        if (stage, done) == ("Training", 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "_SHARE_SPENT_SAVING", float("inf"))
    monkeypatch.setattr(TrainingProgress, "__call__", interrupt)
    assert train(tmp_path).exit_code == 130
    path, holder = tmp_path / ".training" / "state.pt", DFlash(read_shape(trained))
    state = torch.load(path)

    def unfused(tensors):
        holder.load_state_dict(dict(zip(state["network"], tensors, strict=True)))
        return {name: view.detach().clone() for name, view in holder.tensors().items()}

    (optimiser,) = state["optimisers"]
    moments = [optimiser["state"][n] for n in sorted(optimiser["state"])]
    first, second = (unfused(m[key] for m in moments).values() for key in ("exp_avg", "exp_avg_sq"))
    optimiser["state"] = {
        n: {"step": moments[0]["step"], "exp_avg": a, "exp_avg_sq": b}
        for n, (a, b) in enumerate(zip(first, second, strict=True))
    }
    torch.save(
        {"step": 2, "network": unfused(state["network"].values()), "optimiser": optimiser}, path
    )
    assert train(tmp_path).exit_code == 0
    assert weights(tmp_path) == weights(trained)


@pytest.mark.parametrize("option", ["--gamma 0", "--fixed-anchors", "--no-features"])
def test_each_ablation_gives_another_drafter_that_runs(builtin_causal, trained, tmp_path, option):
    assert (
        train(tmp_path, f"{option} --responses {trained}/.training/responses.jsonl").exit_code == 0
    )
    assert weights(tmp_path) != weights(trained)
    assert acceptance(builtin_causal, tmp_path, PROBLEMS[:1])[1][0].text == PROBLEMS[0].solution


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--layers 2", "holds a training with layers 1, not 2"),
        ("--model builtin", "is for a causal model"),
        ("--set task.max_prompt_tokens=1", "has 0 training prompts"),
        ("--learning-rate nan", "finite number above 0"),
        ("--set search.trials=3", "Only keys under model, task, plugins"),
    ],
)
def test_bad_options_name_the_cause(trained, options, message):
    error = train(trained, options).exception
    assert isinstance(error, runners.InputError)
    assert message in str(error)


def test_it_never_writes_into_a_folder_of_other_things(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is in use" in str(train(tmp_path).exception)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_responses_are_the_targets_own_and_survive_a_cut_line(builtin_causal, tmp_path):
    path, questions = tmp_path / "responses.jsonl", [p.question for p in PROBLEMS[:4]]
    prompts = list(map(builtin_causal.info.encode, questions))

    def responses():
        return regenerate(builtin_causal, prompts, 64, (), path, lambda done: None)

    expected = [runners.generate(builtin_causal, q, "autoregressive").token_ids for q in questions]
    assert responses() == expected
    whole = path.read_text()
    path.write_text(whole[:-20])
    assert (responses(), path.read_text()) == (expected, whole)
    path.write_text("my notes")
    with pytest.raises(runners.InputError, match="is not a response"):
        responses()
    assert path.read_text() == "my notes"


def test_anchors_lie_in_the_response_at_random_or_on_a_grid():
    is_response, generator = torch.arange(14) >= 3, torch.Generator().manual_seed(0)
    assert sorted(draw_anchors(is_response, 99, generator).tolist()) == list(range(3, 13))
    assert sorted(draw_anchors(is_response, 99, generator, stride=4).tolist()) == [3, 7, 11]
    first, second = (set(draw_anchors(is_response, 4, generator).tolist()) for _ in range(2))
    assert len(first) == len(second) == 4
    assert first != second


def test_padding_a_batch_does_not_change_its_loss(qwen3):
    torch.manual_seed(0)
    drafter = DFlash(read_shape(DATA / "dflash" / "drafter"))
    features, blocks = [], []
    for length, anchors in [(9, [4, 7]), (20, [5, 6, 11, 18])]:
        tokens, is_response = torch.randint(30, (length,)), torch.arange(length) >= 4
        features.append(qwen3.network(tokens, None, 1, drafter.shape.feature_layers)[1])
        blocks.append(TrainingBlocks.at(torch.tensor(anchors), tokens, is_response, 4, 2.0))
    alone = [block_loss(drafter, qwen3.network, [features[n]], [blocks[n]])[0] for n in (0, 1)]
    torch.testing.assert_close(block_loss(drafter, qwen3.network, features, blocks)[0], sum(alone))


def test_the_causal_model_trains_repeatably(tmp_path, builtin_causal):
    for name in ("first", "second"):
        options = ["--causal", "--out", str(tmp_path / name), "--steps", "2", "--batch-size", "2"]
        assert CliRunner().invoke(app, ["train", "model", *options]).exit_code == 0
    assert weights(tmp_path / "first") == weights(tmp_path / "second")
    assert runners.load_model(tmp_path / "first").info.shape == builtin_causal.info.shape
