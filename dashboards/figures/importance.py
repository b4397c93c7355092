"""How much of the variance between trials each parameter accounts for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from dashboards.figures.levels import (
    Factor,
    factors,
    methods_note,
    sampling_caveat,
    spaced_places,
    strongest,
)
from dashboards.labels import axis_label, counted, shortened, wrapped
from dashboards.render.chart import (
    COLOURS,
    Axis,
    Bars,
    CannotShow,
    Chart,
    Mark,
    Numbers,
    Panel,
    Texts,
    named_axis,
)
from dashboards.view import RunView
from search.terms import Quantity

_REST = "Interactions and noise"
_IS_CONSTANT = "is_constant_"
_ORDERS, _MOST_BARS = 100, 48
_ENOUGH_SPARE_TRIALS = 20


def importance_chart(view: RunView, metrics: Sequence[str], method: str | None = None) -> Chart:
    """Draw each parameter's share of the variance among its method's trials."""
    varied = factors(view, method)
    by_label: dict[str, list[Factor]] = {}
    for factor in varied:
        by_label.setdefault(factor.label, []).append(factor)
    usable = [
        own
        for own in by_label.values()
        if all(_spare_trials([f]) > 0 for f in own)
        and view.trials.loc[own[0].trials, list(metrics)].notna().all(axis=None)
    ]
    if not usable:
        raise CannotShow("There are too few trials to tell an effect from noise.")
    table = pd.concat([_table(view, own, metrics) for own in usable], ignore_index=True)
    notes = [
        "How much of the differences between all trials, good and bad, does each parameter "
        "account for? Bars are Shapley shares of the variance, in an additive fit.",
        methods_note(view, method, varied),
    ]
    shown = table
    if usable[1:]:
        shown = table[table["parameter"] != _REST]
        notes.append("What a method's bars leave of 100% is interactions and noise.")
    if table[[_IS_CONSTANT + name for name in metrics]].any(axis=None):
        notes.append("A dash means that the metric does not vary.")
    if any(factor.is_banded for own in usable for factor in own):
        notes.append("Many values are cut into bands, and variance within one counts as noise.")
    if left_out := max(len(shown) - _MOST_BARS, 0):
        effects = shown[list(metrics)].max(axis=1).tolist()
        shown = shown.iloc[strongest(shown["label"].tolist(), effects, _MOST_BARS)]
        notes.append(f"Left out: the {counted([left_out], 'parameter')} of least share.")
    if few := by_label.keys() - {own[0].label for own in usable}:
        notes.append(f"Too few trials of {', '.join(map(repr, sorted(few)))} to tell.")
    if any(_spare_trials(own) < _ENOUGH_SPARE_TRIALS for own in usable):
        notes.append("Rough: there are few trials for so many parameters.")
    data = table.melt(["label", "parameter", "trials"], metrics, "metric", "share")
    chart = Chart(
        title="Share of variance by parameter",
        rows=[[_panel(shown, view.metrics[name], metrics, 72) for name in metrics]],
        height=0.7 + (0.2 if len(shown) < 12 else 0.125) * (len(shown) + 0.4 * len(usable)),
        data=view.labelled(data),
        caption=view.search_caption,
        note=" ".join(filter(None, [*notes, sampling_caveat(view)])),
    )
    narrow = [_panel(shown, view.metrics[name], metrics, 28) for name in metrics]
    return replace(chart, narrow=replace(chart, rows=[narrow]))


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
    constant = {_IS_CONSTANT + name: trials[name].nunique() == 1 for name in metrics}
    return table.assign(label=varied[0].label, trials=len(trials), **constant)


def _panel(table: pd.DataFrame, metric: Quantity, among: Sequence[str], letters: int) -> Panel:
    """`letters` is the width that the panels of the metrics `among` have together."""
    room, named = letters // len(among), metric.name == among[0]
    is_slim = room < 12
    percent, places = table[metric.name] * 100, spaced_places(table["label"].tolist())
    y = named_axis(places, [shortened(title, 28) for title in table["title"]])
    ticks: dict[float, str] = {tick: str(tick) for tick in ((0, 100) if is_slim else (0, 50, 100))}
    x = Axis("%" if is_slim else "Variance (%)", (0, 100 * (1 + 7 / room)), ticks)
    colours = ["#bbbbbb" if name == _REST else COLOURS[0] for name in table["parameter"]]
    numbers = [f"{value:.0f}" for value in percent]
    marks: list[Mark] = [
        Bars(percent, places, colours),
        Texts(percent, places, np.where(table[_IS_CONSTANT + metric.name], "-", numbers).tolist()),
    ]
    return Panel(
        x,
        replace(y, numbered=named),
        marks,
        wrapped(axis_label(metric).removesuffix(f" ({metric.unit})"), room),
    )
