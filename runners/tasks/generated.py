"""What the built-in models' tasks share: problems generated in three separate pools."""

from abc import abstractmethod

from pydantic import Field, PositiveInt

from runners.tasks.base import Example, Splits, Task
from runners.tasks.chains import Split


class GeneratedTask(Task):
    problems: PositiveInt = Field(default=2000, le=1_000_000)
    """How many to generate for the search, and how many more for the test set."""

    outside_protocol = Task.outside_protocol | {"problems"}

    def load(self) -> Splits:
        test = self._generate("test", self.problems)
        return Splits(self._generate("search", self.problems), test, test)

    def count_unseen_examples(self) -> int:
        return self.problems

    def training_examples(self, count: int) -> list[Example]:
        return self._generate("train", count)

    @abstractmethod
    def _generate(self, pool: Split, count: int) -> list[Example]: ...
