"""`search generate`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from search.console import notice, show

_JSON_FIELDS = (
    *("token_ids", "text", "tokens", "forward_passes", "global_passes", "seconds"),
    *("acceptance_lengths", "draft_seconds", "verify_seconds", "extras"),
)


def command(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    model: Annotated[str, Option(help="builtin, a folder or a hub id.")] = "builtin",
    sampler: Annotated[str, Option(help="See `search list`.")] = "llada",
    parameters: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A parameter of the sampler.")
    ] = None,
    plugins: Annotated[
        list[str] | None, Option("--plugin", help="A file of your own samplers.")
    ] = None,
    chat: Annotated[
        bool | None, Option(help="Use the chat template. Default: if there is one.")
    ] = None,
    device: str = "auto",
    dtype: str = "auto",
    seed: Annotated[int, Option(min=0)] = 0,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Decode one prompt."""
    import runners
    from runners.common.plugins import Plugin
    from runners.samplers import SAMPLERS
    from search.space.layers import read_layers

    for plugin in plugins or ():
        Plugin.find(plugin, Path.cwd()).load()
    settings: dict[str, Any] = read_layers(None, parameters or ()).plain() or {}
    SAMPLERS.find(sampler).settings.parse(settings)  # before a model that takes minutes to load
    text = sys.stdin.read() if prompt == "-" else prompt
    loaded = runners.load_model(model, device, dtype)
    result = runners.generate(loaded, text, sampler, seed=seed, chat=chat, **settings)
    if form == "json":
        show(json.dumps({name: getattr(result, name) for name in _JSON_FIELDS}))
        return
    show(result.text or "")
    notice(f"{result.tokens} tokens, {result.forward_passes} passes, {result.seconds:.3f} s")
