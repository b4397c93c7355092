"""Which later tokens and blocks change when an earlier one is altered."""

import numpy as np
import pandas as pd

from dashboards.render.chart import PALE, Cells, Chart, Panel, index_axis

_SHADES = (PALE, "#56B4E9", "#003f66")


def independence(pairs: pd.DataFrame) -> pd.DataFrame:
    """Count, by unit, the pairs tried and the share in which the later one did not change."""
    by_example = pairs.groupby(["unit", "example"], sort=False)["changed"].mean().groupby("unit")
    changed = pairs.groupby("unit", sort=False)["changed"]
    columns = {
        "pairs": changed.size(),
        "independent": 1 - changed.mean(),
        "least": 1 - by_example.max(),
        "most": 1 - by_example.min(),
    }
    return pd.DataFrame(columns, index=pairs["unit"].unique()).rename_axis("unit").reset_index()


def influence_chart(pairs: pd.DataFrame, caption: str) -> Chart:
    """Draw how often altering one token or block changes each later one.

    `pairs` has `unit` (token or block), `example`, `altered`, `later` and `changed`.
    """
    data = pairs.groupby(["unit", "altered", "later"], sort=False, as_index=False).agg(
        examples=("changed", "size"), changed=("changed", "mean")
    )
    summary = independence(pairs).to_dict("records")
    panels = []
    for row in summary:
        unit = row["unit"]
        own = data[data["unit"] == unit]
        size = int(own[["altered", "later"]].max().max()) + 1
        grid = np.full((size, size), np.nan)
        grid[own["altered"], own["later"]] = own["changed"]
        cells = Cells(grid, _SHADES, "Share changed" if row is summary[-1] else "")
        x = index_axis(f"Later {unit}", size, most=5)
        y = index_axis(f"Altered {unit}", size, downwards=True, most=5)
        title = f"{unit.capitalize()} pairs:\n{row['independent']:.1%} independent"
        panels.append(Panel(x, y, [cells], title, frame="box", square=True))
    return Chart(
        title="Influence between tokens and between blocks",
        rows=[panels],
        height=3.3,
        narrow_height=1.6,
        data=data,
        caption=caption,
        note="Each cell is the share of examples in which the later one changed. White pairs "
        "were not tried: they were decoded in the other order, or lie past the answer's end.",
    )
