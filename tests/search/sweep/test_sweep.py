"""The real command, through real Ray and SQLite, on the built-in model."""

import io
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import optuna
import pandas as pd
import pytest

import runners
import search
from runners.tasks.arithmetic import Arithmetic
from search.stats.pareto import on_frontier
from tests.support import DATA, IN_PROCESS, environment, run_search

PARAMETERS = [
    "topology",
    "cache_strategy",
    "remask_ratio",
    "block_size",
    "merge_steps",
    "threshold",
]


def stored_decodes(folder):
    with closing(sqlite3.connect(folder / "study.db")) as database:
        timed = "SELECT d.*, seconds FROM dllm_decodes AS d JOIN dllm_timings ON id = decode"
        return set(database.execute(timed))


def load_study(folder, name):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{folder}/study.db")


def test_a_sweep_prints_its_frontier_and_leaves_its_files(finished_run):
    assert finished_run.stdout.startswith("Frontier: Built-in")
    assert "24 unseen examples" in finished_run.stdout
    assert "trials" in finished_run.stderr
    assert (finished_run.folder / "pareto.pdf").read_bytes().startswith(b"%PDF")
    assert "<html" in (finished_run.folder / "report.html").read_text()


def test_the_frontier_comes_from_examples_that_the_search_never_saw(finished_run):
    run = search.load_run(finished_run.folder)
    decodes, frontier = run.decodes(), run.pareto()
    searched, confirmed = (decodes[decodes.split == split] for split in ("search", "confirm"))
    assert not set(searched.example) & set(confirmed.example)
    assert len(frontier) > 0
    assert on_frontier(frontier[["accuracy", "seconds_per_example"]].to_numpy() * [1, -1]).all()
    for row in frontier.itertuples():
        own = confirmed[confirmed.trial == row.trial]
        assert (row.split, row.examples, len(own)) == ("confirm", 24, 24)
        assert row.accuracy == pytest.approx(own.correct.mean())
        assert row.tokens_per_second == pytest.approx(own.tokens.sum() / own.seconds.sum())
        assert row.accuracy_low <= row.accuracy <= row.accuracy_high
        assert row.tokens_per_second_low < row.tokens_per_second < row.tokens_per_second_high


def test_trials_are_distinct_and_see_the_same_examples_in_order(finished_run):
    run = search.load_run(finished_run.folder)
    trials, decodes = run.trials(), run.decodes().query("split == 'search'")
    assert len(trials) == len(trials.drop_duplicates(PARAMETERS)) == 16
    order = list(decodes[decodes.label == "Fast-dLLM"].example)
    for trial in trials.itertuples():
        assert list(decodes[decodes.trial == trial.trial].example) == order[: trial.examples]


def test_stored_outputs_are_what_the_sampler_gives(finished_run, builtin):
    task = Arithmetic()
    examples = {example.name: example for example in task.load().search}
    decodes = search.load_run(finished_run.folder).decodes()
    for row in (
        decodes.query("split == 'search' and sampler == 'scan'").iloc[::23].to_dict("records")
    ):
        example, settings = examples[row["example"]], {name: row[name] for name in PARAMETERS}
        out = runners.generate(builtin, example.prompt, "scan", gen_length=64, **settings)
        assert (row["output"], row["tokens"]) == (out.text, out.tokens)
        assert row["forward_passes"] == out.forward_passes
        assert row["correct"] == task.score(out.text, example.reference)


def test_study_db_alone_is_the_run_and_an_optuna_study(finished_run, tmp_path):
    shutil.copy(finished_run.folder / "study.db", tmp_path)
    trials, study = (
        search.load_run(tmp_path).trials(),
        load_study(tmp_path, "prefix_scan_arithmetic/search"),
    )
    assert [name.split()[0] for name in study.metric_names] == ["accuracy", "seconds_per_example"]
    for theirs, ours in zip(study.trials, trials.to_dict("records"), strict=True):
        assert theirs.params == {name: ours[name] for name in PARAMETERS}
        assert theirs.state.name == ours["state"]
        assert ours["state"] == ("COMPLETE" if ours["examples"] == 16 else "PRUNED")
        assert theirs.values == [ours["accuracy"], ours["seconds_per_example"]]
    assert {trial.user_attrs["examples"] for trial in study.best_trials} == {16}


def test_the_same_command_again_decodes_nothing(finished_run, tmp_path):
    folder = shutil.copytree(finished_run.folder, tmp_path / "run")
    again = run_search(*finished_run.arguments, IN_PROCESS, "--out", folder)
    assert again.stdout.split("To continue")[0] == finished_run.stdout.split("To continue")[0]
    assert stored_decodes(folder) == stored_decodes(finished_run.folder)
    states = {
        trial.state.name for trial in load_study(folder, "prefix_scan_arithmetic/search").trials
    }
    assert "RUNNING" not in states


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (f"model={DATA / 'llada'}", "model.weights changed"),
        ("task.chat=false", "task.chat changed"),
    ],
)
def test_results_of_another_model_or_protocol_are_never_mixed_in(
    finished_run, tmp_path, change, message
):
    folder = shutil.copytree(finished_run.folder, tmp_path / "run")
    with pytest.raises(runners.InputError, match=message):
        search.launch("prefix_scan_arithmetic", overrides=[change], out=folder)
    assert (folder / "study.db").read_bytes() == (finished_run.folder / "study.db").read_bytes()


