"""Decodes one prompt as a space's run would."""

from runners.common.digests import decode_seed, digest
from runners.common.errors import InputError
from runners.common.records import Generation
from runners.generation import decode_batch
from runners.models.loading import load_model
from runners.tasks.base import decoding_stops, prompt_format
from search.space.layers import read_layers
from search.space.load import with_bare_keys
from search.space.model import open_engine
from search.space.plan import load_plan
from search.space.space import Space


def one_setting(source: str, overrides: list[str], flags: list[str]) -> Space:
    """Read a space that has one setting. An override's bare key is a parameter of that."""
    root = read_layers(source, ()).entries()
    labels = list(root["samplers"].entries()) if "samplers" in root else []
    space = load_plan(source, with_bare_keys(overrides, next(iter(labels), "")), flags)
    if not isinstance(space, Space) or space.size != 1:
        raise InputError(
            f"{source} must have one setting under `samplers`, as `search pareto -o chosen.yaml` "
            "writes it."
        )
    return space


def generate_in(space: Space, prompt: str) -> Generation:
    """Use the space's model and setting, its task's prompt format and stops, and its seed."""
    (entry,), source = space.samplers, space.model
    settings = entry.sampler.settings.parse(entry.fixed)
    space, engine = open_engine(space)
    info = engine.model
    ids = info.encode(prompt, *prompt_format(space.task))
    model = load_model(
        source.path, source.device, source.dtype, source.revision, **source.given_options()
    )
    seed = decode_seed(space.search.seed, digest(prompt), sample=0)
    return decode_batch(model, [ids], entry.sampler, settings, [seed], decoding_stops(space.task))[
        0
    ]
