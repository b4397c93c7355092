"""`search list`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from runners.common.options import Options
from search.console import show


def command(
    plugins: Annotated[list[str] | None, Option("--plugin", help="Also list this file's.")] = None,
) -> None:
    """List the samplers and their parameters, the tasks, the metrics and the shipped spaces."""
    from runners.common.plugins import Plugin
    from runners.samplers import SAMPLERS
    from runners.samplers.unmask import REGISTRIES
    from runners.tasks import TASKS
    from search.space.layers import shipped_spaces
    from search.stats.metrics import METRICS

    for plugin in plugins or ():
        Plugin.find(plugin, Path.cwd()).load()
    lines = ["SAMPLERS"]
    for name, sampler in SAMPLERS.items():
        lines += ["", f"{name}: {sampler.summary}", *_describe(sampler.settings)]
    lines += ["", "PIECES OF UNMASK"]
    for kind, registry in REGISTRIES.items():
        for name, piece in registry.items():
            lines += ["", f"{kind} {name}: {_summary(piece)}", *_describe(piece, "gen_length")]
    lines += ["", "TASKS"]
    for name, task in TASKS.items():
        lines += ["", f"{name}: {_summary(task)}", *_describe(task)]
    declared = [
        *(s.extras for s in SAMPLERS.values()),
        *((*t.declared_scores, *t.declared_extras) for t in TASKS.values()),
        *(p.declared_extras for registry in REGISTRIES.values() for p in registry.values()),
    ]
    extras = dict.fromkeys(extra.column for own in declared for extra in own)
    lines += ["", "METRICS", "", ", ".join([*METRICS, "pass@k", *extras]), "", "SPACES", ""]
    for name, path in shipped_spaces().items():
        lines.append(f"{name}: {path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
    show("\n".join(lines))


def _summary(options: type[Options]) -> str:
    return inspect.cleandoc(options.__doc__ or "").split("\n")[0]


def _describe(options: type[Options], hidden: str = "") -> Iterator[str]:
    for name, field in options.model_fields.items():
        if name == hidden:
            continue
        stated = not (field.is_required() or field.default_factory or field.default is None)
        default = str(field.default).lower() if isinstance(field.default, bool) else field.default
        heading = f"{name} = {default}" if stated else name
        yield f"  {heading:<32} {' '.join((field.description or '').split())}"
        if choices := options.choices(name):
            yield f"  {'':<32} One of: {', '.join(map(str, choices))}."
