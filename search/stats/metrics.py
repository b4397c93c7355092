"""The metrics: how each follows from the decodes, which way is better, and how it is shown.

A new metric is one entry in `METRICS`.
"""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import comb

from runners.common.aggregation import Aggregation
from runners.common.errors import InputError, suggest
from runners.common.records import FIRST_TOKEN, SPECULATIVE_EXTRAS, Extra, NamedScore
from search.stats.pooling import CorpusMetric, example_means, example_weights, mean_pseudo_values
from search.terms import COMPARISONS, SECONDS, THROUGHPUT, Quantity, speed_name

Floats = NDArray[np.float64]
Records = NDArray[np.void]
"""One configuration's decodes, [example, sample], with a named field for each number."""
Terms = Callable[[Records], tuple[Floats, Floats]]

_ROUNDING = 1e-6
_FAR = 1e6
_FEWEST_ALIKE = 8
TOKENS_FED = "tokens_fed"
DECODE_NUMBERS = ("tokens", "seconds", "forward_passes", "global_passes", "peak_memory", TOKENS_FED)
"""The attributes of a `Generation` that are stored and exported, and that metrics may read."""
LATENCIES = ("latency", "latency_p95")
MODELLED_METRICS = (THROUGHPUT, SECONDS, *LATENCIES)
"""The timed metrics that modelled time can give."""


def make_records(**fields: ArrayLike) -> Records:
    """Return records from arrays that broadcast to [example, sample]."""
    arrays = np.broadcast_arrays(*fields.values())
    records = np.empty(arrays[0].shape, [(name, np.float64) for name in fields])
    for name, array in zip(fields, arrays, strict=True):
        records[name] = array
    return records


@dataclass(frozen=True, kw_only=True)
class Metric(Quantity):
    terms: Terms
    """Each example's numerator and denominator. The metric is total over total."""
    is_peak: bool = False
    """Whether it is the largest numerator instead."""
    quantile: float | None = None
    """If it is a quantile of the numerators instead, which."""
    timed: bool = False
    """Whether it depends on the hardware. It is then over the examples that were timed."""
    superlative: str = "fastest"
    """What the best setting by this metric is called."""
    field: str = ""
    """For the mean of a score, the records' field that holds it."""
    weights: Callable[[Records], Floats] | None = None
    """For the mean of a score, each example's weight in it. Its terms are pseudo-values."""
    is_grouped: bool = False
    """Whether it is a mean of the means of a group's tasks."""
    corpus: CorpusMetric | None = None
    """For a score that is computed from all rows at once, how."""
    needs: tuple[str, ...] = ()
    """The counts of a decode that it is computed from, which not every backend reports."""

    def suited_to(self, scores: ArrayLike) -> "Metric":
        """Return the metric for a score that takes these values.

        A score counts as right or wrong until it shows another value, and as a share until it
        leaves [0, 1]. So no task has to declare its range.
        """
        if not self.field:
            return self
        seen = np.asarray(scores, dtype=float)
        if self.is_share and (np.abs(seen - 0.5) > 0.5 + _ROUNDING).any():
            return replace(self, is_graded=True, is_share=False, unit="", scale=1, pattern="")
        is_graded = self.is_graded or bool(((seen > 0) & (seen < 1)).any())
        return self if is_graded == self.is_graded else replace(self, is_graded=True)

    def seen_in(self, *records: Records) -> "Metric":
        """Return the metric, `suited_to` the scores of these records."""
        if not self.field:
            return self
        return self.suited_to(np.concatenate([own[self.field].ravel() for own in records]))

    def measured(self, records: Records) -> Records:
        """Return the examples that the metric is taken over."""
        return records[is_timed(records)] if self.timed else records

    def is_pooled(self, *records: Records) -> bool:
        """Say whether, on any of these records, it is a score other than a plain mean."""
        skips = self.weights is not None and not all(self.weights(own).all() for own in records)
        return skips or self.is_grouped or self.corpus is not None

    def effective_count(self, records: Records) -> float:
        """Return the number of equally weighted examples that would be as informative."""
        weights = self.weights(records) if self.weights else np.ones(len(records))
        return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0

    def or_worst(self, values: ArrayLike) -> Floats:
        """Replace the score of a setting whose rows were all skipped, which must not look good."""
        worst = float(not self.maximise) if self.is_share else -_FAR if self.maximise else _FAR
        values = np.asarray(values, float)
        return np.where(np.isnan(values), worst, values) if self.is_score else values

    def value(self, records: Records) -> float:
        if self.corpus:
            return self.corpus.value(records)
        top, bottom = self.terms(self.measured(records))
        if not len(top):
            return np.nan
        if self.quantile:
            return float(np.quantile(top, self.quantile, method="inverted_cdf"))
        return float(top.max() if self.is_peak else top.sum() / bottom.sum())

    def values(self, records: Records, starts: Sequence[int]) -> Floats:
        """Return the `value` of each run of examples, from each of `starts` up to the next."""
        if self.is_pooled(records) or (self.timed and not is_timed(records).all()):
            return np.array([self.value(own) for own in np.split(records, starts[1:])])
        top, bottom = self.terms(records)
        if self.quantile:
            counts = np.diff([*starts, len(top)])
            ordered = top[np.lexsort((top, np.repeat(starts, counts)))]
            ranks = np.ceil(self.quantile * counts - 1e-9).astype(int)
            return np.asarray(ordered[np.add(starts, ranks) - 1])
        if self.is_peak:
            return np.maximum.reduceat(top, starts)
        return np.add.reduceat(top, starts) / np.add.reduceat(bottom, starts)


