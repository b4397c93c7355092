"""Each method's gain over a threshold as chains deepen, beside how independent the tokens are."""

import pandas as pd

from dashboards.figures.levels import curve, level_styles
from dashboards.render.chart import (
    GREY,
    INK,
    Axis,
    Chart,
    Line,
    Mark,
    Panel,
    Style,
    number_axis,
)

_PAIRS = {
    "token": Style(INK, "triangle-down", 4.5),
    "block": Style(GREY, "pentagon", 4.5),
}


def effects_chart(gains: pd.DataFrame, pairs: pd.DataFrame, caption: str) -> Chart:
    """Draw the gains, the accuracies and the shares of independent pairs, by `depth`.

    `gains` has `method`, `gain`, `accuracy_difference`, their bounds, and `is_as_accurate`.
    `pairs` has `unit` and `independent`.
    """
    depths = sorted(gains["depth"].unique())
    ticks = {float(depth): str(depth) for depth in depths}
    across = Axis("Chain depth", (depths[0] / 1.15, depths[-1] * 1.15), ticks, log=True)
    styles = level_styles(list(gains["method"].unique()))
    ends = list(across.limits)
    gain: list[Mark] = [Line(ends, [1, 1], Style(GREY, dashed=True))]
    accuracy: list[Mark] = []
    for method, style in styles.items():
        own = gains[gains["method"] == method]
        # A setting that loses accuracy has no gain to show.
        gain += _curve(own[own["is_as_accurate"]], "gain", 1, style, method)
        accuracy += _curve(own, "accuracy_difference", 100, style, method)
    shares: list[Mark] = []
    for unit, style in _PAIRS.items():
        styles[key := f"{unit} pairs"] = style
        shares += _curve(pairs[pairs["unit"] == unit], "independent", 100, style, key)
    gained = [0, *gains.loc[gains["is_as_accurate"], "gain_high"]]
    differences = 100 * gains[["accuracy_difference_low", "accuracy_difference_high"]].to_numpy()
    panels = [
        Panel(across, number_axis("Times fewer passes", gained), gain),
        Panel(across, number_axis("Accuracy difference (points)", differences), accuracy),
        Panel(across, Axis("Independent pairs (%)", (-5, 105), grid=True), shares),
    ]
    by_depth = pairs.pivot(index="depth", columns="unit", values="independent")
    return Chart(
        title="Gain over a tuned threshold, by chain depth",
        rows=[panels],
        height=2.3,
        data=gains.join(by_depth.add_prefix("independent_").add_suffix("_pairs"), on="depth"),
        caption=caption,
        note="Bars are paired 95% intervals. A gain is drawn only where the method is within 2 "
        "points of the threshold's accuracy.",
        legend=styles,
    )


def _curve(rows: pd.DataFrame, column: str, scale: float, style: Style, key: str) -> list[Mark]:
    x, y = rows["depth"], scale * rows[column]
    span = None
    if f"{column}_low" in rows:
        span = scale * rows[f"{column}_low"], scale * rows[f"{column}_high"]
    return curve(x, y, style, key, y_span=span)
