"""HumanEval and MBPP: benchmarks that are scored by running what the model wrote."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from runners.common.errors import InputError
from runners.common.tables import DataRow
from runners.tasks.base import task
from runners.tasks.benchmark import Benchmark
from runners.tasks.programs import assemble, code_only, find_solution, is_python, sections
from runners.tasks.sandbox.process import runs_to_the_end
from runners.tasks.sources import SplitRows, hub_split, local_rows


class CodeBenchmark(Benchmark):
    allow_code_execution: bool = False
    """Must be true: scoring runs the model's code on this machine, in a limited process."""

    version = 3
    scores_slowly = True
    outside_protocol = Benchmark.outside_protocol | {"allow_code_execution"}
    cpu_seconds: ClassVar[float]

    @abstractmethod
    def program(self, output: str, reference: Mapping[str, Any]) -> list[str]:
        """Return the solution and then its tests, as pieces of source that run in one namespace."""

    def check_can_score(self) -> None:
        if not self.allow_code_execution:
            raise InputError(
                "This task is scored by running code that the model wrote, in a sandbox that "
                "stops accidents but not attacks (see docs/tasks.md). To allow that, add "
                "--set task.allow_code_execution=true, or pass allow_code_execution=True to score."
            )

    def score(self, output: str, reference: Any) -> bool:
        self.check_can_score()
        try:
            program = self.program(output, reference)
        except (AttributeError, KeyError, TypeError):
            raise InputError(
                "The reference must be a dict: of prompt, entry_point and test for humaneval; "
                "of test_list and test_setup_code for mbpp."
            ) from None
        return runs_to_the_end(program, self.cpu_seconds)


_END_OF_BODY = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")
_HUMANEVAL_FIELDS = ("prompt", "entry_point", "test")


@task("humaneval")
class HumanEval(CodeBenchmark):
    """Python functions to complete from their docstrings (Chen et al. 2021)."""

    cpu_seconds = 3
    unseen_on_the_hub = 82  # The other half is searched.

    @property
    def stops(self) -> tuple[str, ...]:
        # These end a function's body. A chat reply restates the function, so they would behead it.
        return _END_OF_BODY if self.chat is False else ()

    def from_hub(self) -> SplitRows:
        return SplitRows(hub_split("openai/openai_humaneval", None, "test"))

    def from_disk(self, data: Path) -> SplitRows:
        return local_rows(data, _HUMANEVAL_FIELDS, self.encoding, ["openai_humaneval"], "humaneval")

    def question(self, row: DataRow) -> str:
        return row.text("prompt")

    def worked_answer(self, row: DataRow) -> str:
        return row.text("canonical_solution")

    def reference(self, row: DataRow) -> dict[str, str]:
        return {field: row.text(field) for field in _HUMANEVAL_FIELDS}

    def program(self, output: str, reference: Mapping[str, Any]) -> list[str]:
        prompt, name = reference["prompt"], reference["entry_point"]
        tests = [reference["test"], f"check({name})"]
        parts, head = sections(output), code_only(prompt)  # the prompt has imports and helpers
        continued = [self._continued(prompt, section) for section in parts]
        if not continued[0] and (solution := find_solution(output, [name], [head, *tests])):
            return [head, solution, *tests]
        for place, main in enumerate(continued):
            if main:
                return [assemble(main, parts[:place], parts[place + 1 :], [name], tests), *tests]
        return tests

    def _continued(self, prompt: str, text: str) -> str:
        """Return the program, if `text` goes on with the body of the function in `prompt`."""
        if not self.chat:
            text = re.split("|".join(_END_OF_BODY), text)[0]
        body = re.split(r"(?m)^(?=[^\s#])", text)[0]
        has_code = re.search(r"(?m)^[ \t]+[^\s#]", body)
        parses = has_code and (is_python(prompt + body) or is_python(prompt + text))
        return prompt + text if parses else ""


_MBPP = "google-research-datasets/mbpp"
_MBPP_SHOTS, _MBPP_TEST = (2, 3, 4, 1, 5, 6, 7, 8, 9, 10), range(11, 511)
_MBPP_TRAIN = range(601, 975)
_SANITIZED_TESTS = 257


@task("mbpp")
class Mbpp(CodeBenchmark):
    """Short Python programs to write from a sentence and three tests (Austin et al. 2021)."""

    shots: NonNegativeInt = 3
    """Worked examples before each task, starting with tasks 2, 3 and 4."""

    cpu_seconds = 10  # the published solution of task 123 needs more than the usual 3
    unseen_on_the_hub = 500

    @property
    def stops(self) -> tuple[str, ...]:
        return ("[DONE]",)

    def from_hub(self) -> SplitRows:
        splits = (hub_split(_MBPP, "full", split) for split in ("test", "train", "prompt"))
        return _published_splits(SplitRows(*splits))

    def from_disk(self, data: Path) -> SplitRows:
        columns, names = ("text", "prompt", "test_list"), "mbpp|sanitized-mbpp"
        version = "full" if (data / "full").is_dir() else "sanitized"
        rows = local_rows(data, columns, self.encoding, [version], names)
        return _published_splits(rows)

    def question(self, row: DataRow) -> str:
        tests = "\n".join(row.texts("test_list")[:3])
        wanted = row.text("prompt" if row.has("prompt") and not row.has("text") else "text")
        return (
            f"You are an expert Python programmer, and here is your task: {wanted} "
            f"Your code should pass these tests:\n\n{tests}\n[BEGIN]\n"
        )

    def worked_answer(self, row: DataRow) -> str:
        return f"{row.text('code')}\n[DONE]"

    def reference(self, row: DataRow) -> dict[str, Any]:
        setup = row.text("test_setup_code") if row.has("test_setup_code") else ""
        imports = {"test_imports": row.texts("test_imports")} if row.has("test_imports") else {}
        return {"test_list": row.texts("test_list"), "test_setup_code": setup, **imports}

    def program(self, output: str, reference: Mapping[str, Any]) -> list[str]:
        tests = [reference.get("test_setup_code") or "", *reference["test_list"]]
        called = re.findall(r"(\w+)\s*\(", " ".join(tests[1:]))
        solution = find_solution(output, called, tests) or code_only(output)
        return [*(reference.get("test_imports") or ()), solution, *tests]


def _published_splits(rows: SplitRows) -> SplitRows:
    """MBPP is published as one file, whose splits are ranges of task ids."""
    by_id = {row.text("task_id"): row for row in rows.test + rows.shots if row.has("task_id")}
    shots, test, train = (
        [by_id[str(number)] for number in numbers if str(number) in by_id]
        for numbers in (_MBPP_SHOTS, _MBPP_TEST, _MBPP_TRAIN)
    )
    is_published = shots and len(test) in (len(_MBPP_TEST), _SANITIZED_TESTS)
    return SplitRows(test, rows.train or train, shots) if is_published else rows
