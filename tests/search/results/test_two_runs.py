"""Two checkpoints' runs on the same examples, rows that repeat a prompt, and what exports say."""

import io
import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import search
from runners import InputError, RunError
from runners.common.files import write_output
from runners.tasks import Example, Splits
from search.console import set_flag
from search.results.two_runs import compare_runs
from search.space.layers import read_override
from tests.dashboards.support import command
from tests.parrot import parrot
from tests.support import run_search

ANSWERS = ["red"] * 14 + ["blue"] * 2 + ["green"] * 4
ROWS = [{"prompt": f"Colour {n}?", "answer": answer} for n, answer in enumerate(ANSWERS)]


def evaluate(folder, name, reply, rows, **options):
    """Measure a model that always gives `reply`."""
    (data := folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    space = {"model": parrot(folder / reply, {"reply": [reply]}), "workers": {"ray": False}}
    space["task"] = {"name": "file", "data": str(data), "gen_length": 2, **options}
    return search.evaluate(space | {"samplers": {"autoregressive": {}}}, out=folder / name)


def table(*arguments):
    return pd.read_csv(io.StringIO(command(*arguments, "--format", "csv")))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second has the rows in another order, and one that the first lacks."""
    folder, more = tmp_path_factory.mktemp("two"), [{"prompt": "More?", "answer": "blue"}]
    return (
        evaluate(folder, "tuned", "red", ROWS).folder,
        evaluate(folder, "base", "blue", more + ROWS[::-1]).folder,
    )


def test_compare_gives_the_paired_difference_and_no_speed(runs):
    (row,) = table("compare", *runs).to_dict("records")
    assert (row["metric"], row["examples"]) == ("accuracy", 20)
    assert [row[name] for name in ("a_value", "b_value", "value")] == pytest.approx([0.7, 0.1, 0.6])
    # Bonett and Price's interval for 14 won and 2 lost, of 20.
    assert [row["low"], row["high"]] == pytest.approx([0.2440, 0.8469], abs=1e-4)
    assert row["finding"] == "tuned scores better"
    text = " ".join(command("compare", *runs).split())
    assert all(part in text for part in ("+60.0", "[+24.4, +84.7]", "Speeds are not compared"))


def test_diff_lists_what_one_run_gets_wrong_and_the_other_right(runs):
    rows = table("diff", *runs)
    assert list(rows.prompt) == ["Colour 14?", "Colour 15?"]
    assert set(zip(rows.output, rows.baseline_output, strict=True)) == {("red", "blue")}
    text = command("diff", *runs[::-1])
    assert "14 are newly wrong, and 2 newly right" in text and "-60.0 [-84.7, -24.4]" in text


def test_runs_that_cannot_be_paired_are_refused(runs, tmp_path):
    with pytest.raises(InputError, match="Name two runs"):
        compare_runs(runs[0], runs[0])
    other = evaluate(tmp_path, "other", "red", [{"prompt": "Else?", "answer": "red"}])
    with pytest.raises(InputError, match="no scored example in common"):
        compare_runs(runs[0], other.folder)
    lenient = evaluate(tmp_path, "lenient", "red", ROWS[:2], scorer="contains")
    with pytest.raises(InputError, match="different answers or scorers"):
        compare_runs(runs[0], lenient.folder)
    with pytest.raises(InputError, match="not timed together"):
        command("compare", *runs, "--at-speed", 10)


def test_two_cells_of_a_matrix_are_compared_on_unseen_examples(tmp_path):
    (data := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    models = [parrot(tmp_path / reply, {"reply": [reply]}) for reply in ("red", "green")]
    space = {"model": models[0], "matrix": {"model": models}, "workers": {"ray": False}}
    space |= {"task": {"name": "file", "data": str(data), "gen_length": 2}}
    space |= {"samplers": {"autoregressive": {}}, "search": {"examples": 4, "confirm": 6}}
    run = search.launch(space, out=tmp_path / "run")
    scores = run.results().set_index("cell").accuracy
    (row,) = compare_runs(*(run.folder / cell for cell in scores.index)).rows.to_dict("records")
    assert (row["examples"], row["a_split"]) == (6, "confirm")
    assert row["value"] == pytest.approx(scores.iloc[0] - scores.iloc[1]) != 0


def test_every_row_counts_and_a_repeated_prompt_is_decoded_once(tmp_path):
    earlier = evaluate(tmp_path, "run", "red", [ROWS[-1], *ROWS[:4]])
    assert earlier.results().accuracy[0] == pytest.approx(0.8)
    # The same folder goes on, as does one from a release that counted each prompt once.
    for name in ("run", "new"):
        run = evaluate(tmp_path, name, "red", [ROWS[-1]] * 16 + ROWS[:4])
        assert (run.results().accuracy[0], run.results().examples[0]) == (pytest.approx(0.2), 20)
        assert run.decodes().seconds_spent.gt(0).sum() == 5
        assert "Decodes:  5," in command("status", run.folder)
    rescored = evaluate(tmp_path, "run", "red", ROWS[:4], scorer="contains")
    assert "Decodes:  5," in command("status", rescored.folder)


def test_a_repeated_prompt_stays_in_one_split_and_moves_no_other_row():
    once = [Example(str(n), f"Prompt {n}", n) for n in range(40)]
    before, after = Splits.of(once), Splits.of(once + once[:10] * 3)
    assert len(after.search) + len(after.confirm) == len(after.test) == 70
    for old, new in ((before.search, after.search), (before.confirm, after.confirm)):
        assert {example.key for example in old} == {example.key for example in new}
        assert [example for example in new if example.reference >= 10] == [
            example for example in old if example.reference >= 10
        ]


def test_exports_say_that_a_built_in_model_is_a_toy(runs, tmp_path):
    space = {"model": "builtin", "task": "arithmetic", "samplers": {"llada": {"steps": 1}}}
    toy = search.evaluate(space | {"workers": {"ray": False}}, examples=2, out=tmp_path).folder
    for arguments in (["export", toy], ["export", toy, "--examples"], ["pareto", toy]):
        assert set(table(*arguments).model_note) == {"Built-in toy model"}
    exported = table("export", runs[0])
    assert "model_note" not in exported and exported.model[0].endswith("red")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_is_named(runs, tmp_path):
    for verb, name in {"report": "a.html", "plot": "b.pdf", "export": "c.parquet"}.items():
        (tmp_path / name).symlink_to("/dev/full")
        with pytest.raises(RunError, match=f"{name}: the disk is full"):
            command(verb, runs[0], "-o", tmp_path / name)
    done = run_search("export", runs[0], "-o", tmp_path / "c.parquet", status=1)
    assert "the disk is full" in done.stderr


def test_a_write_that_fails_keeps_the_earlier_file(tmp_path):
    import resource

    (path := tmp_path / "report.html").write_bytes(b"whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        with pytest.raises(RunError, match=r"report\.html"):
            write_output(path, b"more than there is room for")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"whole"]


@pytest.mark.parametrize("path", ["runs/a", "a b$(touch P3)", "it's #1: [new]", "1e3"])
def test_a_printed_flag_gives_back_its_path(path):
    _, override = shlex.split(set_flag("model", path))
    assert read_override(override)[1].value == path
