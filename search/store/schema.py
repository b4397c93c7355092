"""Our tables. Any change here needs a new FORMAT_VERSION and a migration from each older one."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

FORMAT_VERSION = 1
metadata = MetaData()

# What a decode depends on besides its settings and prompt: weights, protocol and hardware.
setups = Table(
    "dllm_setups",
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

# An output stays with its timing, because other hardware may give other tokens.
decodes = Table(
    "dllm_decodes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("setup", ForeignKey(setups.c.id), nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("config", Text, nullable=False),
    Column("prompt", ForeignKey(prompts.c.key), nullable=False),
    Column("sample", Integer, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("forward_passes", Integer, nullable=False),
    Column("global_passes", Integer, nullable=False),
    Column("peak_memory", BigInteger, nullable=False),
    Column("output", Text, nullable=False),
    # Only on a causal model. The lengths are JSON text, so that every export format can hold them.
    Column("acceptance_lengths", Text),
    Column("acceptance_length", Double),
    Column("draft_seconds", Double),
    Column("verify_seconds", Double),
    UniqueConstraint("setup", "seed", "config", "prompt", "sample"),
)

# `scorer` covers the scorer's version and the reference answer.
scores = Table(
    "dllm_scores",
    metadata,
    Column("decode", ForeignKey(decodes.c.id), primary_key=True),
    Column("scorer", Text, primary_key=True),
    Column("correct", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

studies = Table(
    "dllm_studies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
)

# `examples` and `metrics` repeat what the decodes say, so that listing trials is quick.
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
    Column("examples", Integer, nullable=False),
    Column("metrics", JSON, nullable=False),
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
    Column("search_key", Text, nullable=False),
    Column("description", JSON, nullable=False),
    Column("phase", Text, nullable=False),
    Column("finalists", JSON(none_as_null=True)),
    Column("errors", JSON, nullable=False),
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
    Column("reference", JSON),
)
