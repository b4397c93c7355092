"""Names and numbers as readers should see them."""

import math
import re
from collections.abc import Mapping
from typing import Any

_METRICS = {
    "accuracy": "Accuracy",
    "tokens_per_second": "Tokens per second",
    "seconds_per_example": "Seconds per example",
    "forward_passes": "Forward passes",
    "tokens_per_pass": "Tokens per pass",
    "peak_memory": "Peak memory",
}
_WORDS = {
    "brent_kung": "Brent-Kung",
    "kogge_stone": "Kogge-Stone",
    "sklansky": "Sklansky",
    "dfs": "DFS",
    "bfs": "BFS",
}


def metric_label(name: str) -> str:
    return _METRICS.get(name, name)


def value_label(value: Any) -> str:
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


def row_name(row: Mapping[Any, Any]) -> str:
    if row["role"] == "baseline":
        return f"the baseline '{row['label']}'"
    return f"trial {row['trial']} ({row['label']})"


def printable(text: str) -> str:
    """Without the control characters by which a name or an output could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
