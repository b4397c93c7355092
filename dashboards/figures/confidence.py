"""One decode, pass by pass: where the masks are, and how sure each token was."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dashboards.labels import printable
from dashboards.render.chart import (
    ACCENT,
    INK,
    PALE,
    Axis,
    Cells,
    Chart,
    Line,
    Mark,
    Panel,
    Points,
    Style,
    index_axis,
)

_END = Style(ACCENT, dashed=True)
_MASKED, _PINK = "Not yet decoded", "#fbd9e8"


def confidence_chart(trace: pd.DataFrame, answer_length: int, caption: str) -> Chart:
    """Draw each position's confidence over the passes of one decode.

    `trace` has a row for each `pass` and `position`: its `state`, `confidence` and `token` then.
    It also has the `kind` of the pass. The last is `result`, which is what the others left.
    """
    confidence, state, tokens = (
        trace.pivot(index="pass", columns="position", values=name)
        for name in ("confidence", "state", "token")
    )
    rows, positions = confidence.shape
    texts = tokens.fillna("").map(_visible).to_numpy().tolist()
    marks: list[Mark] = [
        Cells(np.where(state == "masked", 0.0, np.nan), (PALE, PALE), key=_MASKED),
        Cells(confidence.to_numpy(float), scale="Confidence when committed", hover=texts),
    ]
    legend = {_MASKED: Style(PALE, "square", 6, "outlined")}
    if (trace["state"] == "remasked").any():
        legend["Remasked"] = Style(_PINK, "square", 6, "outlined")
        marks.append(Cells(np.where(state == "remasked", 0.0, np.nan), [_PINK] * 2, key="Remasked"))
    if answer_length < positions:
        legend["End of answer"] = _END
        marks.append(Line([answer_length - 0.5] * 2, [-0.5, rows - 0.5], _END, "End of answer"))
    across, y = (-0.5, positions - 0.5), index_axis("Pass", rows - 1, downwards=True)
    if (trace["kind"] == "local").any():
        passes, margin = trace.loc[trace["kind"] == "global", "pass"].unique(), positions / 30
        legend["Global pass"] = Style(INK, "triangle-right", min(4, max(2, 150 / rows)))
        places = [-0.5 - margin / 2] * len(passes)
        marks.append(Points(places, passes, legend["Global pass"], "Global pass"))
        across = (-0.5 - margin, positions - 0.5)
    ticks = {at: name for at, name in (y.ticks or {}).items() if at < 0.93 * (rows - 1)}
    y = Axis(y.label, (rows - 0.5, -0.5), ticks | {rows - 1: "Result"})
    wide, narrow = (
        Axis("Final token [answer position]", across, names, upright=True)
        for names in (
            _token_ticks(texts[-1], answer_length, most=32, letters=22),
            _token_ticks(texts[-1], answer_length, most=12, letters=14),
        )
    )
    chart = Chart(
        title="Confidence by position and pass",
        rows=[[Panel(wide, y, marks, frame="box")]],
        height=3.5,
        data=trace,
        caption=caption,
        note="Each row is what a pass was given.",
        legend=legend,
    )
    narrow_rows = [[Panel(narrow, y, marks, frame="box")]]
    return replace(chart, narrow=replace(chart, rows=narrow_rows, height=3.0))


def _token_ticks(
    tokens: list[str], answer_length: int, most: int, letters: int
) -> dict[float, str]:
    """Label each position with its final token. Where there are over `most`, they share ticks."""
    step = -(-len(tokens) // most)
    ticks: dict[float, str] = {}
    for start in range(0, len(tokens), step):
        text = "".join(tokens[start : min(start + step, answer_length + 1)])
        text = text if len(text) <= letters else text[: letters - 1] + "\u2026"
        ticks[start] = f"{text} [{start}]" if start % (most // 4 * step) == 0 else text
    return ticks


def _visible(token: str) -> str:
    return printable(token.replace("\n", "\\n").replace("\t", "\\t"))
