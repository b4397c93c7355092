"""How far into a block the drafts are accepted."""

import json

import numpy as np
import pandas as pd

from dashboards.figures.levels import level_styles
from dashboards.labels import shortened, value_label
from dashboards.render.chart import (
    COLOURS,
    Axis,
    CannotShow,
    Chart,
    Line,
    Mark,
    Panel,
    Points,
    Style,
)
from dashboards.view import RunView


def acceptance_chart(view: RunView, decodes: pd.DataFrame) -> Chart:
    """Draw the accepted lengths of the leading trials. The chart's data has every trial."""
    data = _by_position(decodes)
    if data.empty:
        raise CannotShow("It needs a trial of the dflash sampler.")
    trials = view.trials.set_index("trial")
    measured = list(data["trial"].unique())
    ranked = dict.fromkeys([*view.ranked_finalists["trial"], *measured])
    shown = sorted([number for number in ranked if number in measured][: len(COLOURS)])

    def name(number: int) -> str:
        trial = trials.loc[number].to_dict()
        values = (f"{key} {value_label(trial[key])}" for key in view.searched[trial["label"]])
        return shortened(f"{number}: {', '.join(values) or trial['label']}")

    styles = level_styles([name(number) for number in shown])
    marks: list[Mark] = []
    for number, (key, style) in zip(shown, styles.items(), strict=True):
        rows = data[data["trial"] == number]
        x, y = rows["position"], rows["accepted"] * 100
        marks += [Line(x, y, Style(style.colour), key), Points(x, y, style, key)]
    last = int(data.loc[data["trial"].isin(shown), "position"].max())
    ticks: dict[float, str] = {n: str(n) for n in range(1, last + 1, 1 + (last - 1) // 16)}
    across = Axis("Position in the block", (0.5, last + 0.5), ticks)
    settings = view.trials[["trial", "label", *view.searched_parameters]]
    return Chart(
        title="Acceptance by position",
        rows=[[Panel(across, Axis("Passes that reach it (%)", (-5, 105), grid=True), marks)]],
        height=2.4,
        data=view.labelled(settings.merge(data, on="trial")),
        caption=view.search_caption,
        note="The share of the target's passes that yield at least so many tokens, by trial.",
        legend=styles,
        legend_beside=True,
    )


def _by_position(decodes: pd.DataFrame) -> pd.DataFrame:
    rows = []
    drafted = decodes[decodes["sampler"].eq("dflash") & decodes["split"].eq("search")]
    for trial, own in drafted.groupby("trial"):
        lengths = np.array([n for text in own["acceptance_lengths"] for n in json.loads(text)])
        rows += [
            {"trial": trial, "position": position, "accepted": (lengths >= position).mean()}
            for position in range(1, lengths.max(initial=0) + 1)
        ]
    return pd.DataFrame(rows)
