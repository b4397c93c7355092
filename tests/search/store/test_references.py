"""A reference comes back from a run as its task gave it."""

import search
from runners.tasks import Example, Splits, Task, task
from search.results.examples import _column

NUMBERS = [2**64 + 1, -(2**63) - 1, 7, 1.0, 1e22, 0.1 + 0.2, True, "12"]


def test_a_bare_number_keeps_its_value_and_its_type(tmp_path):
    @task("numbers")
    class Numbers(Task):
        def load(self):
            return Splits.of(Example(str(n), f"a = {n}", own) for n, own in enumerate(NUMBERS))

        def score(self, output, reference):
            return True

    space = {"model": "builtin", "task": "numbers", "workers": {"ray": False}}
    space["samplers"] = {"llada": {"gen_length": 2, "steps": 1}}
    stored = search.evaluate(space, out=tmp_path).decodes()["reference"]
    assert list(map(repr, stored)) == list(map(repr, NUMBERS))


def test_an_exported_column_rounds_no_integer():
    assert list(_column([2**53 + 1, 0.5])) == [str(2**53 + 1), "0.5"]
    assert list(_column([2, 0.5])) == [2.0, 0.5]
