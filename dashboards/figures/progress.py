"""How good the frontier was after each part of the search's decodes."""

from collections.abc import Iterator

import moocore
import numpy as np
import pandas as pd

from dashboards.render.chart import (
    COLOURS,
    GREY,
    AxisChoice,
    CannotShow,
    Chart,
    Line,
    Mark,
    Numbers,
    Panel,
    Points,
    Style,
)
from dashboards.view import RunView, enough_to_lead

_LABELS = ("Decodes spent on the search", "Hypervolume (% of final)")
_CURVES = {
    "hypervolume_then": ("As it looked at the time", Style(GREY, dashed=True)),
    "hypervolume": ("Judged by the whole search", Style(COLOURS[0], size=1.5)),
}


def progress_chart(
    view: RunView,
    history: pd.DataFrame,
    axes: tuple[AxisChoice, AxisChoice] = (AxisChoice(), AxisChoice()),
) -> Chart:
    """Draw how the frontier improved as the search went on.

    `history` has the `examples`, objectives and `feasible` of a `config` after so many `decodes`.
    A row stands until the next of its configuration.
    """
    if history.empty:
        raise CannotShow("The search has not measured anything yet.")
    data = pd.DataFrame(_checkpoints(view, history))
    final = data["hypervolume"].iloc[-1]
    if not final:
        raise CannotShow("The frontier is empty, or an objective is 0 all along it.")
    data[list(_CURVES)] /= final
    hover = [
        f"{row['decodes']:,} decodes, {row['settings']:,} settings: {row['hypervolume']:.1%}"
        for row in data.to_dict("records")
    ]
    marks: list[Mark] = [
        Line(data["decodes"], data[column] * 100, style, name)
        for column, (name, style) in _CURVES.items()
    ]
    spent, volumes = data["decodes"], data[list(_CURVES)].to_numpy().ravel() * 100
    x, y = (
        choice.axis(label, values if choice.log else [0, values.max()])
        for choice, label, values in zip(axes, _LABELS, (spent, volumes), strict=True)
    )
    heights = (data["hypervolume"] * 100).where(lambda up: x.holds(spent) & y.holds(up))
    key = _CURVES["hypervolume"][0]
    marks.append(Points(spent, heights, Style(COLOURS[0], "circle", 1.5), key, hover))
    within = " within the constraints" if view.constraints else ""
    return Chart(
        title="Progress of the search",
        rows=[[Panel(x, y, marks)]],
        height=2.4,
        narrow_height=2.0,
        data=view.labelled(data),
        caption=view.search_caption,
        note=f"The frontier of the trials{within} at each moment. 100% is where it ended, not the "
        "best that the space holds.",
        legend=dict(reversed(_CURVES.values())),
    )


def _checkpoints(view: RunView, history: pd.DataFrame) -> Iterator[dict[str, float]]:
    configs, names = pd.factorize(history["config"])
    examples, feasible = history["examples"].to_numpy(), history["feasible"].to_numpy(bool)
    gains = np.stack(
        [view.metrics[name].gain(history[name].to_numpy(float)) for name in view.objectives], -1
    )
    # These hold a row of `history` for each configuration: its last of all, and its last so far.
    final, latest = np.full((2, len(names)), -1)
    np.maximum.at(final, configs, np.arange(len(history)))
    for rows in history.groupby("decodes").indices.values():
        latest[configs[rows]] = rows
        known = latest[latest >= 0]
        least = enough_to_lead(examples[known].tolist(), view.space.search.finalists)
        solid = known[(examples[known] >= least) & feasible[known]]
        leaders = solid[_unbeaten(gains[solid])]
        in_the_end = final[configs[leaders]]
        yield {
            "decodes": int(history["decodes"].iloc[rows[0]]),
            "settings": len(known),
            "hypervolume": _volume(gains[in_the_end[feasible[in_the_end]]]),
            "hypervolume_then": _volume(gains[leaders]),
        }


def _unbeaten(gains: Numbers) -> Numbers:
    if gains.shape[1] == 1 or not len(gains):
        return np.argsort(-gains[:, 0], kind="stable")[:1]
    return moocore.is_nondominated(gains, maximise=True)


def _volume(gains: Numbers) -> float:
    if gains.shape[1] == 1 or not len(gains):
        return float(gains.max(initial=0))
    return float(moocore.hypervolume(gains, ref=np.zeros(gains.shape[1]), maximise=True))
