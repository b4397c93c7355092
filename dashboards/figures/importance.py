"""How much of the spread between trials each parameter explains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from dashboards.figures.levels import Factor, factors, sampling_caveat
from dashboards.labels import shortened, wrapped
from dashboards.render.chart import (
    COLOURS,
    Axis,
    Bars,
    CannotShow,
    Chart,
    Numbers,
    Panel,
    Texts,
    category_axis,
)
from dashboards.view import RunView
from search.terms import Quantity

_REST = "Interactions and noise"
_ORDERS = 100
_ENOUGH_SPARE_TRIALS = 20


def importance_chart(view: RunView, metrics: Sequence[str]) -> Chart:
    by_label: dict[str, list[Factor]] = {}
    for factor in factors(view):
        by_label.setdefault(factor.label, []).append(factor)
    usable = [
        own
        for own in by_label.values()
        if all(_spare_trials([f]) > 0 for f in own)
        and view.trials.loc[own[0].trials, list(metrics)].notna().all(axis=None)
    ]
    if not usable:
        raise CannotShow("There are too few trials to tell an effect from noise.")
    tables = [_table(view, own, metrics) for own in usable]
    is_rough = any(_spare_trials(own) < _ENOUGH_SPARE_TRIALS for own in usable)
    caveats = (
        "Rough: there are few trials for so many parameters. " if is_rough else ""
    ) + sampling_caveat(view)
    if few := by_label.keys() - {own[0].label for own in usable}:
        caveats = f"Too few trials of {', '.join(map(repr, sorted(few)))} to tell. {caveats}"
    rows = [
        [_panel(table, view.metrics[name], metrics, table is tables[-1]) for name in metrics]
        for table in tables
    ]
    data = pd.concat(tables).melt(["label", "parameter", "trials"], metrics, "metric", "share")
    return Chart(
        title="Importance of each parameter",
        rows=rows,
        height=0.3 + sum(0.3 + 0.2 * len(table) for table in tables),
        row_weights=[len(table) for table in tables],
        data=view.labelled(data),
        caption=view.search_caption,
        note=f"Shares of the variance between trials, in an additive fit. {caveats}".strip(),
    )


def variance_shares(levels: Sequence["pd.Series"], values: Numbers) -> Numbers:
    """Estimate the variance that each parameter explains, averaged over the orders of adding them.

    A search makes parameters go together, so one's own R² would take credit for the others.
    The adjustment leaves about 0 to a parameter with no effect, however many levels it has.
    """
    values = np.asarray(values, dtype=float)
    shares = np.zeros(len(levels))
    if not np.ptp(values):
        return shares
    blocks = [pd.get_dummies(own, drop_first=True).to_numpy(float, copy=True) for own in levels]
    for block, own in zip(blocks, levels, strict=True):
        # Centred where it counts, so that a parameter takes no credit for its piece being chosen.
        counts = own.notna().to_numpy()
        block[counts] -= block[counts].mean(0)
    owner = np.repeat(range(len(blocks)), [block.shape[1] for block in blocks])
    design, target = np.hstack(blocks), values - values.mean()
    gram, moments = design.T @ design, design.T @ target

    @cache
    def explained(included: frozenset[int]) -> float:
        kept = np.flatnonzero(np.isin(owner, list(included)))
        fit, _, rank, _ = np.linalg.lstsq(gram[np.ix_(kept, kept)], moments[kept], rcond=1e-10)
        left = 1 - fit @ moments[kept] / (target @ target)
        return float(1 - left * (len(target) - 1) / (len(target) - 1 - rank))

    generator = np.random.default_rng(0)
    for _ in range(_ORDERS // 2):
        drawn = generator.permutation(len(levels)).tolist()
        for order in (drawn, drawn[::-1]):
            reached = [explained(frozenset(order[: n + 1])) for n in range(len(order))]
            shares[order] += np.diff(reached, prepend=0) / _ORDERS
    return shares.clip(min=0)


def _spare_trials(varied: Sequence[Factor]) -> int:
    """Count the trials beyond those that an additive fit of these parameters matches exactly."""
    return len(varied[0].trials) - 1 - sum(len(factor.names) - 1 for factor in varied)


def _shares(varied: Sequence[Factor], values: Numbers) -> Numbers:
    levels = [factor.levels.reindex(factor.trials) for factor in varied]
    if _spare_trials(varied) > len(varied):
        shares = variance_shares(levels, values)
    else:  # a joint fit would explain anything, so each parameter is fitted alone
        shares = np.concatenate([variance_shares([own], values) for own in levels])
    return shares / max(shares.sum(), 1)


def _table(view: RunView, varied: Sequence[Factor], metrics: Sequence[str]) -> pd.DataFrame:
    trials = view.trials.loc[varied[0].trials]
    table = pd.DataFrame({name: _shares(varied, trials[name]) for name in metrics})
    rest = {name: max(1 - table[name].sum(), 0) * (trials[name].nunique() > 1) for name in metrics}
    table = table.assign(parameter=[f.parameter for f in varied], title=[f.title for f in varied])
    table = table.sort_values(list(metrics), ascending=False)
    table = pd.concat([table, pd.DataFrame([rest | {"parameter": _REST, "title": _REST}])])
    return table.assign(label=varied[0].label, trials=len(trials))


def _panel(table: pd.DataFrame, metric: Quantity, among: Sequence[str], is_last: bool) -> Panel:
    is_slim, named = len(among) > 2, metric.name == among[0]
    percent = table[metric.name] * 100
    y = category_axis("", [shortened(title, 28) for title in table["title"]], downwards=True)
    ticks: dict[float, str] = {tick: str(tick) for tick in (0, 50, 100)}
    x = Axis(("%" if is_slim else "Variance (%)") * is_last, (0, 125), ticks, numbered=is_last)
    bars = Bars(percent, [COLOURS[0]] * (len(table) - 1) + ["#bbbbbb"])
    texts = Texts(percent, range(len(table)), [f"{value:.0f}" for value in percent])
    return Panel(
        x, replace(y, numbered=named), [bars, texts], wrapped(metric.label, 11 if is_slim else 18)
    )