def _ratio(top: str, bottom: str | None = None) -> Terms:
    def terms(records: Records) -> tuple[Floats, Floats]:
        return records[top].mean(1), records[bottom].mean(1) if bottom else np.ones(len(records))

    return terms


def _share(
    name: str, label: str, scores: Callable[[Records], Floats], aggregation: Aggregation
) -> Metric:
    def terms(records: Records) -> tuple[Floats, Floats]:
        return mean_pseudo_values(scores(records), records, aggregation), np.ones(len(records))

    return Metric(
        name,
        label,
        unit="%",
        scale=100,
        pattern="{:.1f}%",
        is_share=True,
        is_score=True,
        terms=terms,
        weights=lambda records: example_weights(scores(records), records, aggregation),
        is_grouped=aggregation.subtasks is not None,
    )


def _mean_score(
    name: str, label: str, field: str, aggregation: Aggregation, maximise: bool = True
) -> Metric:
    share = _share(name, label, lambda records: example_means(records[field]), aggregation)
    return replace(share, field=field, maximise=maximise, superlative="best-scoring")


def _corpus_score(score: NamedScore) -> Metric:
    corpus = CorpusMetric(score.aggregation, score.item_column)
    return Metric(
        score.column,
        score.label,
        maximise=score.better == "higher",
        is_score=True,
        is_graded=True,
        terms=lambda records: (corpus.pseudo_values(records), np.ones(len(records))),
        superlative="best-scoring",
        field=score.column,
        corpus=corpus,
    )


METRICS = {
    metric.name: metric
    for metric in (
        _mean_score("accuracy", "Accuracy", "correct", Aggregation()),
        Metric(
            THROUGHPUT,
            "Tokens per second",
            short="Tokens/s",
            terms=_ratio("tokens", "seconds"),
            needs=("tokens",),
            timed=True,
            superlative="highest-throughput",
        ),
        Metric(
            SECONDS,
            "Seconds per example",
            maximise=False,
            short="s/example",
            terms=_ratio("seconds"),
            timed=True,
        ),
        Metric(
            "forward_passes",
            "Forward passes",
            maximise=False,
            short="Passes",
            terms=_ratio("forward_passes"),
            needs=("forward_passes",),
            superlative="fewest-pass",
        ),
        Metric(
            "tokens_per_pass",
            "Tokens per pass",
            terms=_ratio("tokens", "forward_passes"),
            needs=("tokens", "forward_passes"),
            superlative="most parallel",
        ),
        Metric(
            "peak_memory",
            "Peak memory",
            maximise=False,
            unit="GiB",
            scale=2**-30,
            pattern="{:.2f} GiB",
            terms=_ratio("peak_memory"),
            needs=("peak_memory",),
            is_peak=True,
            timed=True,
            superlative="smallest",
        ),
        Metric(
            TOKENS_FED,
            "Tokens fed",
            maximise=False,
            terms=_ratio(TOKENS_FED),
            needs=(TOKENS_FED,),
            superlative="cheapest",
        ),
        Metric("latency", "Latency", maximise=False, unit="s", terms=_ratio("latency"), timed=True),
        Metric(
            "latency_p95",
            "95th percentile latency",
            maximise=False,
            unit="s",
            short="p95 latency (s)",
            terms=_ratio("latency"),
            quantile=0.95,
            timed=True,
        ),
    )
}


def speed_metric(objectives: Container[str]) -> Metric:
    return METRICS[speed_name(objectives)]


def underlying_metric(name: str, objectives: Container[str]) -> str:
    """Name the metric behind a comparison with the first baseline. Any other name is its own."""
    return {"speedup": speed_name(objectives), "accuracy_difference": "accuracy"}.get(name, name)


def is_timed(records: Records) -> NDArray[np.bool_]:
    """Mark the examples whose timings may be compared with those of the other settings."""
    return np.asarray(~np.isnan(records["seconds"]).any(1))


def decoded_alike(first: Records, second: Records) -> bool:
    """Say whether two settings wrote the same outputs in the same passes, on enough examples."""
    shared = min(len(first), len(second))
    return shared >= _FEWEST_ALIKE and np.array_equal(
        first["digest"][:shared], second["digest"][:shared]
    )


