"""`search generate`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from runners.common.errors import InputError
from search.console import notice, show

_JSON_FIELDS = (
    *("token_ids", "text", "tokens", "forward_passes", "global_passes", "seconds"),
    *("acceptance_lengths", "draft_seconds", "verify_seconds", "extras"),
)


def command(
    words: Annotated[
        list[str],
        Argument(
            metavar="[SPACE] PROMPT",
            help="The prompt, or - to read it from standard input. Before it may come a space "
            "file with one setting, as `search pareto -o chosen.yaml` writes.",
        ),
    ],
    model: Annotated[
        str | None, Option(help="builtin (the default), a folder or a hub id.")
    ] = None,
    sampler: Annotated[str | None, Option(help="See `search list`. Default: llada.")] = None,
    parameters: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="A parameter of the sampler, or a key under model."
        ),
    ] = None,
    plugins: Annotated[
        list[str] | None, Option("--plugin", help="A file of your own samplers or networks.")
    ] = None,
    chat: Annotated[
        bool | None, Option(help="Use the chat template. Default: if there is one.")
    ] = None,
    device: Annotated[str | None, Option(help="Default: auto.")] = None,
    dtype: Annotated[str | None, Option(help="Default: auto.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Decode one prompt."""
    *spaces, prompt = words
    if spaces[1:]:
        raise InputError("Put the prompt in quotes, so that it is one argument.")
    if not spaces and prompt.endswith((".yaml", ".yml")) and not any(map(str.isspace, prompt)):
        raise InputError(f"Give a prompt after {prompt}, or - to read one from standard input.")
    if spaces and sampler:
        raise InputError("Give either a space file or --sampler.")
    import runners
    from runners.common.plugins import Plugin
    from runners.samplers import SAMPLERS
    from search.probes.one_prompt import generate_in, one_setting
    from search.space.layers import as_overrides, read_layers

    for plugin in plugins or ():
        Plugin.find(plugin, Path.cwd()).load()
    text = sys.stdin.read() if prompt == "-" else prompt
    if spaces:
        flags = {"model.path": model, "model.device": device, "model.dtype": dtype}
        overrides = as_overrides(flags | {"task.chat": chat, "search.seed": seed})
        result = generate_in(one_setting(spaces[0], parameters or [], overrides), text)
    else:
        name = sampler or "llada"
        settings: dict[str, Any] = read_layers(None, parameters or ()).plain() or {}
        source = {"path": "builtin", **_model_keys(settings.pop("model", {}))}
        source |= {k: v for k, v in {"path": model, "device": device, "dtype": dtype}.items() if v}
        SAMPLERS.find(name).settings.parse(settings)  # before a model that takes minutes to load
        loaded = runners.load_model(source.pop("path"), **source)
        result = runners.generate(loaded, text, name, seed=seed or 0, chat=chat, **settings)
    if form == "json":
        show(json.dumps({name: getattr(result, name) for name in _JSON_FIELDS}))
        return
    show(result.text or "")
    notice(f"{result.tokens} tokens, {result.forward_passes} passes, {result.seconds:.3f} s")


def _model_keys(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) else {"path": str(given)}
