"""Finds the settings in a table of decodes, however its values were typed."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runners.common.errors import InputError
from runners.common.registry import normalise
from search.stats.columns import is_parameter
from search.terms import LABELS

log = logging.getLogger(__name__)


def decode_keys(frame: pd.DataFrame) -> list[str]:
    """Return the columns that tell apart the decodes of one setting."""
    return [name for name in ("example", "sample") if name in frame]


def typed_settings(frame: pd.DataFrame) -> pd.DataFrame:
    """`sampler`, its parameters and the `decode_keys`, with one spelling for each value."""
    labels = [name for name in LABELS if name in frame and frame[name].astype(str).nunique() < 2]
    parameters = [name for name in frame if is_parameter(str(name)) and name not in labels]
    names = ["sampler", *map(str, parameters), *decode_keys(frame)]
    table = pd.DataFrame({name: _typed_column(frame[name]) for name in names})
    for name in ("sampler", "example"):
        if len(blank := np.flatnonzero(table[name].isna())):
            raise InputError(f"{frame.index[blank[0]]}: '{name}' is empty.")
    for name in names:
        merged = table.assign(**{name: _respelled(table[name])})
        # Spellings that each have a row for the same example are different things, as files may be.
        if not merged[name].equals(table[name]) and (
            name == "sampler" or merged.duplicated().sum() == table.duplicated().sum()
        ):
            table = merged
    for name in names[1 : -len(decode_keys(frame))]:
        _check_numbers(table, name, frame.index)
        _warn_if_not_a_parameter(table, name, decode_keys(frame))
    return table


def same_value(column: "pd.Series[Any]", wanted: Sequence[str]) -> NDArray[np.bool_]:
    """Mark the rows that have one of the values that a flag names."""
    values = [_typed(text) for text in wanted]
    exact = column.isin(values)
    return (exact if exact.any() else column.map(_word).isin(list(map(_word, values)))).to_numpy()


def _typed_column(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Type a column by value, so that 8, 8.0 and "8" are one setting, and a gap is None."""
    if column.dtype == object:  # a list, as of stop tokens, cannot be hashed
        column = column.map(lambda value: str(value) if isinstance(value, list) else value)
    codes, distinct = pd.factorize(column)
    values = [_typed(value) for value in distinct.tolist()]
    if column.name == "example":  # 1.1 and 1.10 may be two names
        texts = [str(value).strip() or None for value in distinct.tolist()]
        values = [v if type(v) is int else text for v, text in zip(values, texts, strict=True)]
    elif any(isinstance(value, float) for value in values):
        values = [float(value) if type(value) is int else value for value in values]
    return pd.Series(np.array([*values, None], dtype=object)[codes], dtype=object)


def _typed(value: Any) -> Any:
    text = str(value).strip()
    if text.lower() in ("", "nan", "true", "false"):
        return {"true": True, "false": False}.get(text.lower())
    if re.fullmatch(r"-?\d{1,100}", text):
        return int(text)
    try:
        number = float(text)
    except ValueError:
        return text
    return text if math.isinf(number) else int(number) if number.is_integer() else number


def _word(value: Any) -> Any:
    return normalise(unicodedata.normalize("NFKC", value)) if isinstance(value, str) else value


def _respelled(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Give `SCAN` and `scan` one spelling: a space file's if it is there, or else the commonest."""
    counts = Counter(value for value in column if isinstance(value, str))
    usual: dict[str, str] = {}
    for text, _ in counts.most_common():
        usual.setdefault(_word(text), _word(text) if _word(text) in counts else text)
    if len(usual) == len(counts):
        return column
    return pd.Series([usual.get(_word(value), value) for value in column], dtype=object)


def _check_numbers(table: pd.DataFrame, name: str, places: "pd.Index[Any]") -> None:
    """Refuse a slip among one sampler's numbers. A plugin may take a word too, such as `auto`."""
    for _, column in table[name].groupby(table["sampler"], sort=False):
        values = column.tolist()
        counts = Counter(values)
        if not any(type(value) in (int, float) for value in counts):
            continue
        for value, count in counts.items():
            if type(value) in (int, float) or (value is None and count > 1):
                continue
            place = places[column.index[values.index(value)]]
            if value is None:
                log.warning("%s: Only this row has no %s, so it is a setting apart.", place, name)
            elif count == 1 or not re.fullmatch(r"[A-Za-z_]+", str(value)):
                raise InputError(
                    f"{place}: {name} should be a number, as elsewhere, not '{value}'."
                )
            else:
                log.warning(
                    "%s: Taking '%s' for a value of %s, beside numbers.", place, value, name
                )


def _warn_if_not_a_parameter(table: pd.DataFrame, name: str, keys: list[str]) -> None:
    """Notice a column, as of remarks, that only splits the examples of a setting."""
    if table[name].nunique(dropna=False) < 2:
        return
    others = table.drop(columns=name)
    without, with_it = (len(t.drop(columns=keys).drop_duplicates()) for t in (others, table))
    if without < with_it and others.duplicated().sum() == table.duplicated().sum():
        log.warning("Taking '%s' for a parameter, though no example has two of its values.", name)
