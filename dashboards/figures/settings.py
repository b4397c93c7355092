"""The rows behind the Pareto figure: each setting once, from its best measurement."""

import moocore
import pandas as pd

from dashboards.view import VERDICT, RunView
from search.terms import INTERNAL, Quantity, Role, State

KIND, ON_LINE = INTERNAL + "kind", INTERNAL + "on_line"
CONFIRMED, TESTED = "Confirmed", "Tested"
UNCONFIRMED, SEARCHED = "Leading, unconfirmed", "Search only"
STOPPED, UNFINISHED = "Stopped early", "Unfinished"
BASELINE, BOUND = "Baseline", "Bound"
_BY_ROLE = {Role.BASELINE: BASELINE, Role.BOUND: BOUND}
_BY_SPLIT = {"confirm": CONFIRMED, "search": UNCONFIRMED, "test": TESTED}
_BY_STATE = {State.COMPLETE: SEARCHED, State.PRUNED: STOPPED, State.RUNNING: UNFINISHED}


def setting_rows(view: RunView, x: Quantity, y: Quantity) -> pd.DataFrame:
    """Return the settings that have both metrics.

    `ON_LINE` marks the finalists that no other beats on these two. `on_frontier` is the table's
    where they are the run's own, and otherwise the same as `ON_LINE`.
    """
    results = view.results
    trials = view.measured_trials
    trials = trials[trials["same_as"].isna() & ~trials["trial"].isin(results["trial"].dropna())]
    kinds = results["split"].map(_BY_SPLIT)
    points = pd.concat(
        [
            results.assign(**{KIND: results["role"].map(_BY_ROLE).fillna(kinds)}),
            trials.assign(**{KIND: trials["state"].map(_BY_STATE)}),
        ],
        ignore_index=True,
    )
    names = [x.name, y.name, *view.objectives]
    measures = [name + end for name in names for end in ("", "_low", "_high")]
    kept = [KIND, "role", "trial", "label", "sampler", *view.parameters, "examples", *measures]
    table = points.reindex(columns=list(dict.fromkeys(kept)))
    is_own = are_own_axes(view, x, y)
    contends = points["role"].eq(Role.FINALIST) & points["feasible"].eq(True)
    contends = points["on_frontier"].eq(True) if is_own else contends
    table[ON_LINE] = False
    for rivals in by_frontier(table[contends].dropna(subset=[x.name, y.name]), view):
        table.loc[rivals.index, ON_LINE] = moocore.is_nondominated(
            rivals[[x.name, y.name]].to_numpy(float),
            maximise=[x.maximise, y.maximise],
            keep_weakly=True,
        )
    table["on_frontier"] = contends if is_own else table[ON_LINE]
    table["recommended"] = points["recommended"].eq(True)
    verdict = VERDICT
    table[verdict] = points[verdict]
    if view.is_modelled:
        timing = "timing"
        table[timing] = points[timing]
    return view.labelled(table.dropna(subset=[x.name, y.name]))


def are_own_axes(view: RunView, x: Quantity, y: Quantity) -> bool:
    return {x.name, y.name} == set(view.trade_off)


def by_frontier(points: pd.DataFrame, view: RunView) -> list[pd.DataFrame]:
    """Return a run's points, by the frontier that they compete for."""
    if view.has_own_frontiers:
        return [rows for _, rows in points.groupby("label", sort=False)]
    return [points] if len(points) else []
