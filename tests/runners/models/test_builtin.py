"""The shipped model and its task must show a real trade-off."""

import json
from collections import Counter
from dataclasses import asdict
from itertools import islice

import pytest
from typer.testing import CliRunner

import runners
from runners.generation import decode_batch
from runners.models.checkpoint import BUILTIN
from runners.samplers import SAMPLERS
from runners.tasks.arithmetic import Arithmetic
from runners.tasks.chains import ANSWER_LENGTH, Chain, chains
from runners.training.builtin.fitting import Recipe
from search.cli import app

PROBLEMS = 100


@pytest.fixture(scope="module")
def measure(builtin):
    task = Arithmetic(problems=PROBLEMS)
    examples = task.load().test
    prompts = [builtin.info.encode(example.prompt) for example in examples]

    def accuracy_and_passes(name, **options):
        sampler = SAMPLERS[name]
        settings = sampler.settings.parse({"gen_length": task.gen_length, **options})
        outs = []
        for start in range(0, PROBLEMS, 10):
            outs += decode_batch(builtin, prompts[start : start + 10], sampler, settings, [0] * 10)
        solved = sum(
            task.score(out.text, e.reference) for out, e in zip(outs, examples, strict=True)
        )
        return solved / PROBLEMS, sum(out.forward_passes for out in outs) / PROBLEMS

    return accuracy_and_passes


def test_one_token_per_pass_solves_most_and_a_single_pass_few(measure):
    assert measure("llada")[0] >= 0.85
    assert measure("llada", steps=1)[0] <= 0.30


def test_threshold_decoding_needs_many_passes(measure):
    assert measure("fast_dllm", block_size=64, cache="none", threshold=0.9)[1] >= 8


def test_scan_settings_matter(measure):
    good, _ = measure("scan", topology="kogge_stone", cache_strategy="index", remask_ratio=0.9)
    poor, _ = measure("scan", block_size=4, remask_ratio=0.1, threshold=0.5)
    assert good - poor >= 0.30


def test_a_problem_and_its_working():
    chain = Chain(47, (" + 8", " * 3", " reversed", " - 9"))
    assert chain.question == (
        "Work modulo 100.\na = 47\nb = a + 8\nc = b * 3\nd = c reversed\ne = d - 9\nWhat is e?"
    )
    assert chain.solution == (
        "b = a + 8 = 55\nc = b * 3 = 65\nd = c reversed = 56\ne = d - 9 = 47\nAnswer: 47"
    )
    assert runners.score("arithmetic", chain.solution, 47)
    assert not runners.score("arithmetic", "e = d - 9 = 47\nAnswer: 48\nAnswer: 47", 47)


def test_guessing_earns_under_2_percent():
    problems = list(islice(chains("train"), 10_000))
    best_constant = Counter(chain.values[-1] for chain in problems).most_common(1)[0][1]
    echoing_the_start = sum(chain.values[-1] == chain.start for chain in problems)
    assert max(best_constant, echoing_the_start) / len(problems) < 0.02


def test_evaluation_problems_never_occur_in_training():
    splits = Arithmetic().load()
    searched, tested = ({e.prompt for e in split} for split in (splits.search, splits.test))
    assert not searched & tested
    # Training draws only from its own pool, and a problem's pool follows from its text.
    for pool, prompts in (("search", searched), ("test", tested)):
        for chain in islice(chains(pool), 200):
            assert chain.question in prompts
            assert Chain(chain.start, chain.operations).pool == pool
    assert {chain.pool for chain in islice(chains("train", seed=3), 2000)} == {"train"}
    assert Arithmetic(problems=10).load().search == splits.search[:10]


def test_answers_vary_in_length_and_fit(builtin):
    encode = builtin.info.tokenizer.encode
    lengths = {len(encode(chain.solution, chat=False)) for chain in islice(chains("test"), 200)}
    assert len(lengths) > 5
    assert max(lengths) < ANSWER_LENGTH


def test_the_shipped_model_is_small_and_has_the_default_recipe():
    folder = BUILTIN["builtin"]
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 8e6
    assert json.loads((folder / "recipe.json").read_text()) == asdict(Recipe())


def test_training_is_repeatable_and_writes_a_loadable_model(tmp_path, builtin):
    def train(name):
        options = ["--out", str(tmp_path / name), "--steps", "3", "--batch-size", "4"]
        return CliRunner().invoke(app, ["train", "model", *options])

    assert train("first").exit_code == train("second").exit_code == 0
    first, second = (runners.load_model(tmp_path / name).info for name in ("first", "second"))
    assert first.checkpoint.identity() == second.checkpoint.identity()
    assert first.shape == builtin.info.shape
    assert isinstance(train("first").exception, runners.InputError)  # it never overwrites


def test_the_generate_command():
    chain = Chain(47, (" + 8", " * 3", " - 2", " - 9"))
    options = ["--sampler", "fast_dllm", "--set", "gen_length=64"]
    assert (
        CliRunner().invoke(app, ["generate", chain.question, *options]).stdout
        == chain.solution + "\n"
    )
