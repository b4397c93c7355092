"""A matrix from its launch to its table, and a chosen setting taken elsewhere."""

import json
import subprocess
from zipfile import ZipFile

import pandas as pd
import pytest

import search
from runners import InputError, RunError
from search.cluster.bundle import write_bundle
from search.cluster.transfer import pack, unpack
from search.space.plan import load_plan
from search.stats.intervals import wilson
from search.sweep import cells, launch
from tests.dashboards.support import command, needs

# The task's right answer is any non-empty one, and the sampler's `skill` is its chance of that.
PLUGIN = """
import os, time
from pathlib import Path
from runners.samplers import Settings, sampler
from runners.tasks import Example, Splits, Task, task

class Planted(Settings):
    skill: float = 1.0
    passes: int = 1
    lucky: bool = False

@sampler("planted", Planted)
def decode(canvas, settings):
    assert settings.gen_length < 64, "too long"
    for _ in range(settings.passes):
        canvas.full_pass(slice(0, 1))
    chance = canvas.uniform(1).item() if settings.lucky else 0.5
    info, mark = canvas.model.info, vars(canvas.model.network).setdefault("mark", time.time_ns())
    canvas.answer[:] = info.eos_id
    for place, token in enumerate(info.encode("a = 4", False, False) * (chance < settings.skill)):
        canvas.answer[:, place] = token
    with open(os.environ["DECODES"], "a") as log:
        print(mark, settings.lucky, file=log)

@task("counting")
class Counting(Task):
    stop: str = "never"

    @property
    def stops(self):
        return (self.stop,)

    def load(self):
        examples = [Example(f"{n}", f"a = {n}", 0) for n in range(80)]
        return Splits.of(examples[:40], examples[40:])

    def score(self, output, reference):
        return bool(output)

@task("graded", scores={"errors": "lower"})
class Graded(Counting):
    def score(self, output, reference):
        return {"errors": 7 - len(output)}
"""


