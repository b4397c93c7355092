"""Names and numbers as readers should see them."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

STATES = {
    "COMPLETE": "complete",
    "PRUNED": "stopped early",
    "RUNNING": "unfinished",
    "FAIL": "failed",
}
_METRICS = {
    "accuracy": "Accuracy",
    "tokens_per_second": "Tokens per second",
    "seconds_per_example": "Seconds per example",
    "forward_passes": "Forward passes",
    "tokens_per_pass": "Tokens per pass",
    "peak_memory": "Peak memory",
    "acceptance_length": "Acceptance length",
    "draft_seconds": "Draft seconds",
    "verify_seconds": "Verify seconds",
}
_WORDS = {
    "brent_kung": "Brent-Kung",
    "kogge_stone": "Kogge-Stone",
    "sklansky": "Sklansky",
    "dfs": "DFS",
    "bfs": "BFS",
    "fast_dllm": "Fast-dLLM",
    "dflash": "DFlash",
    "gsm8k": "GSM8K",
    "math": "MATH",
    "math500": "MATH-500",
    "humaneval": "HumanEval",
    "mbpp": "MBPP",
    "low_confidence": "low confidence",
}
_PARAMETERS = {"gen_length": "Length", "label": "Sampler", "cfg_scale": "CFG scale"}


def metric_label(name: str) -> str:
    return _METRICS.get(name, name)


def axis_label(metric: str) -> str:
    unit = " (%)" if is_share(metric) else " (GiB)" if metric == "peak_memory" else ""
    return metric_label(metric) + unit


def axis_scale(metric: str) -> float:
    """What turns a stored value into the unit of `axis_label`."""
    return 100 if is_share(metric) else 2**-30 if metric == "peak_memory" else 1


def parameter_label(name: str) -> str:
    return _PARAMETERS.get(name, name.replace("_", " ").capitalize())


def value_label(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, float):
        return f"{value:g}"
    return _WORDS.get(value, str(value))


def is_share(metric: str) -> bool:
    return metric == "accuracy" or metric.startswith("pass@")


def format_value(metric: str, value: float) -> str:
    if math.isnan(value):
        return "-"
    if is_share(metric):
        return f"{value:.1%}"
    if metric == "accuracy_difference":
        return f"{value * 100:+.1f}"
    if metric == "peak_memory":
        return f"{value / 2**30:.2f} GiB"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def count_range(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return " to ".join(dict.fromkeys(f"{count:,}" for count in (ordered[0], ordered[-1])))


def counted(counts: Iterable[int], noun: str) -> str:
    number = count_range(counts)
    return f"{number} {noun}{'' if number == '1' else 's'}"


def shortened(text: str, most: int = 44) -> str:
    """On one line, and with its middle cut out if it is too long for a legend or an axis."""
    text = " ".join(printable(text).split())
    return text if len(text) <= most else f"{text[: most // 2]}\u2026{text[1 - most // 2 :]}"


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(shortened(text, 3 * width), width, break_long_words=False)


def row_name(row: Mapping[Any, Any]) -> str:
    if row["role"] == "baseline":
        return f"the baseline '{row['label']}'"
    return f"trial {row['trial']} ({row['label']})"


def printable(text: str) -> str:
    """Without the control characters by which a name or an output could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
