"""`search list`."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dashboards.render.wrapping import wrap
from runners.common.errors import InputError, suggest
from runners.common.options import Options
from runners.common.registry import normalise
from search.console import show

_Catalogue = dict[str, dict[str, list[str]]]
"""By kind and then by name, a summary followed by lines of detail."""


def command(
    name: Annotated[
        str | None, Argument(help="A sampler, piece, task or space, or a kind such as `samplers`.")
    ] = None,
    plugins: Annotated[
        list[str] | None, Option("--plugin", help="Also list what this file defines.")
    ] = None,
) -> None:
    """List the samplers, tasks, metrics and shipped spaces, or describe one of them."""
    from runners.common.plugins import Plugin

    for plugin in plugins or ():
        Plugin.find(plugin, Path.cwd()).load()
    catalogue = _catalogue()
    show("\n".join(_describe(catalogue, normalise(name)) if name else _overview(catalogue)))


def _overview(catalogue: _Catalogue) -> Iterator[str]:
    from search.space.layers import shipped_spaces

    spaces = shipped_spaces()
    in_subfolders = {name for name in spaces if spaces[name].parent != spaces["prefix_scan"].parent}
    for kind, entries in catalogue.items():
        names = [name for name in entries if kind != "spaces" or name not in in_subfolders]
        more = f", and {len(entries) - len(names)} more" if len(names) < len(entries) else ""
        text = f"{kind + ':':<10}{', '.join(names)}{more}"
        yield wrap(text, 10)
    yield "\nRules, caches and orders are the pieces of the sampler `unmask`."
    yield "`search list samplers` summarises one kind, and `search list scan` describes one name."


def _describe(catalogue: _Catalogue, wanted: str) -> Iterator[str]:
    if wanted in catalogue:
        yield from (wrap(f"{name}: {lines[0]}", 4) for name, lines in catalogue[wanted].items())
        return
    found = {kind: entries[wanted] for kind, entries in catalogue.items() if wanted in entries}
    if not found:
        names = [*catalogue, *(name for entries in catalogue.values() for name in entries)]
        raise InputError(f"Nothing is called '{wanted}'. {suggest(wanted, dict.fromkeys(names))}")
    blocks = (
        [wrap(f"{kind.removesuffix('s')} {wanted}: {summary}"), *details]
        for kind, (summary, *details) in found.items()
    )
    yield "\n\n".join("\n".join(lines) for lines in blocks)


def _catalogue() -> _Catalogue:
    import runners.backends  # noqa: F401 (it registers the servers as samplers)
    from runners.decoding.pieces import CACHES, ORDERS, RULES, Piece
    from runners.samplers import SAMPLERS
    from runners.tasks import TASKS
    from search.space.layers import shipped_spaces
    from search.stats.metrics import METRICS

    pieces: dict[str, Mapping[str, type[Piece]]] = {
        "rules": RULES,
        "caches": CACHES,
        "orders": ORDERS,
    }
    extras = [
        *(extra for sampler in SAMPLERS.values() for extra in sampler.extras),
        *(e for task in TASKS.values() for e in (*task.declared_scores, *task.declared_extras)),
        *(e for own in pieces.values() for piece in own.values() for e in piece.declared_extras),
    ]
    return {
        "samplers": {n: [s.summary, *_parameters(s.settings)] for n, s in SAMPLERS.items()},
        **{
            kind: {n: [_summary(p), *_parameters(p, p.parameters())] for n, p in own.items()}
            for kind, own in pieces.items()
        },
        "tasks": {name: [_summary(task), *_parameters(task)] for name, task in TASKS.items()},
        "metrics": {name: [metric.axis_label] for name, metric in METRICS.items()}
        | {"pass@k": ["The chance that one of k samples is right"]}
        | {"first_token_p95": ["95th percentile time to first token"]}
        | {extra.column: [extra.label] for extra in extras},
        "spaces": {name: _space_lines(path) for name, path in shipped_spaces().items()},
    }


def _space_lines(path: Path) -> list[str]:
    first, *rest = path.read_text(encoding="utf-8").splitlines()
    return [first.lstrip("# "), f"The file is {path}:", "", *rest]


def _summary(options: type[Options]) -> str:
    return inspect.cleandoc(options.__doc__ or "").split("\n")[0]


def _parameters(options: type[Options], names: Iterable[str] | None = None) -> Iterator[str]:
    for name in options.model_fields if names is None else names:
        field = options.model_fields[name]
        stated = not (field.is_required() or field.default_factory or field.default is None)
        default = str(field.default).lower() if isinstance(field.default, bool) else field.default
        heading = f"{name} = {default}" if stated else name
        yield wrap(f"  {heading:<32} {' '.join((field.description or '').split())}", 35)
        if choices := options.choices(name):
            yield wrap(f"  {'':<32} One of: {', '.join(map(str, choices))}.", 35)
