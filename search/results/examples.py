"""The columns that describe an example, for a table of decodes."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from search.store.reader import POSITION, Snapshot


def with_examples(decodes: pd.DataFrame, snapshot: Snapshot, for_file: bool = True) -> pd.DataFrame:
    """Add `prompt`, `reference` and each `data.NAME`, before the output.

    Unless the table is `for_file`, each reference is the very value that its task scores against.
    """
    examples = snapshot.examples()
    rows = [data or {} for data in examples["data"]]
    columns = {
        "prompt": examples["prompt"].astype("str"),
        "reference": _column(examples["reference"].tolist()) if for_file else examples["reference"],
        **{
            f"data.{name}": _column([row.get(name) for row in rows])
            for name in dict.fromkeys(name for row in rows for name in row)
        },
    }
    described = examples[["split", POSITION]].astype({"split": "str"}).assign(**columns)
    table = decodes.astype({"split": "str", POSITION: int}).merge(
        described, how="left", on=["split", POSITION]
    )
    table["output"] = table.pop("output")
    return table.drop(columns=POSITION)


def _column(values: Sequence[Any]) -> Any:
    """Return values of one type, as Parquet needs. Mixed or nested ones become JSON text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int} and all(abs(value or 0) < 2**63 for value in values):
        return pd.array(values, dtype="Int64")
    fit_floats = all(abs(value) <= 2**53 for value in values if isinstance(value, int))
    if kinds in ({bool}, {float}, {int, float}) and fit_floats:
        return pd.array(values, dtype="boolean" if bool in kinds else "float64")
    texts = (v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values)
    return pd.array([t and t.encode(errors="replace").decode() for t in texts], dtype="str")
