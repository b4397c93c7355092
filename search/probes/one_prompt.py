"""Decodes one prompt as a space's run would."""

from runners.common.errors import InputError
from runners.common.records import Generation
from runners.common.sources import replace_paths
from runners.setting.loaded import LoadedSetting
from search.space.layers import read_layers
from search.space.load import with_bare_keys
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
    (entry,) = space.samplers
    parameters = replace_paths(entry.fixed, space.copies)
    return LoadedSetting(space.model, space.task, entry.sampler, parameters, space.search.seed)(
        prompt
    )
