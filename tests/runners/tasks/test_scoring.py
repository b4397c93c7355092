"""Kinds of reply that a scorer must read rightly. The cases here are model-labelled."""

import json

import pytest

from runners import InputError, score
from tests.support import DATA

CASES = [json.loads(line) for line in (DATA / "scorer_cases.jsonl").read_text().splitlines()]
TRIPLE = {
    "prompt": 'import math\n\n\ndef triple(n):\n    """Return three times n."""\n',
    "entry_point": "triple",
    "test": "def check(candidate):\n    assert candidate(2) == 6\n",
}
HALVE = {"test_list": ["assert halve(EIGHT) == 4"], "test_setup_code": "EIGHT = halve(16)"}
WHOLE = "def triple(n):\n    return 3 * n\n"


@pytest.mark.parametrize("case", CASES, ids=[case["why"] for case in CASES])
def test_the_edge_cases(case):
    options = {"allow_code_execution": True} if isinstance(case["reference"], dict) else {}
    assert score(case["task"], case["output"], case["reference"], **options) is case["correct"]


@pytest.mark.parametrize(
    ("output", "reference", "correct"),
    [
        (r"She makes $\boxed{\$1{,}800}$ in 2 days.", 1800, True),
        (r"The total is \(70,\!000\).", 70000, True),
        ("The balance is $-15.", -15, True),
        ("#### 1. Add them\n3 + 4 = 7\n#### 2. Double it\nIt is 14.", 14, True),
        ("It takes 10-12", 12, True),
        ("There is no telling.", 0, False),
    ],
)
def test_final_numbers(output, reference, correct):
    assert score("gsm8k", output, reference) is correct


@pytest.mark.parametrize(
    ("output", "reference", "correct"),
    [
        (r"$\boxed{40}$", r"40\%", True),
        (r"$\boxed{40\%}$", r"40\%", True),
        (r"$\boxed{4}$", r"40\%", False),
        (r"$\boxed{\frac{\sqrt{2}}{2}}$", r"\frac1{\sqrt2}", True),
        ("$\\boxed{5}$\n\nProblem:\nNext.\n\nSolution: $\\boxed{6}$", "5", True),
        ("", "5", False),
    ],
)
def test_maths(output, reference, correct):
    assert score("math500", output, reference) is correct


@pytest.mark.parametrize(
    ("output", "correct"),
    [
        ("    return math.floor(3 * n)\n```\nDone.", True),
        ("```python\n    return 3 * n\n```", True),
        (f"Sure, here it is:\n\n{WHOLE}\nNote: fast\nExplanation\nIt multiplies.", True),
        (f"```python\n{WHOLE}\nassert triple(1) == 4\nprint(triple(", True),
        (f"```\nfrom __future__ import annotations\n{WHOLE}```", True),
        (f"Given\n```python\n{TRIPLE['prompt']}```\nwrite\n```python\n{WHOLE}```", True),
        ("1. Do:\n   ```python\n   def triple(n):\n       return 3 * n\n   ```", True),
        (
            "```py\ndef two(n): return 2 * n\n```\n```py\ndef triple(n): return two(n) + n\n```",
            True,
        ),
        (
            "```python\ndef triple(n):\n    return two(n) + n\n\ndef two(n):\n    return 2 * n\n",
            True,
        ),
        (f"```python\ndef triple(n):\n    return n\n```\nOr:\n```python\n{WHOLE}```", False),
        ("    return 3 * n\n    for x in (", False),
        (f"{WHOLE}    for x in (", False),
        ("def triple(n):\n    return n\ndef check(candidate):\n    pass", False),
        ("I cannot do that.", False),
        ("(" * 500 + "\0", False),
        ("    return 1" + " + 1" * 2000, False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_humaneval_replies(output, correct):
    assert score("humaneval", output, TRIPLE, allow_code_execution=True) is correct


def test_stop_strings_cut_a_continuation_but_not_a_chat_reply():
    output = "    return two(n) + n\n\ndef two(n):\n    return 2 * n\n"
    assert score("humaneval", output, TRIPLE, allow_code_execution=True, chat=True)
    assert not score("humaneval", output, TRIPLE, allow_code_execution=True, chat=False)


@pytest.mark.parametrize(
    ("output", "correct"),
    [
        ("[BEGIN]\nTWO = 2\ndef halve(n):\n\treturn n // TWO\n[DONE]", True),
        (" def halve(n):\n  return n // 2", True),
        ("Here:\n```python\nhalve = lambda n: n // 2\n```\nUse:\n```\nhalve(x)\n```", True),
        ("def halve(n):\n    return 0\nimport sys\nsys.exit(0)", False),
        ("", False),
    ],
)
def test_mbpp_replies(output, correct):
    assert score("mbpp", output, HALVE, allow_code_execution=True) is correct


def test_code_is_not_run_without_the_opt_in_or_with_a_malformed_reference():
    with pytest.raises(InputError, match="allow_code_execution"):
        score("humaneval", WHOLE, TRIPLE)
    with pytest.raises(InputError, match="reference must be a dict"):
        score("mbpp", WHOLE, "assert True", allow_code_execution=True)


@pytest.mark.parametrize(
    ("scorer", "output", "reference", "correct"),
    [
        ("exact", " it\u2019s  PARIS.\n", "It's Paris", True),
        ("exact", "Not Paris", "Paris", False),
        ("contains", "I think it is **Paris**, yes.", "paris", True),
        ("contains", "A Parisian one.", "Paris", False),
        ("contains", "So 5, I think.", "5", True),
        ("contains", "15, 0.5, -5, 5.5 or 5,000", "5", False),
        ("number", "2 boxes hold 1,200.0", "1200", True),
        ("math", r"$\boxed{0.75}$", r"\frac34", True),
    ],
)
def test_the_scorers_for_own_data(scorer, output, reference, correct):
    assert score("file", output, reference, scorer=scorer) is correct
