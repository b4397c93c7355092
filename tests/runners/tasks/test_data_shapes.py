"""Own data in the shapes that people keep it in: choices, chats, lists and odd quoting."""

import json

import pandas as pd
import pytest

from runners import InputError, score
from runners.tasks import TASKS
from runners.tasks.prompts import first_problems
from tests.runners.tasks.support import load, pairs
from tests.support import DATA

FILES = DATA / "own_data"
ASKED = "Which is a fruit?\nA. slate\nB. plum\nC. iron\nAnswer:"
CHOICES = ["slate", "plum", "iron"]
SYSTEM = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 5?"}]


def sample(name, **options):
    return pairs(TASKS["file"].parse({"data": FILES / name, **options}).load())


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("quoted_spaces.csv", {}, [("    return x +  ", "1"), ("Q: 2+2? A: ", "4")]),
        (
            "numbers.jsonl",
            {},
            [("Python version?", "3.10"), ("Price?", "2.50"), ("ok?", "true")],
        ),
        ("dup_case.csv", {}, [("Capital of France?", "Paris")]),
        ("leading_quote.tsv", {}, [('"Bonjour" means what?', "hello")]),
        ("excel_cp1252.csv", {"encoding": "cp1252"}, [("Café or tea?", "Café")]),
        ("both_columns.csv", {"prompt_column": "Question"}, [("What is 2+2?", "4")]),
        ("messages.jsonl", {}, [("What is 2 plus 5?", "7")]),
        ("list_answers.jsonl", {}, [("What is frozen water called?", "ice")]),
    ],
)
def test_a_file_is_read_as_it_was_meant(name, options, expected):
    assert sample(name, **options)[: len(expected)] == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("both_columns.csv", {}, "Both 'prompt' and 'question' .* task.prompt_column"),
        ("trailing_comma_header.csv", {}, "csv:2: The row has 3 cells"),
        ("excel_cp1252.csv", {}, "csv:2: .* task.encoding"),
        ("excel_cp1252.csv", {"encoding": "excel"}, "task.encoding: Unknown encoding 'excel'"),
    ],
)
def test_a_doubtful_file_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        sample(name, **options)


def test_the_encoding_is_no_part_of_the_protocol():
    for name in ("file", "gsm8k", "recall"):
        assert TASKS[name].parse({"encoding": "cp1252"}).protocol() == TASKS[name]().protocol()


def test_any_listed_answer_is_right():
    _, reference = sample("list_answers.jsonl")[1]
    assert [score("file", said, reference) for said in ("honey", "Wax", "ice")] == [1, 1, 0]


QUESTION = {"question": "Which is a fruit?"}
ARC = {"text": CHOICES, "label": ["1", "2", "3"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl(QUESTION | {"choices": CHOICES, "answer": 1})),
        ("a.jsonl", jsonl(QUESTION | {"options": CHOICES, "answer": "(b)"})),
        ("a.jsonl", jsonl(QUESTION | {"choices": CHOICES, "answer": "Plum"})),
        ("a.jsonl", jsonl(QUESTION | {"choices": ARC, "answerKey": "2"})),
        ("a.jsonl", jsonl(QUESTION | {"options": ["A)slate", "B)plum", "C)iron"], "answer": "B"})),
        ("a.jsonl", jsonl({"question": ASKED, "choices": CHOICES, "answer": "B"})),
        ("a.csv", "Question,A,B,C,D,Answer\nWhich is a fruit?,slate,plum,iron,,B\n"),
        ("a.csv", pd.DataFrame([QUESTION | {"choices": CHOICES, "answer": 1}]).to_csv()),
    ],
    ids=range(8),
)
def test_choices_are_asked_and_the_answer_is_their_letter(tmp_path, name, content):
    assert pairs(load(tmp_path / name, content)) == [(ASKED, {"answer": "B", "choices": CHOICES})]


def test_indices_count_from_one_where_only_that_fits(tmp_path):
    assert [reference["answer"] for _, reference in sample("choices.jsonl")] == list("BACD")
    splits = load(tmp_path / "a.csv", "question,A,B,answer\nx,yes,no,1\ny,yes,no,2\n")
    assert [example.reference["answer"] for example in splits.test] == ["A", "B"]


