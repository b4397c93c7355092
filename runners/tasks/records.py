"""Reads a benchmark's rows, from the hub or from local files."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runners.errors import InputError
from runners.text_files import decode_text

Record = dict[str, Any]


def hub_split(dataset: str, config: str | None, split: str) -> list[Record]:
    import datasets

    try:
        return list(datasets.load_dataset(dataset, config, split=split))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        reason = str(error).strip().split("\n")[0]
        raise InputError(
            f"Cannot load {dataset} from the hub: {reason}\n"
            "To use a local copy, add --set task.data=FILE_OR_FOLDER."
        ) from error


def split_file(folder: Path, split: str) -> Path | None:
    names = (f"{split}.jsonl", f"{split}.jsonl.gz")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_records(path: Path, fields: Sequence[str]) -> list[Record]:
    try:
        content = path.read_bytes()
        text = decode_text(gzip.decompress(content) if path.suffix == ".gz" else content, path)
    except (OSError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            raise InputError(f"{path}:{number}: not a line of JSON ({error}).") from None
        for field in fields:
            if not isinstance(record, dict) or field not in record:
                raise InputError(f"{path}:{number}: the row has no '{field}'.")
        records.append(record)
    if not records:
        raise InputError(f"{path} has no rows.")
    return records