def _pass_at(k: int, aggregation: Aggregation) -> Metric:
    def chances(records: Records) -> Floats:
        samples, correct = records.shape[1], records["correct"]
        if METRICS["accuracy"].seen_in(records).is_graded:
            return np.full(len(records), np.nan)
        found = 1 - comb(samples - np.nansum(correct, 1), k) / comb(samples, k)
        return np.where(np.isnan(correct).all(1), np.nan, found)

    return _share(f"pass@{k}", f"pass@{k}", chances, aggregation)


def _mean_of(extra: Extra) -> Metric:
    if isinstance(extra, NamedScore):
        if not extra.aggregation.is_mean:
            return _corpus_score(extra)
        is_higher = extra.better == "higher"
        return _mean_score(extra.column, extra.label, extra.column, extra.aggregation, is_higher)
    return Metric(
        extra.column,
        extra.label,
        maximise=extra.better == "higher",
        unit=extra.unit,
        terms=_ratio(extra.column),
        timed=extra.timed,
        superlative="best-scoring",
    )


_FIRST_TOKEN_P95 = replace(
    _mean_of(FIRST_TOKEN),
    name="first_token_p95",
    label="95th percentile time to first token",
    short="p95 first token (s)",
    quantile=0.95,
    superlative="fastest",
)
SPECULATIVE_METRICS = [extra.column for extra in SPECULATIVE_EXTRAS]
SERVED_METRICS = (FIRST_TOKEN.column, _FIRST_TOKEN_P95.name)


def _metrics_of(extras: Iterable[Extra]) -> dict[str, Metric]:
    metrics = {extra.column: _mean_of(extra) for extra in extras}
    if mean := metrics.get(FIRST_TOKEN.column):
        metrics[mean.name] = replace(mean, short="First token (s)", superlative="fastest")
        metrics[_FIRST_TOKEN_P95.name] = _FIRST_TOKEN_P95
    return metrics


def find_metric(name: str, samples: int | None = None, extras: Sequence[Extra] = ()) -> Metric:
    """Return the named metric, for a run with so many `samples` and these `extras`."""
    first = next((e.aggregation for e in extras if isinstance(e, NamedScore)), Aggregation())
    if name == "accuracy" and first.subtasks:
        return _mean_score(name, METRICS[name].label, METRICS[name].field, first)
    if match := re.fullmatch(r"pass@([1-9]\d*)", name):
        if samples is not None and int(match[1]) > samples:
            raise InputError(f"{name} needs task.samples of at least {match[1]}, not {samples}.")
        return _pass_at(int(match[1]), first)
    known = METRICS | _metrics_of(extras)
    if name in known:
        return known[name]
    if name in SPECULATIVE_METRICS:
        raise InputError(f"{name} is measured only on a causal model, by a sampler such as dflash.")
    if name in SERVED_METRICS:
        raise InputError(f"{name} is measured only by a server, such as llama_cpp or endpoint.")
    for longer in (f"score.{name}", f"forward_{name}"):
        if longer in known:
            raise InputError(f"Unknown metric '{name}'. Did you mean '{longer}'?")
    raise InputError(f"Unknown metric '{name}'. {suggest(name, [*known, 'pass@k'])}")


def reported_metrics(
    first: Iterable[str], samples: int, extras: Sequence[Extra] = (), scored: bool = True
) -> dict[str, Metric]:
    """List the metrics, with those named in `first` first.

    Prompts with no answers have no accuracy.
    """
    first = [name for name in first if name not in COMPARISONS]
    names = [
        *first,
        *METRICS,
        *_metrics_of(extras),
        *([f"pass@{samples}"] if samples > 1 else []),
    ]
    metrics = {name: find_metric(name, extras=extras) for name in names}
    return {name: m for name, m in metrics.items() if scored or not needs_accuracy(m)}


def needs_accuracy(metric: Metric) -> bool:
    """Say whether it is `accuracy` or pass@k, and not a named score or a cost."""
    return metric.is_score and not metric.name.startswith("score.")


def summarise(records: Records, metrics: Iterable[Metric]) -> dict[str, float]:
    """Return each metric's value, but for extras that the records' sampler does not report."""
    values = {metric.name: metric.value(records) for metric in metrics} if len(records) else {}
    return {name: value for name, value in values.items() if not np.isnan(value)}


def check_counts_known(metrics: Iterable[Metric], missing: Container[str], where: str) -> None:
    """Refuse a metric that needs one of the counts `missing` from the decodes of `where`."""
    for metric in metrics:
        if lacking := [count for count in metric.needs if count in missing]:
            raise InputError(
                f"{metric.name} cannot be used, because {lacking[0]} was not recorded for the "
                f"decodes of {where}."
            )


def check_right_or_wrong(metrics: Iterable[Metric], scores: Sequence[float]) -> None:
    """Refuse pass@k once a task has given a score that is neither 0 nor 1."""
    for metric in metrics:
        if metric.name.startswith("pass@") and METRICS["accuracy"].suited_to(scores).is_graded:
            raise InputError(f"{metric.name} needs a task whose answers are right or wrong.")
