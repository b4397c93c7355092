"""Finds a data set's splits: on the hub, in a folder, or in one file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runners.common.errors import InputError
from runners.common.tables import SUFFIXES, DataRow, read_rows, suffix_of
from runners.models.hub import with_retries
from runners.tasks.base import Task


class DataTask(Task):
    """A task that can read its rows from local files."""

    encoding: str | None = None
    """Of the data's text, as in cp1252. Default: UTF-8 or UTF-16."""

    outside_protocol = Task.outside_protocol | {"encoding"}


@dataclass(frozen=True)
class SplitRows:
    test: list[DataRow]
    train: list[DataRow] = field(default_factory=list)
    shots: list[DataRow] = field(default_factory=list)
    """SplitRows that the data set keeps apart to be shown in prompts."""


def hub_split(dataset: str, config: str | None, split: str) -> list[DataRow]:
    import datasets

    def fetch() -> list[object]:
        return list(datasets.load_dataset(dataset, config, split=split))

    try:
        rows = with_retries(fetch, dataset, f"Cannot load {dataset} from the hub")
    except InputError as error:
        advice = "To use a local copy, add --set task.data=FILE_OR_FOLDER."
        raise InputError(f"{error}\n{advice}") from None
    return [DataRow.of(row, f"{dataset}, {split} row {n}") for n, row in enumerate(rows, 1)]


def local_rows(
    data: Path,
    columns: Sequence[str],
    encoding: str | None,
    subfolders: Sequence[str] = (),
    whole: str = "test",
) -> SplitRows:
    """Read a task's rows from a file or a folder.

    A file is a test set. A folder holds `test` (or `whole`), and perhaps `train` and `fewshot`.
    `subfolders` are where a download of the hub's repository keeps those files.
    """
    if not data.is_dir():
        return SplitRows(read_rows(data, columns, encoding))

    def split(*names: str) -> list[DataRow]:
        files = _files(data, names) or [f for sub in subfolders for f in _files(data / sub, names)]
        return [record for file in files for record in read_rows(file, columns, encoding)]

    test = split("test") or split(whole)
    if not test:
        raise InputError(
            f"{data} has no file named {whole.split('|')[0]}.jsonl (or .json, .csv, .parquet). "
            "Give the path of the file itself."
        )
    return SplitRows(test, split("train"), split("fewshot", "prompt"))


def _files(folder: Path, names: Sequence[str]) -> list[Path]:
    """Return the file of that name, or its numbered shards, in the first format that there is."""
    pattern = rf"({'|'.join(names)})(-\d+-of-\d+[^.]*)?\.\w+(\.gz)?"
    found = sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name.lower()))
    for suffix in SUFFIXES:
        if files := [path for path in found if suffix_of(path) == suffix]:
            return [path for path in files if path.suffix != ".gz"] or files
    return []
