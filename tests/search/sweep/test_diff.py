"""Which prompts broke: `search diff`, and the examples' columns in exports."""

import json
from itertools import islice

import pandas as pd
import pytest

import search
from runners import InputError
from runners.tasks.chains import chains
from search.replay.recorded import read_decodes, table_of
from tests.dashboards.support import command, plotted

ROWS = [
    {"prompt": c.question, "answer": str(c.values[-1]), "Steps": len(c.values), "tags": [n, "x"]}
    for n, c in enumerate(islice(chains("test"), 24))
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    (folder / "data.json").write_text(json.dumps(ROWS))
    task = {"name": "file", "data": str(folder / "data.json"), "scorer": "number", "gen_length": 64}
    space = {"model": "builtin", "task": task, "samplers": {"llada": {"steps": [2, 3]}}}
    space["baselines"] = {"slow": {"sampler": "fast_dllm", "threshold": 0.95, "cache": "none"}}
    space["search"] = {"strategy": "grid", "examples": 4, "confirm": 4}
    return search.launch(space | {"workers": {"ray": False, "batch_size": 4}}, out=folder / "run")


@pytest.mark.parametrize("ending", ["csv", "json", "parquet"])
def test_exports_describe_each_example_and_still_replay(run, tmp_path, ending):
    command("export", run.folder, "--examples", "-o", path := tmp_path / f"table.{ending}")
    table = getattr(pd, f"read_{ending}")(path)
    for row in table.to_dict("records"):
        source = ROWS[int(row["example"].removeprefix("test/"))]
        assert (row["prompt"], int(row["reference"])) == (source["prompt"], int(source["answer"]))
        assert (row["data.steps"], json.loads(row["data.tags"])) == (
            source["Steps"],
            source["tags"],
        )
    assert list(table_of(read_decodes(path)).domain.axes["llada"]) == ["steps"]


def test_a_diff_lists_just_what_the_baseline_gets_right_and_the_trial_wrong(run):
    decodes = run.decodes()
    both = decodes.query("label == 'slow'").merge(decodes[decodes.trial == 0], on="example")
    expected = both[both.correct_x & ~both.correct_y].set_index("example")
    rows = json.loads(command("diff", run.folder, "--trial", 0, "--format", "json"))
    assert sorted(row["example"] for row in rows) == sorted(expected.index) != []
    text = command("diff", run.folder, "--trial", 0)
    for row in rows:
        first, second, at = row["baseline_output"], row["output"], row["first_difference"]
        assert [first, second] == list(expected.loc[row["example"], ["output_x", "output_y"]])
        assert first[:at] == second[:at] and first[at : at + 1] != second[at : at + 1]
        assert all(
            line in text for part in (row["prompt"], first, second) for line in part.split("\n")
        )
    assert "0 are newly wrong" in command("diff", run.folder, "--trial", 0, "--against", 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--trial", 9], "no trial 9"),
        (["--against", "slwo"], "'slow'"),
        (["--score", "f1"], "no score"),
    ],
)
def test_a_diff_of_what_is_not_there_is_refused(run, flags, message):
    with pytest.raises(InputError, match=message):
        command("diff", run.folder, *flags)


def test_the_confidence_figure_has_the_tokens_text(run, tmp_path):
    data = plotted(tmp_path, run.folder, "--kind", "confidence", "--trial", 0)
    decodes = run.decodes()
    stored = decodes[decodes.trial.eq(0) & decodes.example.eq(data.example[0])].output.item()
    svg = (tmp_path / "figure.svg").read_text()
    data = pd.read_csv(tmp_path / "figure.csv", dtype={"token": str}, keep_default_na=False)
    tokens = data.query("kind == 'result'").token.str.removeprefix("'")
    assert "".join(tokens).startswith(stored)
    assert tokens.iloc[0].strip() in svg
