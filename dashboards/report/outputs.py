"""What each finalist and baseline wrote, for outputs.js to set side by side."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import pandas as pd

from dashboards.labels import capitalised, printable, row_name
from dashboards.tables.display import describe_settings
from dashboards.view import RunView
from search.terms import Quantity, Role

_MOST_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class Outputs:
    examples: pd.DataFrame
    """A row for each sample of each example: `example`, `sample`, `prompt` and `reference`."""
    written: Sequence[pd.DataFrame]
    """For each row of the results, those that it has: `output`, `tokens`, `forward_passes`, and
    each score by its name."""
    scores: Sequence[Quantity]


def output_data(view: RunView, outputs: Outputs) -> dict[str, Any]:
    """Collect the outputs for the page.

    Each text is stored once, less the prompts' common start.
    """
    examples, rows = outputs.examples, view.results.to_dict("records")
    start = commonprefix(list(examples["prompt"]))  # noqa: RUF071 (these are not paths)
    kept, places = _kept(outputs, len(start)), dict[str, int]()

    def placed(texts: "pd.Series[str]") -> Any:
        own = (
            texts.reindex(kept).dropna().map(lambda t: places.setdefault(printable(t), len(places)))
        )
        return _listed(own.astype("Int64").reindex(examples.index))

    settings = []
    for row, table in zip(rows, outputs.written, strict=True):
        name, whole = _name(row), table.reindex(examples.index)
        is_trial = row["role"] == Role.FINALIST
        settings.append(
            {
                "name": printable(name),
                "detail": printable(describe_settings(view, row)),
                "isRecommended": bool(row["recommended"]),
                "trial": int(row["trial"]) if is_trial else None,
                "against": shlex.quote(f"--against={row['trial'] if is_trial else row['label']}"),
                "has": _listed(whole["output"].notna().astype(int)),
                "texts": placed(table["output"]),
                "tokens": _listed(whole["tokens"].astype("Int64")),
                "passes": _listed(whole["forward_passes"].astype("Int64")),
                "scores": [_listed(whole[score.name].astype(float)) for score in outputs.scores],
            }
        )
    is_sampled = bool(examples["sample"].any())
    names = examples["example"].astype(str)
    if is_sampled:
        names += examples["sample"].map(", sample {}".format)
    results = view.results
    finalists = list(view.ranked_finalists.index)
    chosen = next(iter([*results.index[results["recommended"]], *finalists]), 0)
    baselines = results.index[results["role"].eq(Role.BASELINE)]
    rivals = [*baselines, *([] if chosen in finalists else finalists)]
    return {
        "names": list(names.map(printable)),
        "noun": "output" if is_sampled else "example",
        "start": printable(start),
        "prompts": placed(examples["prompt"].str[len(start) :]),
        "references": placed(examples["reference"].map(lambda given: str(given)[:300])),
        "settings": settings,
        "chosen": int(chosen),
        "against": next((int(number) for number in rivals if number != chosen), None),
        "scores": [_described(score) for score in outputs.scores],
        "texts": list(places),
    }


def _name(row: dict[Any, Any]) -> str:
    if row["role"] == Role.BOUND:
        return f"Bound '{row['label']}'"
    return capitalised(row_name(row).removeprefix("the "))


def _described(score: Quantity) -> dict[str, Any]:
    is_verdict = score.maximise and not score.is_graded
    return {
        "label": score.label,
        "maximise": score.maximise,
        "isShare": score.is_share,
        "isVerdict": is_verdict,
        "flag": shlex.quote(f"--score={score.name}"),
    }


def _kept(outputs: Outputs, start: int) -> Any:
    """Return the examples whose texts fit in a page. Those on which scores differ come first."""
    examples = outputs.examples
    texts = pd.concat([table["output"] for table in outputs.written]).rename_axis("at")
    distinct = texts.reset_index().drop_duplicates()
    sizes = distinct["output"].str.len().groupby(distinct["at"]).sum()
    sizes = sizes.add(examples["prompt"].str.len() - start, fill_value=0)
    scores = pd.concat(outputs.written)[[score.name for score in outputs.scores]]
    is_agreed = scores.groupby(level=0).nunique().le(1).all(axis=1)
    spent = sizes[is_agreed.sort_values(kind="stable").index].cumsum()
    return spent[spent <= _MOST_CHARACTERS].index.tolist()


def _listed(values: "pd.Series") -> Any:
    return json.loads(values.to_json(orient="records", double_precision=15))
