"""The scorers against the benchmarks' own solutions, and against their publishers' labels."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

from runners import score
from runners.tasks.answers import last_box
from tests.support import BENCHMARKS, needs_benchmarks

pytestmark = needs_benchmarks


def read(name):
    with (gzip.open if name.endswith(".gz") else open)(BENCHMARKS / name, "rb") as file:
        return [json.loads(line) for line in file]


def run_all(task, pairs):
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda p: score(task, *p, allow_code_execution=True), pairs))


def test_gsm8k_agrees_with_every_label():
    test, graded = read("gsm8k/test.jsonl"), read("gsm8k/graded_outputs.jsonl")
    verdicts = [score("gsm8k", row["output"], test[row["test_row"]]["answer"]) for row in graded]
    assert verdicts == [row["is_correct"] for row in graded]
    assert len(verdicts) == 600


def test_math_agrees_with_every_label_but_a_wrong_one():
    graded = read("math500/graded_outputs.jsonl")
    differing = [r for r in graded if score("math", r["output"], r["answer"]) != r["is_correct"]]
    assert len(graded) == 291
    assert [(row["answer"], last_box(row["output"])) for row in differing] == [
        ("10{,}000", "10000")
    ]


def test_every_math500_solution_gives_its_answer():
    rows = read("math500/test.jsonl")
    assert [score("math500", row["solution"], row["answer"]) for row in rows] == [True] * 500
    assert [last_box(row["solution"]) for row in rows] == [row["answer"] for row in rows]


def test_every_canonical_humaneval_solution_passes():
    rows = read("humaneval/HumanEval.jsonl.gz")
    assert run_all("humaneval", [(row["canonical_solution"], row) for row in rows]) == [True] * 164


def test_humaneval_agrees_with_every_label_but_one_that_needs_a_shared_namespace():
    tasks = {row["task_id"]: row for row in read("humaneval/HumanEval.jsonl.gz")}
    graded = read("humaneval/graded_outputs.jsonl")
    verdicts = run_all("humaneval", [(row["output"], tasks[row["task_id"]]) for row in graded])
    [odd] = [r for r, verdict in zip(graded, verdicts, strict=True) if verdict != r["is_correct"]]
    assert odd["task_id"] == "HumanEval/133"
    assert run_all("humaneval", [("import math" + odd["output"], tasks[odd["task_id"]])]) == [True]


def test_every_canonical_mbpp_solution_passes():
    rows = read("mbpp/mbpp.jsonl")
    assert run_all("mbpp", [(row["code"], row) for row in rows]) == [True] * 974
