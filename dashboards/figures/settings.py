"""The rows behind the Pareto figure: each setting once, from its best measurement."""

from collections.abc import Iterable, Mapping, Sequence

import moocore
import numpy as np
import pandas as pd

from dashboards.figures.levels import wants_log
from dashboards.render.chart import Numbers
from dashboards.view import VERDICT, RunView
from search.terms import INTERNAL, Quantity, Role, State

KIND, ON_LINE, RUN = (INTERNAL + name for name in ("kind", "on_line", "run"))
CONFIRMED, TESTED = "Confirmed", "Tested"
UNCONFIRMED, SEARCHED = "Leading, unconfirmed", "Search only"
STOPPED, UNFINISHED = "Stopped early", "Unfinished"
BASELINE, BOUND = "Baseline", "Bound"
_BY_ROLE = {Role.BASELINE: BASELINE, Role.BOUND: BOUND}
_BY_SPLIT = {"confirm": CONFIRMED, "search": UNCONFIRMED, "test": TESTED}
_BY_STATE = {State.COMPLETE: SEARCHED, State.PRUNED: STOPPED, State.RUNNING: UNFINISHED}
_MOST_POINTS = 1200
_NEAR_ONE = 1.1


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
    is_own = {x.name, y.name} == set(view.trade_off)
    contends = points["role"].eq(Role.FINALIST) & points["feasible"].eq(True)
    contends = points["on_frontier"].eq(True) if is_own else contends
    table[ON_LINE] = False
    for rivals in by_frontier(table[contends].dropna(subset=[x.name, y.name]), view):
        table.loc[rivals.index, ON_LINE] = _is_unbeaten(rivals, x, y, keeps_equals=True)
    table["on_frontier"] = contends if is_own else table[ON_LINE]
    table["recommended"] = points["recommended"].eq(True)
    table["feasible"] = points["feasible"].eq(True)
    table[VERDICT] = points[VERDICT]
    if view.is_modelled:
        table["timing"] = points["timing"]
    return view.labelled(table.dropna(subset=[x.name, y.name]))


def speed_corrections(view: RunView, metrics: Iterable[Quantity]) -> dict[str, float]:
    """Return, by timed metric, the finalists' median ratio of confirmed value to search value.

    The search was modelled, or timed at another moment, so its speeds may all be off by one factor.
    Drawn as they are, its trials would then seem to beat the pick. A ratio near 1 is left out.
    """
    results = view.results
    finalists = results[results["role"].eq(Role.FINALIST) & results["split"].eq("confirm")]
    confirmed, searched = (rows.set_index("trial") for rows in (finalists, view.trials))
    ratios = {
        name: (confirmed[name] / searched[name]).astype(float).dropna()
        for name in (metric.name for metric in metrics)
        if view.metrics[name].timed
    }
    medians = {name: own.median() for name, own in ratios.items() if len(own)}
    return {name: r for name, r in medians.items() if r > _NEAR_ONE or 0 < r < 1 / _NEAR_ONE}


def with_corrected_speeds(
    points: pd.DataFrame, corrections: Mapping[str, Mapping[str, float]]
) -> pd.DataFrame:
    """Apply each run's `speed_corrections` to its trials that are no finalists."""
    points = points.copy()
    for run, ratios in corrections.items():
        for name, ratio in ratios.items():
            is_trial = points[RUN].eq(run) & points["role"].isna()
            points.loc[is_trial, [name, f"{name}_low", f"{name}_high"]] *= ratio
    return points


def by_frontier(points: pd.DataFrame, view: RunView) -> list[pd.DataFrame]:
    """Return a run's points, by the frontier that they compete for."""
    if view.has_own_frontiers:
        return [rows for _, rows in points.groupby("label", sort=False)]
    return [points] if len(points) else []


def within_span(
    points: pd.DataFrame, runs: Mapping[str, RunView], x: Quantity, y: Quantity
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the points that a figure opens on, and the leaders among them.

    It opens on the baselines, the pick, and what is within `search.span` of the best score on any
    frontier. The leaders are the pick, and what is within it of the run's best score.
    """
    score = next((metric for metric in (x, y) if metric.is_score), None)
    if score is None:
        return points, points
    values = points[score.name].astype(float) * (1 if score.maximise else -1)
    is_kept, leads = points[KIND].isin([BASELINE, BOUND]), points["recommended"].copy()
    for name, view in runs.items():
        own = points[points[RUN] == name]
        if own.empty:
            continue
        span = view.space.search.span * (1 if score.is_share else np.ptp(values[own.index])) + 1e-9
        finalists = by_frontier(own[own["role"].eq(Role.FINALIST)], view)
        bests = [values[rows.index].max() for rows in finalists] or [-np.inf]
        is_kept[own.index] |= view.trial_split == "test" or values[own.index] >= min(bests) - span
        leads[own.index] |= values[own.index] >= max(bests) - span
    return points[is_kept | leads], points[leads]


def thinned(points: pd.DataFrame, x: Quantity, y: Quantity, apart: Sequence[str]) -> pd.DataFrame:
    """Keep one of each cluster of overlapping trials, since a browser cannot draw them all.

    Finalists and baselines stay, as does every trial that no other beats. Trials that differ in
    one of the columns `apart` are in different panels, and so do not overlap.
    """
    if len(points) <= _MOST_POINTS:
        return points
    is_kept = points["role"].notna()
    for _, rivals in points[~is_kept].groupby([*apart, RUN, "label", "feasible"], dropna=False):
        is_kept[rivals.index] = _is_unbeaten(rivals, x, y, keeps_equals=False)
    evenly = {
        q.name: np.log(own) if wants_log(q, own) else own
        for q in (x, y)
        for own in [points[q.name].astype(float)]
    }
    drawn, cells = points, 128
    while len(drawn) > _MOST_POINTS and cells >= 4:
        # Not one for each colour, which would leave only the last colour visible.
        places = {name: pd.cut(values, cells, labels=False) for name, values in evenly.items()}
        spots = points[[*apart, "feasible"]].assign(**places)
        drawn, cells = points[~spots.duplicated() | is_kept], cells * 3 // 4
    return drawn


def _is_unbeaten(rivals: pd.DataFrame, x: Quantity, y: Quantity, keeps_equals: bool) -> Numbers:
    return moocore.is_nondominated(
        rivals[[x.name, y.name]].to_numpy(float),
        maximise=[x.maximise, y.maximise],
        keep_weakly=keeps_equals,
    )
