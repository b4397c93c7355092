"""Small panels that share their axes, for more methods than there are colours."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from dashboards.labels import lines_of, shortened
from dashboards.render.chart import Chart, Panel

_MOST_ROWS = 6


def with_small_panels(chart: Chart, panels: Sequence[Panel]) -> Chart:
    """Add the panels below the chart's own, if it has one. A narrow page gets fewer in a row."""
    narrow = _laid_out(chart.narrowed, panels, most_across=3, inches=2.8)
    return replace(_laid_out(chart, panels, most_across=5, inches=6.0), narrow=narrow)


def _laid_out(chart: Chart, panels: Sequence[Panel], most_across: int, inches: float) -> Chart:
    """`inches` is the width that the panels of a row have together."""
    count = min(math.ceil(len(panels) / most_across), _MOST_ROWS)
    across = math.ceil(len(panels) / count)
    grid = [panels[start : start + across] for start in range(0, len(panels), across)]
    letters = int(inches / across / 0.062)
    rows = [
        [
            _labelled(panel, letters, column == 0, row is grid[len(grid) // 2], row is grid[-1])
            for column, panel in enumerate(row)
        ]
        for row in grid
    ]
    height = min(0.55 * inches / across, 1.2 if chart.rows else 1.9)
    above = [[replace(panel, fills_row=True)] for panel in chart.panels]
    return replace(
        chart,
        rows=[*above, *rows],
        row_weights=[*(chart.height - 0.5 for _ in above), *(height for _ in rows)],
        height=chart.height + 0.2 + (height + 0.36) * len(rows),
        narrow_height=None,
    )


def _labelled(panel: Panel, letters: int, is_first: bool, is_middle: bool, is_last: bool) -> Panel:
    """Keep the axes' labels only beside the middle row and below the last, in their first panel."""
    return replace(
        panel,
        x=panel.x if is_first and is_last else replace(panel.x, label=""),
        y=replace(
            panel.y, label=panel.y.label if is_first and is_middle else "", numbered=is_first
        ),
        title=_broken(shortened(panel.title, 2 * letters), letters),
    )


def _broken(title: str, letters: int) -> str:
    """Break a title into lines, and a name that is longer than a line after an underscore."""
    piece = re.compile(rf".{{1,{letters}}}(?:$|(?<=_))|[^_]+_?")
    words = ("\n".join(piece.findall(word)) for word in title.split())
    return "\n".join(lines_of(" ".join(words), letters))
