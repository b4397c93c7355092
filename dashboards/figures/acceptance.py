"""How far into a draft the target accepts it."""

import json

import numpy as np
import pandas as pd

from dashboards.figures.levels import curve, level_styles
from dashboards.labels import value_label
from dashboards.render.chart import COLOURS, Axis, CannotShow, Chart, Mark, Panel
from dashboards.tables.display import describe_settings
from dashboards.view import RunView


def acceptance_chart(view: RunView, decodes: pd.DataFrame) -> Chart:
    """Draw the accepted lengths of each entry's leading trials. The data has every trial."""
    data = _by_position(decodes, view.trial_split) if view.is_causal else pd.DataFrame()
    if data.empty:
        raise CannotShow("It needs a trial of the dflash sampler, or of another that drafts.")
    shown = _leading(view, set(data["trial"]))
    trials = {row["trial"]: row for row in shown.to_dict("records")}

    def name(number: int) -> str:
        label = trials[number]["label"]
        own = shown[shown["label"] == label]
        varied = [key for key in view.searched[label] if own[key].nunique(dropna=False) > 1]
        words = (f"{k.removesuffix('_size')} {value_label(trials[number][k])}" for k in varied)
        values = ", ".join(words)
        return f"#{number} {value_label(label)}" + (f": {values}" if values else "")

    styles = level_styles(list(map(name, trials)))
    marks: list[Mark] = []
    for number, (key, style) in zip(trials, styles.items(), strict=True):
        rows = data[data["trial"] == number]
        settings = describe_settings(view, trials[number]).replace(", ", "\n")
        hover = [
            f"Trial {number} ({trials[number]['label']})\n{share:.1%} reach {position}\n{settings}"
            for position, share in zip(rows["position"], rows["accepted"], strict=True)
        ]
        marks += curve(rows["position"], rows["accepted"] * 100, style, key, hover=hover)
    last = int(data.loc[data["trial"].isin(trials), "position"].max())
    ticks: dict[float, str] = {n: str(n) for n in range(1, last + 1, 1 + (last - 1) // 16)}
    across = Axis("Position in the draft", (0.5, last + 0.5), ticks)
    described = view.trials[["trial", "label", *view.searched_parameters]]
    return Chart(
        title="Acceptance by position",
        rows=[[Panel(across, Axis("Passes that reach it (%)", (-5, 105), grid=True), marks)]],
        height=2.4,
        data=view.labelled(described.merge(data, on="trial")),
        caption=view.search_caption,
        note="The share of the target's passes that yield at least so many tokens, by trial.",
        legend=styles,
        legend_beside=True,
    )


def _leading(view: RunView, measured: set[int]) -> pd.DataFrame:
    """Choose one trial for each colour: every entry's best, then every entry's second best."""
    distinct = view.trials[view.trials["same_as"].isna()]
    others = distinct.sort_values("acceptance_length", ascending=False, kind="stable")
    ranked = dict.fromkeys([*view.ranked_finalists["trial"], *others["trial"]])
    trials = view.trials.set_index("trial").loc[[n for n in ranked if n in measured]]
    turns = trials.groupby("label").cumcount().sort_values(kind="stable")
    return trials.loc[turns.index[: len(COLOURS)]].reset_index().sort_values(["label", "trial"])


def _by_position(decodes: pd.DataFrame, split: str) -> pd.DataFrame:
    rows = []
    drafted = decodes[decodes["sampler"].ne("autoregressive") & decodes["split"].eq(split)]
    for trial, own in drafted.groupby("trial"):
        texts = own["acceptance_lengths"].dropna()
        lengths = np.array([n for text in texts for n in json.loads(text)], dtype=int)
        rows += [
            {"trial": trial, "position": position, "accepted": (lengths >= position).mean()}
            for position in range(1, lengths.max(initial=0) + 1)
        ]
    return pd.DataFrame(rows)