@pytest.fixture
def space(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(PLUGIN)
    monkeypatch.setenv("DECODES", str(tmp_path / "decodes"))
    monkeypatch.chdir(tmp_path)
    return {
        "name": "paper",
        "plugins": ["planted.py"],
        "model": "builtin",
        "task": {"name": "counting", "gen_length": 16},
        "samplers": {
            "tuned": {"sampler": "planted", "skill": [0.1, 0.9], "passes": [2, 3]},
            "lucky": {"sampler": "planted", "skill": 0.5, "lucky": True},
        },
        "baselines": {"slow": {"sampler": "planted", "passes": 6}},
        "objectives": ["accuracy", "forward_passes"],
        "search": {"strategy": "grid", "examples": 2, "confirm": 8, "timing": "measured"},
        "workers": {"ray": False},
    }


def decoded(folder):
    return pd.read_csv(folder / "decodes", sep=" ", names=["model", "lucky"])


def test_a_matrix_tunes_once_loads_once_and_averages_seeds_by_example(space, tmp_path, no_reports):
    space["matrix"] = {"task.stop": ["never", "="], "search.seed": [0, 1]}
    space["tune_on"] = {"task.stop": "never"}
    run = search.launch(space)
    assert decoded(tmp_path)["model"].nunique() == 1
    everything, whole = run.decodes(), run.table()
    later = everything.query("cell.str.endswith('seed=1')")
    assert set(later.query("passes_run > 0 and split == 'search'")["label"]) == {"lucky"}
    trials = run.trials().query("label == 'tuned'")
    assert list(trials.groupby("cell").size().sort_values()) == [1, 1, 1, 4]
    assert set(trials.tail(3)["skill"]) == {0.9}
    assert set(trials.tail(3)["passes"]) == {2}

    decodes = everything.query("split != 'search' and example.astype('int') < 40")
    assert set(decodes[decodes["cell"].str.startswith("stop==")]["output"]) == {"", "a "}
    table = whole.set_index(["task.stop", "label"]).loc["never"]
    lucky = decodes.query("label == 'lucky' and cell.str.startswith('stop=never')")
    by_example = lucky.groupby("example")["correct"].mean()
    assert 0.5 in set(by_example)
    span = wilson(by_example.mean(), 8)
    found = table.loc["lucky", ["examples", "seeds", "accuracy", "accuracy_low"]]
    assert list(found) == pytest.approx([8, 2, span.value, span.low])
    assert list(table["forward_passes"]) == [6, 2, 1]
    carried = whole[whole["task.stop"].eq("=")].set_index("label")
    assert carried.loc["tuned", "meets_rule"] and not carried.loc["lucky", "meets_rule"]
    seconds = decodes.query("cell.str.startswith('stop=never')").groupby("label")["seconds"].mean()
    assert table.loc["lucky", "speedup"] == pytest.approx(seconds["slow"] / seconds["lucky"])
    assert (later.query("split != 'search'")["seconds_spent"] > 0).all()  # All were timed there.

    before = len(decoded(tmp_path))
    assert search.launch(space).table().equals(whole)
    assert len(decoded(tmp_path)) == before

    tested = search.evaluate(space, examples=3)
    assert tested.folder == run.folder / "eval"
    assert list(tested.table().query("split == 'test'")["forward_passes"]) == [6, 2, 1] * 2
    with pytest.raises(InputError, match=r"(?s)is a matrix.*stop=never,seed=1"):
        command("pareto", run.folder)
    with pytest.raises(InputError, match="holds a matrix"):
        search.launch(space, overrides=["matrix=null"])

    unpack(pack(run.folder), tmp_path / "fetched")
    unpack(pack(run.folder), tmp_path / "fetched")
    assert search.load_run(tmp_path / "fetched").table().equals(whole)


@needs("pdflatex")
def test_the_table_names_data_sets_marks_the_best_and_survives_a_failed_cell(space, tmp_path):
    for name in ("capitals", "r_&_d"):
        rows = [{"prompt": f"a = {n}", "answer": "a = 4"} for n in range(4)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    space["task"], space["samplers"]["tuned"] = (
        {"name": "file"},
        {"sampler": "planted", "passes": 2},
    )
    files = ["capitals.jsonl", "r_&_d.jsonl"]
    space["matrix"] = {"task.gen_length": [64, 16], "task.data": files}
    with pytest.raises(RunError, match="2 of 4 cells failed"):
        search.evaluate(space, out="run")
    assert "2 of 4 cells finished" in command("status", "run")

    text = command("table", "run", "--metrics", "accuracy,passes", "--format", "markdown")
    heading, _, slow, tuned, lucky = text.splitlines()[2:7]
    assert "| capitals: Accuracy | capitals: Passes | r\\_&amp;\\_d: Accuracy" in heading
    assert (slow.count("**100.0%**"), tuned.count("**\\* 100.0% ?**")) == (2, 2)
    assert [line.count("**2.00**") for line in (slow, tuned, lucky)] == [0, 2, 0]
    assert lucky.count("\u00a7") == lucky.count("| 1.00 |") == 2  # It misses the rule.
    assert "Unfinished or missing: gen_length=64,data=capitals.jsonl" in text
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        command("table", "run", "--metrics", "acuracy")

    command("table", "run", "-o", "wide.tex")
    command("table", "run", "--columns", "none", "-o", "tall.tex")
    command("compare", "run/gen_length=16,data=capitals.jsonl", "tuned", "slow", "-o", "pair.tex")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    page += r"\input{wide}\input{tall}\input{pair}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", page], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_named_scores_keep_their_direction_and_their_own_columns(space, tmp_path):
    space["matrix"] = {
        "task": ["counting", {"name": "graded", "objectives": ["score.errors", "forward_passes"]}]
    }
    run = search.evaluate(
        space | {"samplers": {"mute": {"sampler": "planted", "skill": 0}}}, examples=4
    )
    text = command(
        "table",
        run.folder,
        "--metrics",
        "accuracy,score.errors,score.errors_difference",
        "--format",
        "markdown",
    )
    heading, _, slow, mute = text.splitlines()[2:6]
    assert heading == "| Method | counting: Accuracy | graded: errors | graded: \u0394 errors |"
    assert ("100.0%**" in slow, "2.00**" in slow, "| 7.00" in mute) == (True, True, True)
    rows = json.loads(command("compare", run.folder / "graded", "mute", "slow", "--format", "json"))
    (nearest,) = (r for r in rows if (r["metric"], r["kind"]) == ("forward_passes", "nearest"))
    assert (nearest["matched_on"], nearest["from"], nearest["to"]) == ("score.errors", 7, 2)
    assert nearest["value"] == pytest.approx(1 / 6)


def test_a_matrix_with_a_failed_cell_still_gets_its_report(space, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "write_outputs", lambda run: None)
    space |= {"samplers": {"planted": {}}, "matrix": {"task.gen_length": [16, 64]}}
    with pytest.raises(RunError, match="1 of 2 cells failed"):
        search.launch(space, out="run")
    answer = (tmp_path / "run/report.html").read_text().split('id="methods"')[0]
    assert "failed in gen_length=64" in answer and "too long" in answer


def test_a_cell_reuses_the_search_of_the_runs_that_match_it(space, no_reports):
    space |= {"samplers": {"tuned": space["samplers"]["tuned"]}, "baselines": {}}
    donor = search.launch(space, out="donor")
    run = search.launch(space | {"matrix": {"task.stop": ["never", "="]}}, reuse=donor.folder)
    paid = run.decodes().groupby(["cell", "split"])["passes_run"].sum().gt(0)
    assert list(paid.index[~paid]) == [("stop=never", "search")]


def test_a_cell_that_an_edit_has_not_reached_is_left_out_and_named(space):
    space |= {"samplers": {"planted": {"passes": 2}}, "matrix": {"task.gen_length": [16, 32]}}
    run = search.evaluate(space, examples=1)

    def interrupt(record):
        if record.getMessage().startswith("Cell 2"):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cells.log, "isEnabledFor", lambda level: True)
        patch.setattr(cells.log, "filters", [interrupt])
        search.evaluate(space, overrides=["samplers.planted.passes=3"], examples=1)
    assert list(run.table()["forward_passes"]) == [6, 3]
    assert "missing: gen_length=32" in " ".join(command("table", run.folder).split())


