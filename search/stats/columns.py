"""The names of the columns in exported tables, where parameters stand beside metrics."""

from runners.common.records import FIRST_TOKEN
from search.stats.metrics import DECODE_NUMBERS, METRICS, SERVED_METRICS, SPECULATIVE_METRICS
from search.terms import COMPARISONS, LABELS

_DECODE_COLUMNS = {
    *("trial", "state", "label", "sampler", "split", "example", "sample", "correct", "output"),
    *(*DECODE_NUMBERS, *SPECULATIVE_METRICS, "acceptance_lengths", "prompt", "reference"),
    *("latency", "passes_run", "timing", "seconds_spent", FIRST_TOKEN.column),
}
_MEASURED = (*METRICS, *SPECULATIVE_METRICS, *SERVED_METRICS)
RESERVED_COLUMNS = frozenset(
    {
        *_DECODE_COLUMNS,
        *("config", "examples", "timed_examples", "same_as", "error", "role", "feasible"),
        *("on_frontier", "recommended", "verdict", "aup", "cut_off", "cell", "run", "kind"),
        *("plugin_version", "plugin_source", *LABELS),
        *(name + bound for name in (*_MEASURED, *COMPARISONS) for bound in ("", "_low", "_high")),
        *(f"search_{name}" for name in (*_MEASURED, "examples")),
    }
)
"""The names that no sampler's parameter may have."""


def is_parameter(column: str) -> bool:
    """Say whether a column of a table of decodes is a sampler's parameter."""
    return column not in _DECODE_COLUMNS and not column.startswith(("extra.", "data.", "score."))
