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

_CHECKPOINTS = 100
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

    `history` has a row for each example that a setting got, in the order of decoding.
    Its columns are `config`, `decodes`, and each objective's `_top` and `_bottom`.
    """
    if history.empty:
        raise CannotShow("The search has not measured anything yet.")
    data = pd.DataFrame(_checkpoints(view, history))
    final = data["hypervolume"].iloc[-1]
    if not final:
        raise CannotShow("The frontier has no volume: an objective is 0 all along it.")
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
    return Chart(
        title="Progress of the search",
        rows=[[Panel(x, y, marks)]],
        height=2.4,
        narrow_height=2.0,
        data=view.labelled(data),
        caption=view.search_caption,
        note="The frontier that the search led with at each moment. 100% is where it ended, "
        "not the best that the space holds.",
        legend=dict(reversed(_CURVES.values())),
    )


def _checkpoints(view: RunView, history: pd.DataFrame) -> Iterator[dict[str, float]]:
    ends = np.unique(np.linspace(0, len(history), _CHECKPOINTS + 1).round().astype(int))[1:]
    *_, (_, final) = _estimates(view, history, ends[-1:])
    spent = history["decodes"].cumsum().to_numpy()
    for end, (counts, gains) in zip(ends, _estimates(view, history, ends), strict=True):
        least = enough_to_lead(counts.tolist(), view.space.search.finalists)
        solid = np.flatnonzero(counts >= least)
        leaders = solid[_unbeaten(gains[solid])]
        yield {
            "decodes": int(spent[end - 1]),
            "settings": int((counts > 0).sum()),
            "hypervolume": _volume(final[leaders]),
            "hypervolume_then": _volume(gains[leaders]),
        }


def _estimates(
    view: RunView, history: pd.DataFrame, ends: Numbers
) -> Iterator[tuple[Numbers, Numbers]]:
    """Estimate every setting's objectives as gains, and count its examples, at each end."""
    configs, names = pd.factorize(history["config"])
    tops, bottoms = (
        history[[f"{name}_{part}" for name in view.objectives]].to_numpy(float)
        for part in ("top", "bottom")
    )
    metrics = [view.metrics[name] for name in view.objectives]
    counts = np.zeros(len(names), dtype=int)
    top, bottom = np.zeros((2, len(names), len(view.objectives)))
    for part in map(slice, [0, *ends], ends):
        np.add.at(counts, configs[part], 1)
        np.add.at(top, configs[part], tops[part])
        np.add.at(bottom, configs[part], bottoms[part])
        values = top / np.maximum(bottom, 1e-12)
        yield counts, np.stack([m.gain(own) for m, own in zip(metrics, values.T, strict=True)], -1)


def _unbeaten(gains: Numbers) -> Numbers:
    if gains.shape[1] == 1:
        return [gains.argmax()]
    return moocore.is_nondominated(gains, maximise=True)


def _volume(gains: Numbers) -> float:
    if gains.shape[1] == 1:
        return float(gains.max())
    return float(moocore.hypervolume(gains, ref=np.zeros(gains.shape[1]), maximise=True))
