"""What can be measured, which way is better, and how it follows from per-example records."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb

from runners.common.errors import InputError, suggest

Floats = NDArray[np.float64]
CAUSAL_METRICS = ("acceptance_length", "draft_seconds", "verify_seconds")
"""Each is the mean of the field of its name, which is NaN unless the model is causal."""
FIELDS = ("correct", "tokens", "seconds", "forward_passes", "peak_memory", *CAUSAL_METRICS)
CORRECT, TOKENS, SECONDS, PASSES, MEMORY, ACCEPTANCE, DRAFTING, VERIFYING = range(len(FIELDS))
Records = Floats
"""One configuration's decodes: [example, sample, field]."""


@dataclass(frozen=True)
class Metric:
    name: str
    maximise: bool
    terms: Callable[[Records], tuple[Floats, Floats]]
    """Each example's numerator and denominator. The metric is total over total."""
    is_share: bool = False
    """Whether it lies in [0, 1] by construction."""
    is_peak: bool = False
    """Whether it is the largest numerator instead."""

    def value(self, records: Records) -> float:
        top, bottom = self.terms(records)
        return float(top.max() if self.is_peak else top.sum() / bottom.sum())


def _ratio(top: int, bottom: int | None = None) -> Callable[[Records], tuple[Floats, Floats]]:
    def terms(records: Records) -> tuple[Floats, Floats]:
        means = records.mean(1)
        return means[:, top], np.ones(len(means)) if bottom is None else means[:, bottom]

    return terms


def _pass_at(k: int) -> Metric:
    def terms(records: Records) -> tuple[Floats, Floats]:
        samples = records.shape[1]
        wrong = samples - records[:, :, CORRECT].sum(1)
        return 1 - comb(wrong, k) / comb(samples, k), np.ones(len(records))

    return Metric(f"pass@{k}", True, terms, is_share=True)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", True, _ratio(CORRECT), is_share=True),
        Metric("tokens_per_second", True, _ratio(TOKENS, SECONDS)),
        Metric("seconds_per_example", False, _ratio(SECONDS)),
        Metric("forward_passes", False, _ratio(PASSES)),
        Metric("tokens_per_pass", True, _ratio(TOKENS, PASSES)),
        Metric("peak_memory", False, _ratio(MEMORY), is_peak=True),
        Metric("acceptance_length", True, _ratio(ACCEPTANCE)),
        Metric("draft_seconds", False, _ratio(DRAFTING)),
        Metric("verify_seconds", False, _ratio(VERIFYING)),
    )
}


def find_metric(name: str, samples: int | None = None) -> Metric:
    if match := re.fullmatch(r"pass@([1-9]\d*)", name):
        if samples is not None and int(match[1]) > samples:
            raise InputError(f"{name} needs task.samples of at least {match[1]}, not {samples}.")
        return _pass_at(int(match[1]))
    if name not in METRICS:
        raise InputError(f"Unknown metric '{name}'. {suggest(name, [*METRICS, 'pass@k'])}")
    return METRICS[name]


def reported_metrics(objectives: Sequence[str], samples: int, causal: bool = False) -> list[Metric]:
    """The objectives, then all the others."""
    measured = [name for name in METRICS if causal or name not in CAUSAL_METRICS]
    names = [*objectives, *measured, *([f"pass@{samples}"] if samples > 1 else [])]
    return [find_metric(name) for name in dict.fromkeys(names)]


def summarise(records: Records, metrics: Sequence[Metric]) -> dict[str, float]:
    return {metric.name: metric.value(records) for metric in metrics} if len(records) else {}
