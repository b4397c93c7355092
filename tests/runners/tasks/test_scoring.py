"""Kinds of reply that a scorer must read rightly. The cases here are model-labelled."""

import json

import pytest

import runners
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
        ("Each gets 2/5 of it.", 5, False),
        ("Each gets 2/5 of it.", "0.4", True),
        (r"$\boxed{\dfrac{10}{2}}$", 5, True),
        (r"$\boxed{-\frac12}$", "-0.5", True),
        (r"It takes $2\frac{1}{2}$ hours.", "2.5", True),
        ("It takes 2 1/2 hours.", "2.5", True),
        ("It takes 2\u00bd hours.", "2.5", True),
        (r"$\boxed{\frac{\pi}{2}}$", 2, False),
        ("She earns $12/hour.", 12, True),
        ("They leave at 3:30.", 30, False),
        ("They leave at 3:30.", 3, False),
        ("They leave at 4:00 pm.", 4, True),
        ("It is due on 3/4/2020.", 2020, False),
        ("It holds 27 cm^{3}.", 27, True),
        ("It covers 54 m2.", 54, True),
        ("It gives off 40 kg of CO_2.", 40, True),
        (r"It is $\boxed{2^3}$.", 8, True),
        (r"About $1.5 \times 10^{3}$.", 1500, True),
        (r"$\boxed{\sqrt{5}}$", 5, False),
        (r"$\boxed{35 \text{ apples in 5 crates}}$", 35, True),
        ("#### **35**\nThat fills 5 crates.", 35, True),
        ("**#### 35 apples** in 5 crates", 35, True),
        ("#### __35__\nThat fills 5 crates.", 35, True),
        ("#### $\\boxed{35}$\nThat fills 5 crates.", 35, True),
        ("#### \\$1,035 (5 x 207)\nOr 7 each.", 1035, True),
        ("#### 35. That fills 5 crates.\nOr 7 each.", 35, True),
        ("#### Final answer: 35%\nOf 5 crates.", 35, True),
        ("#### 5 * 7 = 35", 35, True),
        ("#### **1. Add 3 and 4**\n7\n#### 2) Double\n14\n#### 14 eggs\nIn 2 days", 14, True),
        ("#### Step 1\nIt is 14.", 14, True),
        ("First 16. Then \\boxed{11\nThat is 5 under 16.", 11, True),
        ("First 16. Then \\boxed{", 16, False),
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
        (r"$\boxed{0.0000002}$", "0.0000001", False),
        (r"$\boxed{0.0000001}$", "0", False),
        (r"$\boxed{2.5 \times 10^{-20}}$", r"1.5 \times 10^{-20}", False),
        (r"$\boxed{0.00000015}$", r"1.5 \times 10^{-7}", True),
        (r"$\boxed{2^{-2005}}$", r"\frac{1}{2^{2006}}", False),
        (r"$\boxed{9^{-20}}$", r"\frac{1}{3^{40}}", True),
        (r"$\boxed{(1, 1 - 2^{-99})}$", r"(1, 1 - \frac{1}{2^{100}})", False),
        (r"$\boxed{0.333333}$", r"\frac13", True),
        (r"$\boxed{34_{7}}$", "34_7", True),
        (r"$\boxed{34}$", "34_7", True),
        (r"$\boxed{34_{\text{nine}}}$", "34_{7}", False),
        (r"$\boxed{34 \text{ (base 9)}}$", "34_7", False),
        (r"$\boxed{4:30 \text{ a.m.}}$", r"4:30 \text{ p.m.}", False),
        (r"$\boxed{4:30\,\text{PM}}$", r"\text{4:30 p.m.}", True),
        (r"$\boxed{16:30}$", r"\text{4:30 p.m.}", True),
        (r"$\boxed{7 \text{ am}}$", r"7 \text{ p.m.}", False),
        ("First $\\boxed{16}$. No: \\boxed{11\n</answer>", "11", True),
        ("First $\\boxed{16}$. No: \\boxed{11\n</answer>", "16", False),
        (r"First $16$, so $\boxed{\frac{1}{2$.", r"\frac12", True),
        (r"The answer is $16$, so $\boxed{", "16", False),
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
        (f"{WHOLE}\nfor n in numbers:\n    print(triple(n))", True),
        (f"n = int(input())\n{WHOLE}\nresult = triple(n)", True),
        (f"{WHOLE}\ndef main():\n    while True:\n        triple(1)\nmain()", True),
        (f"{WHOLE}\nimport no_such_library\nno_such_library.main()", True),
        (f"{WHOLE}\nimport unittest\nunittest.main()", True),
        (f"{WHOLE}\ntriple = triple(2)", True),
        ("def triple(n):\n    return sum([n] * 3)\nsum = 7\nprint(sum)", True),
        ("def triple(n):\n    return K * n\nK = 3\ntriple(oops)", True),
        ("def triple(n):\n    return T[n]\nT = []\nfor i in range(9):\n    T.append(3 * i)", True),
        ("def triple(n):\n    return K * n\ndef init():\n    global K\n    K = 3\ninit()", True),
        ("def triple(n):\n    return n\ntriple = (lambda f: lambda n: 3 * f(n))(triple)", True),
        ("```python\nK = 3\n```\nThen\n```python\ndef triple(n):\n    return K * n\n```", True),
        (
            "```\ndef triple(n):\n    return mul(3, n)\n```\n```\nfrom operator import mul\n```",
            True,
        ),
        ("    return two(n) + n\n```\nwith\n```python\ndef two(n):\n    return 2 * n\n```", True),
        ("```python\ndef triple(n):\n    m = 3 * n\n```\nThen\n```python\n    return m\n```", True),
        ("```\nx = triple(2)\n```\nneeds\n```python\n" + WHOLE + "```", True),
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
        ("def halve(n):\n    return n // 2\nprint(halve(int(input())))\nx = halve('a')", True),
        ("```\ndef halve(n):\n    return n // TWO\n```\nwhere\n```\nTWO = 2\n```", True),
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
        ("contains", "答案是北京。", "北京", True),
        ("contains", "答案是5。", "5", True),
        ("contains", "答案是15。", "5", False),
        ("contains", "答案是十五。", "五", False),
        ("contains", "首都はTokyoです", "tokyo", True),
        ("contains", "수도는 서울입니다.", "서울", True),
        ("contains", "เมืองหลวงคือกรุงเทพครับ", "กรุงเทพ", True),
        ("contains", "रामायण", "राम", False),
        ("exact", "北京。", "北京", True),
        ("exact", "Wax.", ["honey", "wax"], True),
        ("exact", "Milk", ["honey", "wax"], False),
        ("number", "2 boxes hold 1,200.0", "1200", True),
        ("math", r"$\boxed{0.75}$", r"\frac34", True),
    ],
)
def test_the_scorers_for_own_data(scorer, output, reference, correct):
    assert score("file", output, reference, scorer=scorer) is correct


def test_a_box_with_no_number_is_no_answer():
    assert runners.score("gsm8k", r"\boxed{18} Put it in \boxed{...}. Next, 4 cows", "18")


@pytest.mark.parametrize(
    "reply",
    [
        '```python\ndef twice(n):\n    """Use:\n    ```\n    twice(1)\n    ```\n    """\n'
        "    return 2 * n\n```",
        "<answer>def twice(n):\n    return 2 * n</answer>",
        "[BEGIN] def twice(n):\n    return 2 * n [DONE]",
    ],
)
def test_a_fence_in_a_docstring_or_a_tag_beside_the_code_costs_nothing(reply):
    tests = {"test_list": ["assert twice(2) == 4"]}
    assert runners.score("mbpp", reply, tests, allow_code_execution=True)
