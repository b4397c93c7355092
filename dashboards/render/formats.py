"""Tables for programs and spreadsheets."""

import json
import re

import pandas as pd

# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain number.
_FORMULA = r"^(?=\s*[=+\-@])(?![-+]?\d+(?:\.\d+)?$)"


def serialise(table: pd.DataFrame, form: str) -> str | bytes:
    if form == "parquet":
        return table.to_parquet(index=False)
    if form == "json":  # pandas' own writer would round the floats
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        return json.dumps(rows, indent=1) + "\n"
    guarded = {
        name: column.astype(object).str.replace(_FORMULA, "'", regex=True)
        for name, column in table.items()
        if pd.api.types.infer_dtype(column) == "string"
    }
    table = table.assign(**{str(name): column for name, column in guarded.items()})
    # The writer quotes a lone carriage return only if the line end has one too.
    text = table.to_csv(index=False, lineterminator="\r\n")
    return re.sub(r'("[^"]*")|\r(?=\n)', r"\1", text)
