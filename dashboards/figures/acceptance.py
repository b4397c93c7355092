"""How far into a draft the target accepts it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from dashboards.figures.levels import curve, level_styles
from dashboards.figures.marking import BROKEN, split_settings
from dashboards.figures.panels import with_small_panels
from dashboards.labels import counted, value_label
from dashboards.render.chart import COLOURS, Axis, CannotShow, Chart, Mark, Panel, Style
from dashboards.tables.display import constraint_note, describe_settings
from dashboards.view import RunView


def acceptance_chart(view: RunView, decodes: pd.DataFrame) -> Chart:
    """Draw the accepted lengths of each entry's leading trials. The data has every trial."""
    data = _by_position(decodes, view.trial_split) if view.is_causal else pd.DataFrame()
    if data.empty:
        raise CannotShow(
            "It needs the length accepted at each pass. Our samplers that draft, such as dflash, "
            "record it, and a server does not."
        )
    shown = _leading(view, data)
    trials = {row["trial"]: row for row in shown.to_dict("records")}

    def name(number: int) -> str:
        label = trials[number]["label"]
        own = shown[shown["label"] == label]
        varied = [key for key in view.searched[label] if own[key].nunique(dropna=False) > 1]
        given = {key: None if pd.isna(v := trials[number][key]) else v for key in varied}
        words = (f"{key.removesuffix('_size')} {value_label(v)}" for key, v in given.items())
        values = ", ".join([*words, *([] if trials[number]["feasible"] else [BROKEN.lower()])])
        return f"#{number} {label}" + (f": {values}" if values else "")

    names = list(map(name, trials))
    has_panels = len(names) > len(COLOURS)
    styles = (
        dict.fromkeys(names, Style(COLOURS[0], "circle", 3.5))
        if has_panels
        else level_styles(names)
    )
    curves: dict[str, list[Mark]] = {}
    for number, (key, style) in zip(trials, styles.items(), strict=True):
        rows = data[data["trial"] == number]
        settings = "\n".join(split_settings(describe_settings(view, trials[number])))
        hover = [
            f"Trial {number} ({trials[number]['label']})\n"
            f"{share:.1%} of passes gain at least {counted([position], 'token')}\n{settings}"
            for position, share in zip(rows["position"], rows["accepted"], strict=True)
        ]
        curves[key] = curve(rows["position"], rows["accepted"] * 100, style, key, hover=hover)
    last = int(data.loc[data["trial"].isin(trials), "position"].max())
    step = 1 + (last - 1) // (4 if has_panels else 16)
    ticks: dict[float, str] = {n: str(n) for n in range(1, last + 1, step)}
    across = Axis("Tokens gained, at least", (0.5, last + 0.5), ticks)
    up = Axis("Share of passes (%)", (-5, 105), grid=True)
    notes = ["A pass of the target gains the tokens that it accepts, and one of its own."]
    if len(trials) < (total := data["trial"].nunique()):
        notes.append(
            f"Of {total:,} trials, each entry's leading ones are drawn, and no curve twice. "
            "The figure's data has them all, with their settings."
        )
    described = view.trials[["trial", "label", *view.searched_parameters]]
    chart = Chart(
        title="Acceptance by position",
        rows=[[Panel(across, up, [mark for marks in curves.values() for mark in marks])]],
        height=2.4,
        data=view.labelled(described.merge(data, on="trial")),
        caption=view.search_caption,
        note=" ".join([*notes, constraint_note(view.constraints)]).strip(),
        legend=styles,
        legend_beside=True,
    )
    if not has_panels:
        return chart
    panels = [Panel(across, up, marks, key) for key, marks in curves.items()]
    return with_small_panels(replace(chart, rows=[], height=0, legend={}), panels)


def _leading(view: RunView, data: pd.DataFrame) -> pd.DataFrame:
    """Choose every entry's best trial, and while colours are left its second best, and so on.

    One with the same curve as a better trial of its entry would only hide that.
    """
    curves = data.groupby("trial")["accepted"].agg(tuple)
    distinct = view.trials[view.trials["same_as"].isna()]
    others = distinct.sort_values("acceptance_length", ascending=False, kind="stable")
    ranked = dict.fromkeys([*view.ranked_finalists["trial"], *others["trial"]])
    trials = view.trials.set_index("trial").loc[[n for n in ranked if n in curves.index]]
    trials = trials[~trials[["label"]].assign(curve=curves).duplicated()]
    turns = trials.groupby("label").cumcount().sort_values(kind="stable")
    count = max(len(COLOURS), trials["label"].nunique())
    return trials.loc[turns.index[:count]].reset_index().sort_values(["label", "trial"])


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
