"""Reads a table of decodes, as `search export --examples` writes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from runners.common.errors import InputError, suggest
from runners.common.tables import read_rows
from search.replay.simulation import DecodeTable
from search.space.axes import Choices
from search.space.domain import Domain, Point
from search.stats.metrics import TOKENS_FED, is_parameter, make_records

_MEASURED = ("correct", "tokens", "seconds")
_REQUIRED = ("sampler", "example", *_MEASURED)
_VERDICTS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def read_decodes(path: Path) -> pd.DataFrame:
    """The table's search rows. Each row's index says where in the file it is."""
    rows = read_rows(path, _REQUIRED, exported=True)
    frame = pd.DataFrame([row.cells for row in rows], index=[row.place for row in rows])
    if missing := [name for name in _REQUIRED if name not in frame]:
        raise InputError(
            f"{path} lacks the columns: {', '.join(missing)}. See `search export --examples`."
        )
    if "split" in frame and (frame["split"] == "search").any():
        frame = frame[frame["split"] == "search"]  # only the finalists have the other examples
    return frame


def table_of(frame: pd.DataFrame, only: Mapping[str, Sequence[str]] | None = None) -> DecodeTable:
    """A table whose space is the settings that have rows, or `only` some of them."""
    names = _parameters(frame)
    settings = pd.DataFrame({name: _settings_column(frame[name]) for name in names})
    for name, wanted in (only or {}).items():
        if name not in names:
            raise InputError(f"The table has no parameter '{name}'. {suggest(name, names)}")
        kept = settings[name].isin([_typed(value) for value in wanted]).to_numpy()
        if not kept.any():
            raise InputError(f"No row has {name} of {' or '.join(wanted)}.")
        frame, settings = frame[kept], settings[kept]
    setting = settings.groupby(names, dropna=False, sort=False).ngroup().to_numpy()
    example_keys = [name for name in ("example", "sample") if name in frame]
    example = frame.groupby(example_keys, dropna=False, sort=False).ngroup().to_numpy()
    if setting.max() * example.max() > 100 * len(frame) + 10**6:
        raise InputError(
            f"Few rows share their settings. Are all of these parameters: {', '.join(names[1:])}?"
        )

    measured = np.full((len(_MEASURED), setting.max() + 1, example.max() + 1, 1), np.nan)
    for field, name in zip(measured, _MEASURED, strict=True):
        field[setting[::-1], example[::-1], 0] = _numbers(frame, name)[::-1]  # the first row wins
    records = make_records(**dict(zip(_MEASURED, measured, strict=True)))
    points = []
    for number, row in enumerate(
        settings.iloc[np.unique(setting, return_index=True)[1]].to_dict("records")
    ):
        values = {str(name): None if pd.isna(value) else value for name, value in row.items()}
        sampler = str(values.pop("sampler"))
        points.append(Point(sampler, sampler, values, config=str(number)))
    return DecodeTable(
        _domain(points), {point.config: records[n] for n, point in enumerate(points)}
    )


def _parameters(frame: pd.DataFrame) -> list[str]:
    """`sampler`, and the columns that are its parameters."""
    columns = [str(name) for name in frame.columns]
    names = ["sampler", *filter(is_parameter, columns)]
    # Exports put a plugin's parameter of this name before `example`, and the metric after it.
    if TOKENS_FED not in columns[: columns.index("example")]:
        return names
    decode = [*names, *(name for name in ("example", "sample") if name in frame)]
    by_setting, by_decode = (
        frame.groupby(keys, dropna=False)[TOKENS_FED].nunique(dropna=False).max() > 1
        for keys in (names, decode)
    )
    if by_setting and not by_decode:  # it follows the example, so it was measured
        return names
    return ["sampler", *(name for name in columns if is_parameter(name) or name == TOKENS_FED)]


def _domain(points: list[Point]) -> Domain:
    axes: dict[str, dict[str, Choices]] = {}
    for label in dict.fromkeys(point.label for point in points):
        own = [point.parameters for point in points if point.label == label]
        choices = {name: Choices(tuple(dict.fromkeys(p[name] for p in own))) for name in own[0]}
        axes[label] = {name: axis for name, axis in choices.items() if axis.size > 1}
    found = {(p.label, *(p.parameters[name] for name in axes[p.label])): p for p in points}
    return Domain(
        axes, points, locate=lambda label, v: found.get((label, *(v[n] for n in axes[label])))
    )


def _settings_column(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Type a column by value, so that 8, 8.0 and "8" are one setting, and a gap is None."""
    codes, distinct = pd.factorize(column)
    values = [_typed(value) for value in distinct.tolist()]
    if any(isinstance(value, float) for value in values):
        values = [float(value) if type(value) is int else value for value in values]
    return pd.Series(np.array([*values, None], dtype=object)[codes], dtype=object)


def _typed(value: Any) -> Any:
    text = str(value).strip()
    if text.lower() in ("", "true", "false"):
        return {"": None, "true": True, "false": False}[text.lower()]
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def _numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    column = frame[name]
    if not pd.api.types.is_numeric_dtype(column):
        column = column.astype("str").str.strip().str.lower().replace(_VERDICTS)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    valid, wanted = {
        "correct": ((numbers == 0) | (numbers == 1), "true or false"),
        "tokens": (numbers >= 0, "a count"),
        "seconds": (numbers > 0, "a number above 0, with a decimal point"),
    }[name]
    if len(bad := np.flatnonzero(~(valid & np.isfinite(numbers)))):
        raise InputError(
            f"{frame.index[bad[0]]}: {name} should be {wanted}, not '{frame[name].iloc[bad[0]]}'."
        )
    return numbers


def parse_only(only: Sequence[str] | None) -> dict[str, list[str]]:
    """The filter for `table_of`, from flags such as `cache_strategy=dfs,bfs`."""
    pairs = (text.partition("=") for text in only or ())
    return {name: values.split(",") for name, _, values in pairs}
