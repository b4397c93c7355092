"""Our tables. Any change here needs a new FORMAT_VERSION and a step in migrations/."""

import json
from collections.abc import Callable
from typing import Any

import xxhash
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

FORMAT_VERSION = 6
NO_ROUND = 0
"""The round of a decode that was not timed, or whose time is modelled."""
metadata = MetaData()


class AnyJson(TypeDecorator[Any]):
    """JSON that may be a bare number.

    SQLite turns such text into a number of its own, which rounds a long integer and makes 1.0 an
    integer. It leaves bytes alone.
    """

    impl = JSON
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], str | bytes]:
        def write(value: Any) -> str | bytes:
            is_at_risk = isinstance(value, float) or (isinstance(value, int) and abs(value) >> 63)
            return json.dumps(value).encode() if is_at_risk else json.dumps(value)

        return write


# What an output depends on besides its settings and prompt: the weights, protocol and dtype.
setups = Table(
    "dllm_setups",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("description", JSON, nullable=False),
)

# What a timing also depends on: the device, dtype, threads, batch size and compilation.
conditions = Table(
    "dllm_conditions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("description", JSON, nullable=False),
)

prompts = Table(
    "dllm_prompts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("text", Text, nullable=False),
)

# Outputs, by content. Each `extras` column is a JSON object, or null for none. A decode that is
# repeated may round differently and write something else, and then both outputs are kept.
decodes = Table(
    "dllm_decodes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("setup", ForeignKey(setups.c.id), nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("config", Text, nullable=False),
    Column("prompt", ForeignKey(prompts.c.key), nullable=False),
    Column("sample", Integer, nullable=False),
    # A count, a list of token ids or a pass log that the backend did not report is null.
    Column("tokens", Integer),
    Column("forward_passes", Integer),
    Column("global_passes", Integer),
    Column("tokens_fed", BigInteger),
    Column("output", Text, nullable=False),
    # JSON text. Consecutive equal passes are one entry, with a count.
    Column("token_ids", Text),
    Column("passes", Text),
    Column("acceptance_lengths", Text),  # JSON text, on a causal model
    Column("extras", Text),
    Column("used_seed", Boolean),  # null if that is unknown
    Column("digest", BigInteger, nullable=False),  # of what it wrote, and of its passes
    UniqueConstraint("setup", "seed", "config", "prompt", "sample", "digest"),
)

# A row for each time that an output was decoded. A launch uses modelled rows or the others on each
# split. Of either kind, one row is in use for each setting and example, and supplies the output.
timings = Table(
    "dllm_timings",
    metadata,
    Column("decode", ForeignKey(decodes.c.id), primary_key=True),
    Column("conditions", ForeignKey(conditions.c.id), primary_key=True),
    Column("modelled", Boolean, primary_key=True),
    Column("round", Integer, primary_key=True),  # shared by the timings that were interleaved
    Column("seconds", Double, nullable=False),
    Column("peak_memory", BigInteger),
    Column("batch", Integer, nullable=False),  # the first decode of those timed together
    Column("extras", Text),
    Column("seconds_spent", Double, nullable=False),
    Column("passes_run", Integer),
    Column("modelled_seconds", Double),  # its modelled seconds, if the run has a latency model
    Column("latency", Double, nullable=False),  # the wall time of its whole batch
    Column("in_use", Boolean, nullable=False),
    Column("is_comparable", Boolean, nullable=False),  # see comparable.py
    sqlite_with_rowid=False,
)

# `scorer` covers the scorer's version and the reference answer.
scores = Table(
    "dllm_scores",
    metadata,
    Column("decode", ForeignKey(decodes.c.id), primary_key=True),
    Column("scorer", Text, primary_key=True),
    Column("extras", Text),
    Column("value", Double),  # null for a row that the task's score skips
    sqlite_with_rowid=False,
)

studies = Table(
    "dllm_studies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
)

# A trial's metrics are not kept here: they always follow from the decodes.
trials = Table(
    "dllm_trials",
    metadata,
    Column("study", ForeignKey(studies.c.name), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("label", Text, nullable=False),
    Column("sampler", Text, nullable=False),
    Column("parameters", JSON, nullable=False),
    Column("config", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("error", Text),
)

# The newest launch says which of the rows above make up the run.
launches = Table(
    "dllm_launches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("started", Text, nullable=False),
    Column("setup", ForeignKey(setups.c.id), nullable=False),
    Column("study", ForeignKey(studies.c.name), nullable=False),
    Column("description", JSON, nullable=False),  # a `LaunchPlan`
    Column("phase", Text, nullable=False),
    Column("finalists", JSON(none_as_null=True)),
    Column("errors", JSON, nullable=False),
    Column("conditions", ForeignKey(conditions.c.id)),
    Column("timing", JSON(none_as_null=True)),  # a `SearchTiming`
    # By configuration, the examples that confirmation has given it, once all have some.
    Column("confirmed", JSON(none_as_null=True)),
    Column("proof", JSON(none_as_null=True)),  # a `ProofPlan`
    # In a matrix, by label, the trial that was chosen and then measured on the split `report`.
    Column("chosen", JSON(none_as_null=True)),
)

examples = Table(
    "dllm_examples",
    metadata,
    Column("launch", ForeignKey(launches.c.id), primary_key=True),
    Column("split", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("prompt", ForeignKey(prompts.c.key), nullable=False),
    Column("scorer", Text, nullable=False),
    Column("reference", AnyJson),
    Column("data", JSON(none_as_null=True)),
)

# When a configuration's first chunk went to a worker and its last came back, in Unix seconds.
periods = Table(
    "dllm_periods",
    metadata,
    Column("seed", BigInteger, primary_key=True),
    Column("split", Text, primary_key=True),
    Column("config", Text, primary_key=True),
    Column("started", Double, nullable=False),
    Column("ended", Double, nullable=False),
    sqlite_with_rowid=False,
)

# What users wrote in Optuna Dashboard, on a configuration or a study. See notes.py.
notes = Table(
    "dllm_notes",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("body", Text, nullable=False),
)

# Every trial that one of our Optuna studies has ever had, and the setting that its id stands for.
optuna_trials = Table(
    "dllm_optuna_trials",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study", Text, nullable=False),  # a `Study.key`
    Column("source", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("config", Text, nullable=False),
    Column("digest", Text),  # of what was last written under the id
)


def output_digest(*columns: str | None) -> int:
    """Compute a decode's `digest`. It has 48 bits, so that a float holds it exactly."""
    return xxhash.xxh3_64_intdigest(json.dumps(columns).encode()) >> 16
