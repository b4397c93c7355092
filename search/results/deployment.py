"""Turns a run's recommended setting into the command that serves it on an engine."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dashboards.view import RunResults
from runners.common.errors import InputError
from runners.common.hub_flags import with_revisions
from runners.common.server_flags import REQUEST, Flags, nested
from runners.common.serving_engines import ENGINES, LLAMA_CPP, SGLANG, VLLM, Load, ServingEngine
from runners.common.sources import find_sources, is_here, replace_paths
from runners.models.checkpoint import BUILTIN
from search.results.stored import places_of
from search.space.domain import Point
from search.store.launch import Launch

Parameters = Mapping[str, Any]
_LARGEST_DEFAULT_TREE = 60


@dataclass(frozen=True)
class Deployment:
    script: str
    """The command, after one that writes its YAML file if it has any."""
    notes: list[str]


class _Inexpressible(Exception):
    """Its argument names the parameter that an engine cannot match, and says why."""


def deployment(view: RunResults, setting: Point, engine_name: str, run: Path) -> Deployment:
    """`run` is the folder that keeps copies of the setting's files."""
    engine, workers, model = ENGINES[engine_name], view.space.workers, view.pinned_model
    is_own = setting.sampler == engine_name
    source = (engine is LLAMA_CPP and setting.parameters.get("--model")) or model["path"]
    source, parameters = _as_found_here([source, setting.parameters], view.launch, run)
    setting = replace(setting, parameters=view.launch.pinned(parameters))
    try:
        flags = nested(parameters, "--") if is_own else _translated(view, setting, engine)
    except _Inexpressible as error:
        raise InputError(f"{engine.title} cannot express '{setting.label}': {error}") from None
    notes = [view.caption, view.verdict, _request_note(parameters)]
    if not is_own:
        notes.append(
            f"It was measured on our own engine. {engine.title} may differ in speed and in "
            f"rounding, so measure it there with the sampler {engine.name}."
        )
    path, commit = str(BUILTIN.get(source, source)), model.get("revision")
    if engine is LLAMA_CPP:
        flags.pop("--model", None)
        path = _gguf(path, commit, setting, notes)
        notes.append("The slots share --ctx-size equally, so size it for your longest request.")
    else:
        flags = with_revisions(engine, flags, commit)
    gpus = 1 if workers.gpus == "auto" else workers.gpus
    load = Load(workers.batch_size, gpus, workers.threads if is_own else None)
    lines = []

    def save(name: str, text: str) -> str:
        lines.append(shlex.join(["printf", r"%s\n", *text.splitlines()]) + f" > {name}")
        return name

    command = engine.arguments(path, engine.with_defaults(flags, engine.sizing(load)), save)
    return Deployment("\n".join([*lines, shlex.join(command)]) + "\n", notes)


def _as_found_here(values: Any, launch: Launch, run: Path) -> Any:
    """Name the run's copy of each file that is gone or has changed, and refuse if it has none."""
    found = find_sources(places_of(values, launch.stored, run), run)
    absent = [
        f"{path} is not here, and the run's folder has no copy of it. Put it at that path."
        for path in (launch.stored.not_kept if launch.stored else ())
        if not is_here(path) and replace_paths(values, {path: ""}) != values
    ]
    if reasons := [*found.missing.values(), *absent]:
        raise InputError(f"The command needs a file that was measured. {' '.join(reasons)}")
    return replace_paths(values, found.copies)


def _request_note(parameters: Parameters) -> str:
    fields = {name: parameters.get(name) for name in ("temperature", "top_p", "top_k")}
    fields = {name: value for name, value in fields.items() if value or name == "temperature"}
    fields = {name: value for name, value in fields.items() if value is not None}
    fields["max_tokens"] = parameters["gen_length"]
    if ids := parameters.get("stop_token_ids"):
        fields["stop_token_ids"] = json.loads(ids)
    fields |= nested(parameters, REQUEST).get(REQUEST, {})
    return f"Send {json.dumps(fields)} with each request."


def _gguf(weights: str, commit: str | None, setting: Point, notes: list[str]) -> str:
    if setting.sampler != LLAMA_CPP.name:
        notes.append(
            "Make the .gguf files with llama.cpp's convert_hf_to_gguf.py, which takes "
            "--target-model-dir for a drafter."
        )
        return _gguf_name(weights)
    quantization = setting.parameters.get("quantization")
    if Path(weights).is_file() and not quantization:
        return weights
    # This imports PyTorch, since it makes the file again if the cache has lost it.
    from runners.backends.servers.gguf_files import served_file

    return str(served_file(weights, commit, quantization))


def _gguf_name(source: str) -> str:
    return f"{Path(source.partition('@')[0]).name}.gguf"


def _translated(view: RunResults, setting: Point, engine: ServingEngine) -> Flags:
    """Return the flags under which an engine decodes as one of our samplers does."""
    if setting.sampler in ENGINES:
        raise _Inexpressible(f"its sampler is {setting.sampler}. Use --format {setting.sampler}.")
    engines, translate = _TRANSLATIONS.get(setting.sampler, ((), _plain))
    if engine not in engines:
        others = " or ".join(f"--format {other.name}" for other in engines)
        advice = f" Use {others}." if others else ""
        raise _Inexpressible(
            f"it has nothing that decodes as the sampler {setting.sampler}.{advice}"
        )
    if "@" in view.launch.weights and "+" in view.launch.weights:
        raise _Inexpressible("its model has an adapter, or options that only we read.")
    flags, dtype = translate(setting, engine), view.space.model.dtype
    return flags if dtype == "auto" or engine is LLAMA_CPP else flags | {"--dtype": dtype}


