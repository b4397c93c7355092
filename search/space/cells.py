"""The cells of a matrix, as the index in its folder lists them. Each is a run in a subfolder."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from runners.common.digests import SOURCES, digest
from runners.common.errors import InputError
from runners.common.files import replacing

INDEX = "matrix.json"
SEED = "search.seed"
EVALUATION_FOLDER = "eval"
"""The subfolder for an evaluation that is sent to a sweep's folder."""
_LONGEST_NAME = 120


class MatrixCell(BaseModel, frozen=True):
    name: str = Field(pattern=r"^\w[\w.,=+@-]*$")
    """Its subfolder."""
    values: dict[str, str]
    """Its value of each key of the matrix, in a word or two."""
    setup: str
    """A digest of its model, task, seed and timing conditions."""
    tuned_on: str | None = None
    """Under `tune_on`, the cell whose chosen settings it measures. That cell names itself."""

    @property
    def place(self) -> tuple[tuple[str, str], ...]:
        """What it shares with the cells that differ only in their seed."""
        return tuple(pair for pair in self.values.items() if pair[0] != SEED)

    @property
    def is_tuned_elsewhere(self) -> bool:
        return self.tuned_on not in (None, self.name)

    def continues(self, earlier: "MatrixCell") -> bool:
        """Say whether this is the same cell as an earlier launch's, whose keys may differ."""
        if self.values == earlier.values:
            return True
        shared = self.values.keys() & earlier.values.keys()
        return self.setup == earlier.setup and all(
            self.values[key] == earlier.values[key]
            for key in shared
            if not key.startswith(("model", "task"))
        )


class MatrixIndex(BaseModel, frozen=True):
    name: str
    cells: list[MatrixCell]
    is_evaluation: bool = False
    spaces: str = ""
    """A digest of its cells' spaces."""
    stale: list[str] = []
    """The cells that have not finished since those changed. A finished run there is outdated."""
    former: list[MatrixCell] = []
    """The cells of earlier launches that the matrix no longer has. Their folders stay."""

    @property
    def current_and_former(self) -> list[MatrixCell]:
        return [*self.cells, *self.former]

    def write(self, folder: Path) -> None:
        with replacing(folder / INDEX) as file:
            file.write(self.model_dump_json(indent=1).encode())


def read_index(folder: Path) -> MatrixIndex | None:
    """Return the index of the matrix in `folder`. None if it holds no matrix."""
    if not (path := folder / INDEX).is_file():
        return None
    try:
        return MatrixIndex.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged, or was not written by dllm-search.") from None


def folder_name(words: str, taken: Sequence[str]) -> str:
    """Make a safe folder name from `words` that differs from those `taken`, ignoring case."""
    name = re.sub(r"[^\w.,=+@-]+|^\W", "_", words)
    is_free = name.casefold() not in map(str.casefold, [*taken, EVALUATION_FOLDER, SOURCES])
    if is_free and len(name.encode()) <= _LONGEST_NAME:
        return name
    start = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return f"{start}-{digest([words, len(taken)])[:6]}"


def in_earlier_folders(
    cells: Sequence[MatrixCell], earlier: Sequence[MatrixCell]
) -> list[MatrixCell]:
    """Rename the cells to the folders that they had before the matrix's keys changed."""
    names: dict[str, str] = {}
    for cell in cells:
        own = [old.name for old in earlier if cell.continues(old)]
        if free := [name for name in own if name not in names.values()]:
            names[cell.name] = cell.name if cell.name in free else free[0]
    for cell in cells:
        if cell.name not in names:
            names[cell.name] = folder_name(cell.name, list(names.values()))
    return [
        cell.model_copy(
            update={"name": names[cell.name], "tuned_on": names.get(cell.tuned_on or "")}
        )
        for cell in cells
    ]
