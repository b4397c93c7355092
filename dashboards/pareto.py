"""The data of the Pareto figure, prepared once for both renderers."""

from dataclasses import dataclass

import pandas as pd

from dashboards.labels import is_share, metric_label, value_label
from dashboards.tables import describe_settings
from dashboards.view import RunView

# Okabe and Ito's colours, each with its own marker so that grey print keeps them apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")


@dataclass(frozen=True)
class ParetoData:
    points: pd.DataFrame
    """`kind` (trial, finalist, frontier or baseline), `group`, `name`, `settings`, `recommended`,
    and `x` and `y`, each with `_low` and `_high`."""
    x_label: str
    y_label: str
    groups: list[str]
    caption: str


def pareto_data(view: RunView) -> ParetoData:
    x, y = _axes(view)
    colour_by = (
        "topology"
        if "topology" in view.searched_parameters and len(view.searched) == 1
        else "label"
    )
    trials = view.trials[view.trials["examples"].gt(0) & view.trials["same_as"].isna()]
    rows = []
    for row in [*trials.to_dict("records"), *view.results.to_dict("records")]:
        kind = "frontier" if row.get("on_frontier") else row.get("role", "trial")
        point = {
            "kind": kind,
            "group": "" if kind == "baseline" else value_label(row[colour_by]),
            "name": row["label"] if kind == "baseline" else f"Trial {row['trial']}",
            "settings": describe_settings(view, row),
            "recommended": row.get("recommended", False),
        }
        for axis, metric in (("x", x), ("y", y)):
            for end in ("", "_low", "_high"):
                point[axis + end] = row.get(metric + end, row[metric]) * _scale(metric)
        rows.append(point)
    points = pd.DataFrame(rows)
    groups = sorted(set(points["group"]) - {""})
    return ParetoData(points, _axis_label(x), _axis_label(y), groups, view.caption)


def _axes(view: RunView) -> tuple[str, str]:
    names = [*view.objectives, "accuracy", "tokens_per_second"]
    y = next(name for name in names if is_share(name))
    return next(name for name in names if not is_share(name)), y


def _scale(metric: str) -> float:
    return 100 if is_share(metric) else 2**-30 if metric == "peak_memory" else 1


def _axis_label(metric: str) -> str:
    return metric_label(metric) + (
        " (%)" if is_share(metric) else " (GiB)" if metric == "peak_memory" else ""
    )