def _require(parameters: Parameters, name: str, wanted: Any) -> None:
    if parameters[name] != wanted:
        raise _Inexpressible(f"{name} is {parameters[name]}, and it has only {wanted}.")


def _plain(setting: Point, engine: ServingEngine) -> Flags:
    return {}


def _drafter_folder(setting: Point) -> Path:
    from runners.samplers import SAMPLERS

    return SAMPLERS[setting.sampler].settings.combine(setting.parameters).file("drafter")


def _drafting(setting: Point, engine: ServingEngine, drafts: int) -> Flags:
    """Return the flags for a drafter whose method has the sampler's name."""
    source, method = setting.parameters["drafter"], setting.sampler
    path, _, revision = (source, "", "") if Path(source).is_absolute() else source.partition("@")
    if not Path(path).is_absolute() and path.count("/") != 1:  # Only we understand such a name.
        path, revision = str(_drafter_folder(setting)), ""
    if engine is VLLM:
        config = {"method": method, "model": path, "num_speculative_tokens": drafts}
        return {"--speculative-config": config | ({"revision": revision} if revision else {})}
    if engine is LLAMA_CPP:
        flags = {"--spec-type": f"draft-{method}", "--spec-draft-model": _gguf_name(path)}
        return flags | {"--spec-draft-n-max": drafts, "--spec-draft-p-min": 0}
    flags = {"--speculative-algorithm": method.upper(), "--speculative-draft-model-path": path}
    return flags | ({"--speculative-draft-model-revision": revision} if revision else {})


def _dflash(setting: Point, engine: ServingEngine) -> Flags:
    size = setting.parameters["block_size"]
    if size is None or engine is LLAMA_CPP:
        from runners.models.drafters.dflash_files import read_shape

        trained = read_shape(_drafter_folder(setting)).block_size
        if (size := size or trained) > trained:
            raise _Inexpressible(f"block_size is {size}, and it stops at the drafter's {trained}.")
    if size == 1:
        return {}
    own = {"--speculative-dflash-block-size": size} if engine is SGLANG else {}
    return _drafting(setting, engine, size - 1) | own


def _eagle3(setting: Point, engine: ServingEngine) -> Flags:
    branches, depth, size = (setting.parameters[n] for n in ("branches", "depth", "tree_size"))
    size = size or min(_LARGEST_DEFAULT_TREE, 1 + branches + depth * branches**2)
    if engine is not SGLANG:
        _require(setting.parameters, "branches", 1)
        return _drafting(setting, engine, size - 1)
    return _drafting(setting, engine, size - 1) | {
        # It makes a chain as long as its steps, whatever the number of tokens says.
        "--speculative-num-steps": size - 1 if branches == 1 else depth + 1,
        "--speculative-eagle-topk": branches,
        "--speculative-num-draft-tokens": size,
    }


def _block_diffusion(parameters: Parameters, algorithm: str, **config: Any) -> Flags:
    _require(parameters, "temperature", 0)
    config["block_size"] = parameters["block_size"]
    flags = {"--dllm-algorithm": algorithm, "--dllm-algorithm-config": config}
    return flags | {"--trust-remote-code": True}


def _low_confidence(setting: Point, engine: ServingEngine) -> Flags:
    parameters = setting.parameters
    if "strategy" in parameters:
        _require(parameters, "strategy", "low_confidence_dynamic")
    _require(parameters, "steps", parameters["block_size"])
    return _block_diffusion(parameters, "LowConfidence", threshold=parameters["threshold"])


def _joint_threshold(setting: Point, engine: ServingEngine) -> Flags:
    parameters = setting.parameters
    _require(parameters, "num_to_transfer", 1)
    return _block_diffusion(
        parameters,
        "JointThreshold",
        threshold=parameters["threshold"],
        edit_threshold=parameters["editing_threshold"],
        max_post_edit_steps=parameters["max_post_steps"],
    )


def _diffusion_gemma(setting: Point, engine: ServingEngine) -> Flags:
    parameters = setting.parameters
    _require(parameters, "draw", "sample")
    names = "t_min", "t_max", "confidence_threshold", "stability_threshold"
    options = {name: parameters[name] for name in names}
    steps, bound = ({name: parameters[name]} for name in ("max_denoising_steps", "entropy_bound"))
    if engine is SGLANG:
        config = steps | options | {"sampler_config": bound}
        return {"--dllm-algorithm": "Gemma4Renoise", "--dllm-algorithm-config": config}
    if not parameters["entropy_bound"]:
        raise _Inexpressible("entropy_bound is 0, and it takes only more.")
    return {"--diffusion-config": steps | {"model_options": options | bound}}


_ALL = tuple(ENGINES.values())
_TRANSLATIONS: dict[str, tuple[tuple[ServingEngine, ...], Callable[[Point, ServingEngine], Flags]]]
_TRANSLATIONS = {
    "autoregressive": (_ALL, _plain),
    "dflash": (_ALL, _dflash),
    "eagle3": (_ALL, _eagle3),
    "sdar": ((SGLANG,), _low_confidence),
    "llada2": ((SGLANG,), _low_confidence),
    "llada21": ((SGLANG,), _joint_threshold),
    "diffusion_gemma": ((VLLM, SGLANG), _diffusion_gemma),
}