def test_columns_a_and_b_are_no_choices_unless_the_answer_names_one(tmp_path):
    assert pairs(load(tmp_path / "a.csv", "prompt,a,b,answer\n3+4,3,4,7\n")) == [("3+4", "7")]
    either = "prompt,a,b,answer\n1*0,1,0,0\n"
    with pytest.raises(InputError, match=r"index or its text.*task\.multiple_choice"):
        load(tmp_path / "a.csv", either)
    assert pairs(load(tmp_path / "a.csv", either, multiple_choice=False)) == [("1*0", "0")]
    with pytest.raises(InputError, match="jsonl:1: The answer 'E' is no"):
        load(tmp_path / "a.jsonl", jsonl(QUESTION | {"choices": CHOICES, "answer": "E"}))


def test_the_choice_that_an_output_makes():
    right = ["B", " b.", "(B)", "**B**", "B. plum", "plum", "A plum.", "I think it is B, not iron"]
    right += ["A is a rock. The answer is B.", r"\boxed{\text{B}}", "B\nSince C is a metal"]
    wrong = ["A", "", "slate", "B or C", "plum or iron", "A. slate\nB. plum", "Answer: C, not B"]
    reference = {"answer": "B", "choices": CHOICES}
    assert [said for said in right + wrong if score("file", said, reference)] == right


SHARED = [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "2 + 5?"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl({"messages": SYSTEM, "answer": 7})),
        ("a.jsonl", jsonl({"conversations": [*SHARED, {"from": "gpt", "value": "7"}]})),
        ("a.parquet", pd.DataFrame([{"prompt": SYSTEM, "answer": "7"}]).to_parquet()),
        ("a.csv", pd.DataFrame([{"messages": SYSTEM, "answer": "7"}]).to_csv()),
    ],
    ids=range(4),
)
def test_a_chat_goes_through_the_template_with_its_system_turn(llada, tmp_path, name, content):
    examples = load(tmp_path / name, content).test
    (problem,) = first_problems(TASKS["file"](), llada.info, examples, None)
    expected = llada.info.tokenizer.backend.apply_chat_template(SYSTEM, add_generation_prompt=True)
    assert (problem.token_ids, problem.example.reference) == (expected["input_ids"], "7")
    with pytest.raises(InputError, match="needs a model with a chat template"):
        first_problems(TASKS["file"](chat=False), llada.info, examples, None)


def test_only_the_first_of_several_user_turns_is_sent(tmp_path, caplog):
    splits = load(tmp_path / "a.jsonl", jsonl({"turns": ["Write.", "Again."]}))
    assert (pairs(splits), splits.scored) == ([("Write.", None)], False)
    assert "Only the first" in caplog.text


def test_sanitized_mbpp_keeps_its_imports():
    path = FILES / "mbpp_sanitized.json"
    task = TASKS["mbpp"].parse({"data": path, "shots": 0, "allow_code_execution": True})
    for example, row in zip(task.load().test, json.loads(path.read_text()), strict=True):
        assert row["prompt"] in example.prompt
        assert task.score(row["code"], example.reference)


def test_recall_composes_accents(llada, tmp_path):
    def examples(word):
        (tmp_path / "a.txt").write_text(f"the {word} is on the left of the hall", encoding="utf-8")
        task = TASKS["recall"].parse({"data": tmp_path / "a.txt", "gen_length": 2})
        return task.load_for_tokenizer(llada.info.tokenizer).test

    assert examples("cafe\u0301") == examples("caf\u00e9") != []


def only_example(tmp_path, row, **options):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    (example,) = TASKS["file"](data=path, **options).load().test
    return example


def test_a_system_column_beside_a_conversation_is_sent(tmp_path):
    turns = [{"from": "human", "value": "Sky?"}, {"from": "gpt", "value": "blau"}]
    example = only_example(tmp_path, {"system": "Use German.", "conversations": turns})
    assert [(turn["role"], turn["content"]) for turn in example.messages] == [
        ("system", "Use German."),
        ("user", "Sky?"),
    ]


@pytest.mark.parametrize("column", ["reward.truth", "completion"])
def test_an_answer_may_be_a_nested_field_or_a_list_of_messages(tmp_path, column):
    row = {"prompt": "3 + 4?", "reward": {"truth": 7}}
    row["completion"] = [{"role": "assistant", "content": "7"}]
    assert only_example(tmp_path, row, answer_column=column).reference == "7"
