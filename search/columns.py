"""The names that exported tables use for their own columns, beside the samplers' parameters."""

from search.stats.metrics import FIELDS, METRICS

NOT_PARAMETERS = frozenset(
    {*FIELDS, "sampler", "example", "trial", "state", "label", "split", "sample"}
    | {"global_passes", "acceptance_lengths", "output"}
)
"""In a table of decodes."""

_ESTIMATES = (*METRICS, "speedup", "accuracy_difference")
RESERVED = NOT_PARAMETERS | {
    *("config", "examples", "same_as", "error", "role", "feasible", "on_frontier", "recommended"),
    *(name + bound for name in _ESTIMATES for bound in ("", "_low", "_high")),
    *(f"search_{name}" for name in (*METRICS, "examples")),
}
"""In any table."""
