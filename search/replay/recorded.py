"""Reads a table of decodes, as `search export --examples` writes it."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from runners.common.errors import InputError, suggest
from runners.common.registry import normalise
from runners.common.tables import read_rows
from search.replay.settings import decode_keys, same_value, typed_settings
from search.replay.table import DecodeTable
from search.space.axes import Choices
from search.space.domain import Domain, Point
from search.stats.metrics import Records, make_records

_MEASURED = ("correct", "tokens", "seconds")
_REQUIRED = ("sampler", "example", *_MEASURED)
_SPLITS = ("search", "confirm")
_VERDICTS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def read_decodes(path: Path, encoding: str | None = None, score: str | None = None) -> pd.DataFrame:
    """Return the table's rows. Each row's index says where in the file it is.

    `score` is a column that takes the place of `correct`.
    """
    rows = read_rows(path, _REQUIRED, encoding, exported=True)
    frame = pd.DataFrame([row.cells for row in rows], index=[row.place for row in rows])
    if score and normalise(score) not in frame:
        raise InputError(f"{path} has no column '{score}'. {suggest(score, frame.columns)}")
    if score:
        frame["correct"] = frame.pop(normalise(score))
    if missing := [name for name in _REQUIRED if name not in frame]:
        raise InputError(
            f"{path} lacks the columns: {', '.join(missing)}. See `search export --examples`."
        )
    return frame.assign(split=_splits(frame))


def _splits(frame: pd.DataFrame) -> "pd.Series[str] | str":
    """Name each row's split. A table with no search rows is searched whole."""
    if "split" not in frame:
        return "search"
    splits = frame["split"].fillna("").astype("str").str.normalize("NFKC").str.strip().str.lower()
    if not splits.eq("search").any():
        return "search"
    for place, split in splits[~splits.isin(_SPLITS)].drop_duplicates().items():
        if not split or get_close_matches(split, _SPLITS, cutoff=0.7):
            raise InputError(f"{place}: split should be search or confirm, not '{split}'.")
    return splits


def table_of(frame: pd.DataFrame, only: Mapping[str, Sequence[str]] | None = None) -> DecodeTable:
    """Return a table whose space is the settings that have search rows, or `only` some of them."""
    frame = (
        frame[frame["split"].isin(_SPLITS)] if "split" in frame else frame.assign(split="search")
    )
    frame = frame.sort_values("split", ascending=False, kind="stable")
    settings = typed_settings(frame)
    example_keys = decode_keys(frame)
    names = [str(name) for name in settings if name not in example_keys]
    for name, wanted in (only or {}).items():
        if name not in names:
            raise InputError(f"The table has no parameter '{name}'. {suggest(name, names)}")
        kept = same_value(settings[name], wanted)
        if not kept.any():
            raise InputError(f"No row has {name} of {' or '.join(wanted)}.")
        frame, settings = frame[kept], settings[kept]
    setting = settings.groupby(names, dropna=False, sort=False).ngroup().to_numpy()
    is_searched = frame["split"].eq("search").to_numpy()
    searched = int(setting[is_searched].max(initial=-1)) + 1  # They come first, in order.
    if not searched:
        raise InputError("No search row has these values.")
    splits = []
    for rows in (is_searched, ~is_searched & (setting < searched)):
        example = settings[rows].groupby(example_keys, dropna=False, sort=False).ngroup().to_numpy()
        if searched * example.max(initial=0) > 100 * len(frame) + 10**6:
            raise InputError(
                "Few rows share their settings. "
                f"Are all of these parameters: {', '.join(names[1:])}?"
            )
        splits.append(_records(frame[rows], setting[rows], example, searched))
    points = []
    for number, row in enumerate(
        settings[names].iloc[np.unique(setting, return_index=True)[1][:searched]].to_dict("records")
    ):
        values = {str(name): None if pd.isna(value) else value for name, value in row.items()}
        sampler = str(values.pop("sampler"))
        points.append(Point(sampler, sampler, values, config=str(number)))
    return DecodeTable(_domain(points), *splits)


def _records(
    frame: pd.DataFrame, setting: np.ndarray, example: np.ndarray, settings: int
) -> dict[str, Records]:
    """Lay out one split's rows by setting and example. Of repeated rows, the first counts."""
    if frame.empty:
        return {}
    columns = {name: _numbers(frame, name) for name in _MEASURED}
    if "forward_passes" in frame:  # No search reads it, so a gap in it stops nothing.
        passes = pd.to_numeric(frame["forward_passes"], errors="coerce")
        columns["forward_passes"] = passes.to_numpy(float)
        if "output" in frame:
            written = frame.filter(["output", "forward_passes", "tokens_fed"]).astype("str")
            columns["digest"] = pd.util.hash_pandas_object(written, index=False).to_numpy() >> 16
    measured = np.full((len(columns), settings, example.max() + 1, 1), np.nan)
    for field, numbers in zip(measured, columns.values(), strict=True):
        field[setting[::-1], example[::-1], 0] = numbers[::-1]
    records = make_records(**dict(zip(columns, measured, strict=True)))
    return {str(number): own for number, own in enumerate(records)}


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


def _numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    column = frame[name]
    if not pd.api.types.is_numeric_dtype(column):
        column = column.astype("str").str.strip().str.lower().replace(_VERDICTS)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    valid, wanted = {
        "correct": _valid_scores(frame[name], numbers),
        "tokens": (numbers >= 0, "a count"),
        "seconds": (numbers > 0, "a number above 0, with a decimal point"),
    }[name]
    valid = valid & np.isfinite(numbers)
    if name == "seconds":  # Confirmation times only its first examples.
        is_blank = frame[name].isna() | frame[name].astype("str").str.strip().eq("")
        valid |= (is_blank & frame["split"].eq("confirm")).to_numpy()
    if len(bad := np.flatnonzero(~valid)):
        raise InputError(
            f"{frame.index[bad[0]]}: {name} should be {wanted}, not '{frame[name].iloc[bad[0]]}'."
        )
    return numbers


def _valid_scores(column: "pd.Series[Any]", numbers: np.ndarray) -> tuple[np.ndarray, str]:
    """Mark the valid scores.

    A number among true and false is not, nor a lone one among 0s and 1s.
    """
    is_verdict = (numbers == 0) | (numbers == 1)
    has_words = column.astype("str").str.strip().str.lower().isin(_VERDICTS).any()
    others = numbers[~is_verdict]
    if has_words or (len(others) == 1 < is_verdict.sum() and not 0 < others[0] < 1):
        return is_verdict, "true or false"
    return np.isfinite(numbers), "true, false or a number"


def parse_only(only: Sequence[str] | None) -> dict[str, list[str]]:
    """Return the filter for `table_of`, from flags such as `cache_strategy=dfs,bfs`."""
    pairs = (text.partition("=") for text in only or ())
    return {name: values.split(",") for name, _, values in pairs}
