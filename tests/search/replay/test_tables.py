"""Replay tables as people keep them."""

import pandas as pd
import pytest

from dashboards.render.formats import serialise
from runners import InputError
from search.replay.recorded import read_decodes, table_of
from tests.support import DATA

TABLES = DATA / "replay"
ORIGINAL = (TABLES / "original.csv").read_text()


def content(path):
    table = table_of(read_decodes(path))
    return [
        (p.sampler, p.parameters, table.records[p.config].tolist()) for p in table.domain.points
    ]


def written(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, newline="")
    return content(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["sep-line", "space-after-separator", "title-rows", "value-case"])
def test_a_saved_table_gives_what_the_original_does(name):
    assert content(TABLES / f"{name}.csv") == content(TABLES / "original.csv")


@pytest.mark.parametrize(
    "edit", [("fast_dllm", "Fast-dLLM"), ("prefix", "PREFIX"), ("q0", "Q0"), (",16,", ",16.0,")]
)
def test_another_spelling_is_the_same_value(tmp_path, edit):
    assert written(tmp_path, ORIGINAL.replace(*edit, 1)) == content(TABLES / "original.csv")


def test_spellings_that_both_have_an_example_stay_apart(tmp_path):
    text = "sampler,file,example,correct,tokens,seconds\nmine,a.pt,0,1,9,1\nmine,A.pt,0,0,9,1\n"
    assert [parameters["file"] for _, parameters, _ in written(tmp_path, text)] == ["a.pt", "A.pt"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((",0.9,", ",high,"), "csv:5: threshold should be a number.* 'high'"),
        ((",16,", ",n/a,"), "csv:2: block_size should be a number"),
        ((",search,", ",serach,"), "csv:2: split should be"),
        ((",search,", ",,"), "csv:2: split should be"),
        (("fast_dllm", ""), "csv:2: 'sampler' is empty"),
    ],
)
def test_a_slip_is_refused_with_its_line(tmp_path, edit, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path, ORIGINAL.replace(*edit, 1))


def test_no_column_of_an_export_is_a_parameter_and_any_output_reads_back(tmp_path):
    table = pd.read_csv(TABLES / "original.csv")
    ours = ["prompt", "reference", "data.level", "extra.n", "score.f1", "tokens_fed"]
    table = table.assign(**dict.fromkeys([*ours, "passes_run", "seconds_spent"], table.index))
    table = table.assign(timing="measured", output='a\rb\r\n"c",\0')
    for columns in (table.columns, table.columns[::-1]):
        found = written(tmp_path, serialise(table[columns], "csv"))
        assert found == content(TABLES / "original.csv")
