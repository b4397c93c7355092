"""Figures as PDF, SVG or PNG, drawn by matplotlib so that no browser is needed."""

from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dashboards.pareto import COLOURS, ParetoData

_STYLE: Any = {
    "pdf.fonttype": 42,  # TrueType: many venues refuse the default, Type 3
    "font.size": 8,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def save_pareto(data: ParetoData, path: Path) -> None:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(6.75, 3.8), layout="constrained")
        axes, points = figure.subplots(), data.points
        frontier = points[points["kind"] == "frontier"].sort_values("x")
        axes.plot(frontier["x"], frontier["y"], color="0.3", linewidth=1, label="Frontier")
        for group, colour, marker in zip(data.groups, cycle(COLOURS), cycle("o^svD"), strict=False):
            own = points[points["group"] == group]
            trials = own[own["kind"] == "trial"]
            axes.scatter(trials["x"], trials["y"], 12, colour, marker=marker, alpha=0.3, lw=0)
            _with_bars(axes, own[own["kind"] != "trial"], colour, marker, group)
        baselines = points[points["kind"] == "baseline"]
        for (_, row), marker in zip(baselines.iterrows(), cycle("XPdhp"), strict=False):
            _with_bars(axes, row.to_frame().T, "black", marker, row["name"])
        star = points[points["recommended"]]
        axes.scatter(
            star["x"], star["y"], 260, "none", marker="*", ec="#D55E00", label="Recommended"
        )
        axes.set(xlabel=data.x_label, ylabel=data.y_label)
        figure.suptitle(data.caption, fontsize=7, color="0.3", wrap=True)
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(path, dpi=200)


def _with_bars(axes: Axes, points: pd.DataFrame, colour: str, marker: str, label: str) -> None:
    x_bars, y_bars = (
        [points[a] - points[f"{a}_low"], points[f"{a}_high"] - points[a]] for a in "xy"
    )
    axes.errorbar(
        points["x"], points["y"], y_bars, x_bars, marker, color=colour, ms=5, lw=0.7, label=label
    )
