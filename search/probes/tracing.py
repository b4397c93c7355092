"""The pictures of how one of a run's settings decodes. They need the samplers, and so torch."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from dashboards.figures.confidence import confidence_chart
from dashboards.figures.scan import Visit, attention_chart, network_chart
from dashboards.labels import value_label
from dashboards.render.chart import Chart
from dashboards.tables.display import describe_settings
from dashboards.view import MeasuredOn, RunView
from runners.common.digests import decode_seed, digest
from runners.common.errors import InputError
from runners.common.plugins import Plugin
from runners.decoding.scan_plan import TOPOLOGIES, network_levels
from runners.models.device import device_name
from runners.models.loading import load_model
from runners.models.model import Model
from runners.models.tokenizer import PromptFormat
from runners.probes.tracing import trace
from runners.samplers import SAMPLERS
from runners.samplers.scan import ScanSettings
from search.console import notice
from search.results.run import snapshot_of
from search.results.view import build_view
from search.space.model import require_tokenizer
from search.store.launch import MeasuredSetting


def plan_chart(run: Path, kind: str, number: int | None) -> Chart:
    """Draw one trial's plan of levels, or else the best one's under every topology tried."""
    with snapshot_of(run) as snapshot:
        view = build_view(snapshot)
        trial = _choose(snapshot.trials, view, number, "scan")
    tried = view.trials.loc[view.trials["label"] == trial.label, "topology"]
    names = sorted(set(tried)) if number is None else [trial.parameters["topology"]]
    settings = ScanSettings.parse(trial.parameters)
    plans = {name: _visits(settings.model_copy(update={"topology": name})) for name in names}
    caption = (
        f"{view.trial_caption(int(trial.number or 0))}\nThe plan of trial {trial.number}: "
        f"{settings.blocks} blocks of {settings.block_size}, "
        f"cache strategy {value_label(settings.cache_strategy)}, "
        f"drafting {settings.drafting}."
    )
    return (network_chart if kind == "network" else attention_chart)(
        plans, settings.blocks, caption
    )


def traced_chart(run: Path, number: int | None, example: str | None) -> Chart:
    """Decode one of the run's examples again, here, with the seed that the sweep gave it."""
    with snapshot_of(run) as snapshot:
        view = build_view(snapshot)
        trial = _choose(snapshot.trials, view, number)
        examples, stored = snapshot.examples(), snapshot.decodes([trial.config])
    wanted = examples if example is None else examples[examples["example"] == example]
    if wanted.empty:
        first = examples["example"].iloc[0]
        raise InputError(f"The run has no example '{example}'. They are named like '{first}'.")
    name, text, key = wanted.iloc[0][["example", "prompt", "prompt_key"]]
    prompt = text if digest(text) == key else json.loads(text)  # a chat is stored as JSON

    model, task = _load_same_model(view), view.conditions.task
    sampler = SAMPLERS.find(trial.sampler)
    seed = decode_seed(view.space.search.seed, key, sample=0)
    form = PromptFormat(
        task["chat"], view.space.task.option("add_bos_token"), bool(task.get("thinking"))
    )
    ids, settings = (
        model.info.encode(prompt, *form),
        sampler.settings.parse(view.launch.pinned(trial.parameters)),
    )
    result, frames = trace(
        model, ids, sampler, settings, seed, () if form.thinking else task["stops"]
    )
    if (
        stored.loc[stored["example"].eq(name) & stored["sample"].eq(0), "output"] != result.text
    ).any():
        notice("This output differs from the stored one, as it may on other hardware.")

    spelled = cache(require_tokenizer(model.info).spell)
    table = pd.DataFrame(
        {
            "pass": index,
            "kind": frame.kind,
            "position": position,
            "state": state,
            "confidence": value,
            "token": spelled(frame.token_ids[position]) if state == "decoded" else None,
        }
        for index, frame in enumerate(frames)
        for position, (state, value) in enumerate(zip(frame.states, frame.confidence, strict=True))
    )
    conditions = conditions_here(model, view.conditions.model, task, 1)
    described = describe_settings(view, {"label": trial.label, **trial.parameters}, in_words=True)
    caption = f"{conditions.caption(f'example {name}')}\nTrial {trial.number}: {described}."
    table = conditions.labelled(table.assign(trial=trial.number, example=name))
    return confidence_chart(table, result.tokens, caption)


def conditions_here(model: Model, path: str, task: Mapping[str, Any], batch: int) -> MeasuredOn:
    dtype = str(model.dtype).removeprefix("torch.")
    return MeasuredOn(path, task, device_name(model.device), dtype, batch)


def _choose(
    trials: Sequence[MeasuredSetting], view: RunView, number: int | None, sampler: str | None = None
) -> MeasuredSetting:
    """Return the trial to draw: the featured one, or the next best that uses `sampler`."""
    if number is not None and number >= len(trials):
        raise InputError(f"There is no trial {number}: the run has {len(trials)}, from 0.")
    ranked = [*view.ranked_finalists["trial"], *range(len(trials))] if number is None else [number]
    chosen = next((trials[n] for n in ranked if sampler in (None, trials[n].sampler)), None)
    if chosen is None:
        which = f"a trial of the {sampler} sampler" if sampler else "a trial"
        raise InputError(f"This figure needs {which}, and there is none to draw.")
    for path in view.space.plugins:
        Plugin.find(path, Path.cwd()).load()
    return chosen


def _visits(settings: ScanSettings) -> list[Visit]:
    sources = [{}, *network_levels(TOPOLOGIES[settings.topology], settings.blocks)]
    return [
        Visit(number, block, edges.get(block), again, sorted(sees))
        for number, (level, edges) in enumerate(zip(settings.levels, sources, strict=True))
        for block, sees, again in zip(level.active, level.sees, level.redrafted, strict=True)
    ]


def _load_same_model(view: RunView) -> Model:
    source = view.pinned_model
    torch.set_num_threads(view.space.workers.threads)  # other counts round differently
    device = "cpu" if view.conditions.device.startswith("CPU") else "auto"
    model = load_model(
        source["path"],
        device,
        source["dtype"],
        source.get("revision"),
        **view.space.model.given_options(),
    )
    if model.info.checkpoint.identity() != view.launch.weights:
        raise InputError(f"Model '{source['path']}' has changed since this run was made.")
    return model