def test_a_space_is_exhausted_then_widened_and_keeps_its_results(tmp_path):
    def launch(thresholds, options):
        (tmp_path / "space.yaml").write_text(
            "model: builtin\ntask: arithmetic\nsamplers:\n"
            f"  scan: {{block_size: 4, cache_strategy: [dfs, bfs], threshold: {thresholds}}}\n"
            f"  fast: {{sampler: fast_dllm, cache: [none, dual]}}\nsearch: {options}\n"
        )
        run_search("launch", "space.yaml", IN_PROCESS, cwd=tmp_path)
        return search.load_run(tmp_path / "runs" / "space")

    run = launch([0.5, 0.9], "{strategy: tpe, trials: 50, examples: 3, confirm: 0}")
    before = stored_decodes(run.folder)
    # With no local pass, the cache strategy changes nothing: 4 ways to decode, not 6.
    assert (len(run.trials()), len(before)) == (4, 4 * 3)
    assert set(run.pareto().split) == {"search"}

    run = launch([0.9, 0.7, 0.5], "{strategy: grid, examples: 4, confirm: 0}")
    after, trials = stored_decodes(run.folder), run.trials()
    assert before < after
    assert (len(trials), trials.same_as.count(), len({row[0] for row in after})) == (8, 3, 5 * 4)
    assert [t.state.name for t in load_study(run.folder, "space/search").trials] == ["COMPLETE"] * 8


def test_eval_agrees_with_confirmation(finished_run, tmp_path):
    done = run_search(
        *("eval", "--sampler", "fast_dllm", "--set", "threshold=0.9", "--examples", 24),
        *("--format", "json", IN_PROCESS),
        cwd=tmp_path,
    )
    (row,) = json.loads(done.stdout)
    confirmed = search.load_run(finished_run.folder).results().set_index("label").loc["Fast-dLLM"]
    assert (row["split"], row["examples"]) == ("test", 24)
    assert (row["accuracy"], row["forward_passes"]) == (
        confirmed.accuracy,
        confirmed.forward_passes,
    )
    assert "saw 0 of these" in done.stderr
    (trial,) = search.load_run(next(tmp_path.glob("runs/*"))).trials().to_dict("records")
    assert (trial["state"], trial["examples"]) == ("COMPLETE", 24)
    assert trial["tokens_per_second"] == pytest.approx(row["tokens_per_second"])


def test_exports(finished_run, tmp_path):
    trials = pd.read_csv(io.StringIO(run_search("export", finished_run.folder).stdout))
    assert {"trial", "state", "sampler", *PARAMETERS, "examples", "accuracy"} <= set(trials)
    assert list(trials.trial) == list(range(16))
    run_search("export", finished_run.folder, "--examples", "-o", tmp_path / "decodes.parquet")
    decodes = pd.read_parquet(tmp_path / "decodes.parquet")
    assert len(decodes) == len(stored_decodes(finished_run.folder))
    assert {"split", "example", "correct", "tokens", "seconds", "forward_passes", "output"} <= set(
        decodes
    )


def test_reading_a_run_imports_neither_torch_nor_ray(finished_run, tmp_path):
    folder = str(finished_run.folder)
    commands = [
        *(["--help"], ["status", folder], ["pareto", folder], ["export", folder]),
        ["plot", folder, "-o", str(tmp_path / "figure.pdf")],
    ]
    script = (
        "import sys\nfrom search.cli import app\n"
        f"for command in {commands}: app(command, standalone_mode=False)\n"
        "assert not {'torch', 'ray', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=environment(),
        capture_output=True,
        text=True,
        check=True,
    )
    assert "prefix_scan_arithmetic: finished" in done.stdout


def test_dry_run_prints_the_cost_and_starts_nothing(tmp_path):
    done = run_search("launch", "prefix_scan_llada", "--dry-run", cwd=tmp_path)
    assert "972 points" in done.stdout
    assert "decodes" in done.stdout
    assert not list(tmp_path.iterdir())


def test_bad_input_exits_with_status_2(tmp_path):
    done = run_search(
        "launch", "prefix_scan_arithmetic", "--set", "search.trails=3", cwd=tmp_path, status=2
    )
    assert "Did you mean 'trials'?" in done.stderr
    assert not done.stdout
    assert not list(tmp_path.iterdir())
