"""`search train indicator`: the command over Ray, and its parts for every family."""

import json
import random
import shutil

import pytest
import torch

import runners
from runners import InputError
from runners.backends.messages import Chunk, Setup
from runners.models.artifacts import Artifact
from runners.models.indicator.files import Origin, indicator_bytes, read_indicator
from runners.models.indicator.matching import fingerprint
from runners.tasks import TASKS, Example
from runners.tasks.prompts import first_problems
from runners.training import loop
from runners.training.indicator.fitting import Fit, IndicatorRecipe
from runners.training.indicator.labelling import Labeller
from runners.training.indicator.shards import plan_shards
from runners.workers.worker import Worker
from tests.dashboards.support import command
from tests.runners.models.support import save_tiny
from tests.search.training.support import TRAIN, write_rows
from tests.support import DATA, run_search

TRAIN += ["--set=task.gen_length=24", "--set=workers.count=1", "--set=workers.batch_size=32"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("indicator") / "out"
    return out, run_search(*TRAIN, "--set=workers.ray=false", "--out", out, "--format=json")


def test_it_learns_and_reports_on_held_out_prompts(trained):
    out, done = trained
    assert "Training: 30 of 30" in done.stderr
    record = json.loads(done.stdout)
    held_out = record["held_out"]
    assert (record["trajectories"], held_out["prompts"]) == (180, 20)
    even = held_out["thresholds"][0]
    assert even["precision"] > held_out["positives"] / held_out["positions"] + 0.2
    assert even["recall"] > 0.5
    assert read_indicator(out).origin.training == record


def test_a_finished_indicator_is_reported_again_and_never_overwritten(trained):
    out = trained[0]
    before = (out / "indicator.safetensors").read_bytes()
    assert "On 20 held-out prompts" in command(*TRAIN, "--out", out)
    with pytest.raises(InputError, match="this command did not make it"):
        command(*TRAIN, "--out", out, "--seed=1")
    assert (out / "indicator.safetensors").read_bytes() == before


def test_its_trajectories_serve_again_and_give_the_same_file(trained, tmp_path, caplog):
    file = shutil.copytree(trained[0], tmp_path / "copy") / "indicator.safetensors"
    file.unlink()
    with caplog.at_level("INFO", "search"):
        command(*TRAIN, "--out", file)
    assert "Starting workers" not in caplog.text
    assert file.read_bytes() == (trained[0] / file.name).read_bytes()


def collected(source, folder, temperature=0.0):
    """A shard of four trajectories, as a worker makes them."""
    model = runners.load_model(source, "cpu")
    problems = first_problems(
        TASKS["arithmetic"](), model.info, [Example("", text, None) for text in ("a b", "c")], None
    )
    (shard,) = plan_shards(folder, problems, 4, "", 0)
    settings = {"gen_length": 8, "block_size": 4, "threshold": 0.5, "temperature": temperature}
    settings |= {"indicator": "builtin", "indicator_threshold": None}
    worker = Worker(Setup((Artifact(str(source)),), "cpu", "float32", 1, 3, (), ()))
    shard.write(worker.decode(Chunk("ni", settings, shard.prompts, shard.seeds, True)))
    return Labeller(model, temperature, 3), shard


def losses_of(fit, shard):
    losses = []
    fit.run([shard], lambda stage, done, total, figures: losses.append(figures["loss"]))
    return losses


@pytest.mark.parametrize("family", ["llada", "dream", "masked_lm"])
def test_every_family_trains_on_sampled_trajectories_and_decodes(family, tmp_path):
    source = save_tiny(tmp_path / "bert") if family == "masked_lm" else DATA / family
    labeller, shard = collected(source, tmp_path, temperature=2.0)
    prompts, trajectories = shard.read()
    assert prompts[0] == prompts[2]
    assert not torch.equal(trajectories.tokens[0], trajectories.tokens[2])
    assert (trajectories.order[:, :4].amax(1) < trajectories.order[:, 4:].amin(1)).all()

    fit = Fit(labeller, IndicatorRecipe(3, 8, 2, 0.01, 0), tmp_path / "checkpoint")
    assert len(losses_of(fit, shard)) == 3
    model, file = labeller.model, tmp_path / "indicator.safetensors"
    origin = Origin(model=family, fingerprint=fingerprint(model), training={})
    file.write_bytes(indicator_bytes(fit.indicator, origin))
    options = {"gen_length": 8, "indicator": file, "indicator_threshold": 0}
    assert runners.generate(model, "a b", "ni", **options).forward_passes == 1


@pytest.mark.parametrize("format_1", [False, True])
def test_a_resumed_fit_ends_as_an_unbroken_one(tmp_path, monkeypatch, format_1):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", -1)
    labeller, shard = collected(DATA / "llada", tmp_path)
    whole, broken = (Fit(labeller, IndicatorRecipe(5, 8, 1, 0.01, 0), tmp_path / n) for n in "ab")
    losses = losses_of(whole, shard)
    with pytest.raises(ZeroDivisionError):
        broken.run([shard], lambda *_: 1 / 0)
    if format_1:
        state = torch.load(tmp_path / "b")
        torch.save([state["step"], state["network"], *state["optimisers"]], tmp_path / "b")
    resumed = Fit(labeller, IndicatorRecipe(5, 8, 1, 0.01, 0), tmp_path / "b")
    assert losses_of(resumed, shard) == losses[1:]


def test_precision_and_recall_of_an_indicator_that_always_gives_the_same_score(tmp_path):
    labeller, shard = collected(DATA / "llada", tmp_path)
    fit = Fit(labeller, IndicatorRecipe(1, 8, 1, 0.01, 0), tmp_path / "checkpoint")
    head = fit.indicator.out_layer[1]
    head.weight.data.zero_()
    head.bias.data = torch.tensor([0.4, 0.6]).log()
    found = fit.measure([shard])
    lower, higher = found["thresholds"][:2]
    assert (lower["precision"], lower["recall"]) == (found["positives"] / found["positions"], 1)
    assert (higher["precision"], higher["recall"]) == (None, 0)


def test_a_shard_cut_short_is_collected_again(tmp_path):
    labeller, shard = collected(DATA / "llada", tmp_path)
    assert shard.is_collected
    indicator = read_indicator(DATA / "ni" / "indicator.pth").network
    assert all(labels.any() for _, labels in labeller.label(indicator, shard, random.Random(0)))
    shard.path.write_bytes(shard.path.read_bytes()[:-4])
    assert not shard.is_collected


def test_training_prompts_are_never_evaluated_on(tmp_path):
    write_rows(tmp_path / "train.jsonl", range(60), answer="1")
    write_rows(tmp_path / "test.jsonl", range(50, 70), answer="1")
    for task, count, searched in [
        (TASKS["arithmetic"](problems=300), 500, 300),
        (TASKS["file"](data=tmp_path), 25, 25),
    ]:
        splits, keys = task.load(), {example.key for example in task.training_examples(500)}
        assert len(keys) == count
        assert not keys & {
            e.key for e in [*splits.test, *splits.confirm, *splits.search[:searched]]
        }


def test_prompts_without_answers_need_no_training_split(tmp_path):
    task = TASKS["file"](data=write_rows(tmp_path / "prompts.jsonl", range(40)))
    keys = {example.key for example in task.training_examples(500)}
    assert keys
    assert not keys & {example.key for example in task.load().confirm}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task=file", "--set=task.data={test_only}"], "has 0 training prompts"),
        (["--set=search.trials=3"], "Only keys under"),
        (["--threshold=1.5"], "less than or equal to 1"),
        (["--temperature=nan"], "finite"),
        (["--block-size=7"], "7 does not divide"),
        (["--learning-rate=0"], "above 0"),
        (["--set=task.gen_length=4096"], "exceeds the 4096 positions"),
        (["--out={test_only}"], "Cannot write to"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, flags, message):
    test_only = write_rows(tmp_path / "test.jsonl", range(9), answer="1")
    with pytest.raises(InputError, match=message):
        command(*TRAIN, "--out", tmp_path / "out", *(f.format(test_only=test_only) for f in flags))
    assert list(tmp_path.iterdir()) == [test_only]
