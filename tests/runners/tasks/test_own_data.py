import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runners import InputError
from runners.tasks import TASKS
from tests.runners.tasks.support import load, pairs

PAIRS = [("What is 2, plus 3?", "5"), ('A café; say "six"\nplease', "6")]
ROWS = [{"prompt": prompt, "answer": int(answer)} for prompt, answer in PAIRS]
CSV = 'prompt,answer\n"What is 2, plus 3?",5\n"A café; say ""six""\nplease",6\n'
SEMICOLONS = 'prompt;answer\nWhat is 2, plus 3?;5\n"A café; say ""six""\nplease";6\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


SAVED = {
    "clean.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "utf16.csv": CSV.encode("utf-16"),
    "semicolons.csv": SEMICOLONS,
    "hint.csv": "sep=;\n" + SEMICOLONS,
    "tabs.TSV": SEMICOLONS.replace("t;a", "t\ta").replace(";5", "\t5").replace(";6", "\t6"),
    "blank rows.csv": "\n" + CSV.replace("5\n", "5\n\n,\n") + ",\n\n",
    "header case.csv": CSV.replace("prompt,answer", " Prompt , ANSWER "),
    "title.csv": "Prompt\nExported Monday; draft,\n\n" + CSV,
    "trailing commas.csv": CSV.replace("answer\n", "answer,,\n").replace("5\n", "5,,,\n"),
    "joined.csv": CSV.replace("5\n", "5\nprompt,answer\n"),
    "clean.jsonl": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode(), mtime=0),
    "pasted.jsonl": f"```json\n{JSONL}```\n",
    "lines.json": JSONL.replace('"prompt"', '"Question"').replace("5}", "5.0}"),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "table.parquet": pd.DataFrame(ROWS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_same_examples(tmp_path, name):
    assert pairs(load(tmp_path / name, SAVED[name])) == PAIRS


TEXT = st.text('ab ,;|\t"\né\u2028', max_size=12).map("<{}>".format)


@given(st.dictionaries(TEXT, TEXT, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_pandas_writes_is_read_back(tmp_path_factory, table, delimiter):
    content = pd.DataFrame(table.items(), columns=["Q", "Gold answer"]).to_csv(sep=delimiter)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    splits = load(path, content, prompt_column="q", answer_column="gold answer")
    assert pairs(splits) == list(table.items())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt,answer\nx,1\ny, z,2\n", "a.csv:3: The row has 3 cells"),
        ("a.csv", 'prompt,answer\nx,1\n"y,2\nz,3\n', "a.csv:3: A double quote is left open"),
        ("a.csv", CSV + "z,\n", "a.csv:5: 'answer' is empty"),
        ("a.csv", "prompt,answer,Answer\nx,1,2\n", "a.csv:1: Two columns are named 'answer'"),
        ("a.csv", "\ntext,label\nx,1\n", "a.csv:2: Found no header row that names 'prompt'"),
        ("a.csv", "prompt,answer\nx,1\nx,2\n", "a.csv:3: The same prompt has another .*a.csv:2"),
        ("a.csv", "prompt,answer\n", "has no rows"),
        ("a.csv", CSV.encode("cp1252"), "a.csv:3: not UTF-8.*task.encoding"),
        ("a.csv", "prompt;answer\nx;1,5\n", "a.csv:2: .*a point for decimals, not '1,5'"),
        ("a.csv", 'prompt,answer\nx,"0,125"\n', "a.csv:2: .*a point for decimals"),
        ("a.csv", "prompt;answer\nx;1.250\n", "a.csv:2: .*thousands or a decimal"),
        ("a.jsonl", JSONL + "\n{'prompt': 1}\n", "a.jsonl:4: Not valid JSON"),
        ("a.jsonl", JSONL + '{"prompt": "z"}\n', "a.jsonl:3: There is no 'answer'"),
        ("a.jsonl", JSONL + "[1]\n", "a.jsonl:3: Expected an object"),
        ("a.jsonl", '{"prompt": [{"role": "user"}]}', "a.jsonl:1: 'prompt' should be text"),
        ("a.jsonl", '{"text": "x", "label": 1}', "prompt_column to one of: text, label"),
        ("a.jsonl", '{"prompt": "\\ud83d"}', "a.jsonl:1: .*surrogate"),
        ("a.json", "[" * 100_000, "a.json:1: Cannot read this JSON"),
        ("a.parquet", CSV, "Not a readable Parquet file"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:30], "Cannot read"),
        ("a.xlsx", "PK", "Save the data as one of"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path / name, content, scorer="number")


def test_numbers_are_read_in_the_usual_spellings(tmp_path):
    written = ['"$1,200.50"', "1.0", "1E-07", "100", "\u22123", "2 + 2 = 4 #### 4"]
    content = "prompt,answer\n" + "".join(f"q{n},{text}\n" for n, text in enumerate(written))
    splits = load(tmp_path / "a.csv", content, scorer="number")
    assert [e.reference for e in splits.test] == ["1200.5", "1", "0.0000001", "100", "-3", "4"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", 'prompt\nOne, two\n"Three"\n'), ("a.json", '["One, two", "Three"]')],
)
def test_prompts_alone_are_marked_as_not_scored(tmp_path, name, content):
    splits = load(tmp_path / name, content)
    assert (pairs(splits), splits.scored) == ([("One, two", None), ("Three", None)], False)


def test_an_answer_column_that_was_named_must_be_there(tmp_path):
    with pytest.raises(InputError, match="There is no 'gold'"):
        load(tmp_path / "a.csv", CSV, answer_column="gold")


def test_another_scorer_scores_again_under_the_same_protocol():
    exact, number = (TASKS["file"].parse({"scorer": name}) for name in ("exact", "number"))
    assert exact.protocol() == number.protocol()
    assert exact.scorer_version() != number.scorer_version()