def test_a_carried_setting_that_breaks_a_constraint_is_measured_and_marked(space, no_reports):
    space["matrix"] = {"task.stop": ["never", "="]}
    space["tune_on"] = {"task.stop": "never"}
    space["constraints"] = {"accuracy": {"min": 0.9}}
    carried = search.launch(space).results().query("cell == 'stop==' and role == 'finalist'")
    assert carried.set_index("label")["feasible"].to_dict() == {"tuned": True, "lucky": False}
    assert carried["on_frontier"].equals(carried["feasible"])


def test_a_job_gets_every_cell_and_its_files(space, tmp_path, monkeypatch):
    (tmp_path / "mine.jsonl").write_text("{}")
    space["matrix"] = {"task": ["counting", {"name": "file", "data": "mine.jsonl"}]}
    space["tune_on"] = {"task": "mine"}
    plan = load_plan(space, for_cluster=True)
    entry = write_bundle(plan, tmp_path / "job.zip")
    ZipFile(tmp_path / "job.zip").extractall(tmp_path / "job")
    monkeypatch.chdir(tmp_path / "job")
    (tmp_path / "mine.jsonl").unlink()
    there = load_plan(entry)
    assert there.cells == plan.cells
    assert there.spaces[1].task.data.is_relative_to(tmp_path / "job")


def test_an_exported_setting_follows_overrides_and_an_evaluation_hides_no_sweep(
    tmp_path, no_reports
):
    space = {
        "model": "builtin",
        "task": {"name": "arithmetic", "problems": 50},
        "samplers": {"llada": {"block_size": 16, "temperature": 0.5}},
        "search": {"examples": 1, "confirm": 1, "seed": 5},
        "workers": {"ray": False},
    }
    run, chosen = search.launch(space, out=tmp_path / "run"), tmp_path / "chosen.yaml"
    command("pareto", run.folder, "-o", chosen)
    longer = search.evaluate(chosen, overrides=["task.gen_length=128"], examples=1, out=run.folder)
    assert list(longer.trials().loc[0, ["gen_length", "steps", "block_size"]]) == [128, 128, 16]
    assert list(run.pareto()["split"]) == ["confirm"]
    with pytest.raises(InputError, match="holds an evaluation"):
        search.launch(space, out=longer.folder)
    other = load_plan(chosen, ["task.name=gsm8k"]).task
    assert (other.gen_length, other.chat, other.shots) == (256, None, 5)

    stored = run.decodes().query("split == 'search'").iloc[0]
    prompt = load_plan(chosen).task.load().search[0].prompt
    written = json.loads(command("generate", chosen, prompt, "--format", "json"))
    assert (written["text"], written["forward_passes"]) == (stored["output"], 64)
    fewer = json.loads(command("generate", chosen, "a = 1", "--set", "steps=4", "--format", "json"))
    assert fewer["forward_passes"] == 4
