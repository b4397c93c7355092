"""The plan of a parallel scan: its prefix network, and what each block attends to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from dashboards.labels import counted, shortened, value_label, wrapped
from dashboards.render.chart import (
    COLOURS,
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
    joined,
)

_REFINED = "Refined"
_NODES = {
    "First decoded": Style(COLOURS[1], "square", 5, "outlined"),
    _REFINED: Style(COLOURS[0], "circle", 5, "outlined"),
}
_SHADES = {"Not yet seen": PALE, "Seen at an earlier level": "#8fc3e3", "Seen": "#003f66"}


@dataclass(frozen=True)
class Visit:
    """One block's turn at one level."""

    level: int
    block: int
    source: int | None
    refines: bool
    sees: Sequence[int]


Plans = Mapping[str, Sequence[Visit]]
"""By topology."""


def network_chart(plans: Plans, blocks: int, caption: str) -> Chart:
    depths = [_depth(visits) for visits in plans.values()]
    is_stacked = blocks * len(plans) > 24
    panels = []
    for number, (topology, visits) in enumerate(plans.items()):
        edges = sum(visit.source is not None for visit in visits)
        title = shortened(value_label(topology), 18) + (": " if is_stacked else "\n")
        x = index_axis("Block", blocks, most=16)
        y = index_axis(
            "Level", depths[number] if is_stacked else max(depths), downwards=True, most=16
        )
        if is_stacked and number < len(plans) - 1:
            x = replace(x, label="")
        if number and not is_stacked:
            y = replace(y, label="", numbered=False)
        marks = list(_network_marks(visits, blocks))
        panels.append(Panel(x, y, marks, title + counted([edges], "edge"), frame="none"))
    return Chart(
        title="Prefix networks",
        rows=[[panel] for panel in panels] if is_stacked else [panels],
        height=0.2 + sum(0.4 + 0.2 * n for n in depths) if is_stacked else 0.8 + 0.3 * max(depths),
        row_weights=depths if is_stacked else None,
        data=_table(plans),
        caption=caption,
        note="An edge carries a block's context to a later block.",
        legend=_NODES,
    )


def _network_marks(visits: Sequence[Visit], blocks: int) -> Iterator[Mark]:
    wires = joined([[b, b] for b in range(blocks)]), joined([[-0.4, _depth(visits) - 0.6]] * blocks)
    yield Line(*wires, Style("#cccccc", size=0.6))
    linked = [visit for visit in visits if visit.source is not None]
    across, down = [[v.source, v.block] for v in linked], [[v.level - 1, v.level] for v in linked]
    yield Line(joined(across), joined(down), Style(INK, size=0.7))
    yield Points([x for x, _ in across], [y for y, _ in down], Style(INK, "circle", 2))
    for name, style in _NODES.items():
        own = [visit for visit in visits if visit.refines == (name == _REFINED)]
        hover = [f"Block {v.block}, level {v.level}\nSees {_listed(v.sees)}" for v in own]
        fitted = replace(style, size=min(style.size, 130 / blocks))
        yield Points([v.block for v in own], [v.level for v in own], fitted, name, hover)


def attention_chart(plans: Plans, blocks: int, caption: str) -> Chart:
    columns = max(map(_depth, plans.values()))
    ends = (-0.5, blocks - 0.5)
    rows = []
    for topology, visits in plans.items():
        grid = np.where(np.tri(blocks, dtype=bool), 0.0, np.nan)
        panels = []
        for level in range(_depth(visits)):
            grid = np.minimum(grid, 0.5)
            for visit in (visit for visit in visits if visit.level == level):
                grid[visit.block, list(visit.sees)] = 1
            y = Axis("" if level else wrapped(value_label(topology), 12), ends[::-1], {})
            title = f"Level {level}" if columns <= 5 else f"L{level}"
            cells = [
                Cells(np.where(grid == value, 0.0, np.nan), (shade, shade), key=name)
                for value, (name, shade) in zip((0, 0.5, 1), _SHADES.items(), strict=True)
                if (grid == value).any()
            ]
            panels.append(Panel(Axis("", ends, {}), y, cells, title, frame="box", square=True))
        rows.append(panels)
    return Chart(
        title="Attention in local passes, level by level",
        rows=rows,
        height=len(rows) * (min(6.3 / columns, 1.6) + 0.2),
        narrow_height=len(rows) * (max(min(2.9 / columns, 1.2), 0.5) + 0.2),
        data=_table(plans),
        caption=caption,
        note="A panel for each level. A row is a block, from the first at the top; its columns "
        "are the blocks that it attends to in a local pass. Every pass sees the prompt, and a "
        "global pass sees everything.",
        legend={name: Style(shade, "square", 6) for name, shade in reversed(_SHADES.items())},
    )


def _depth(visits: Sequence[Visit]) -> int:
    return 1 + max(visit.level for visit in visits)


def _listed(blocks: Sequence[int]) -> str:
    return " ".join(map(str, blocks))


def _table(plans: Plans) -> pd.DataFrame:
    rows = [
        {"topology": topology, **asdict(visit), "sees": _listed(visit.sees)}
        for topology, visits in plans.items()
        for visit in visits
    ]
    return pd.DataFrame(rows).astype({"source": "Int64"})
