"""The pictures of how one of a run's settings decodes. They need the samplers, and so torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from dashboards.figures.confidence import confidence_chart
from dashboards.figures.scan import Visit, attention_chart, network_chart
from dashboards.labels import value_label
from dashboards.measured_on import MeasuredOn
from dashboards.render.chart import Chart
from dashboards.tables.display import describe_settings
from dashboards.view import RunView
from runners.common.digests import decode_seed, digest
from runners.common.errors import InputError
from runners.common.sources import replace_paths
from runners.decoding.scan_plan import TOPOLOGIES, network_levels
from runners.models.device import device_name
from runners.models.loading import load_model
from runners.models.model import Model
from runners.models.thinking import without_first_space
from runners.models.tokenizer import PromptFormat
from runners.probes.tracing import trace
from runners.samplers import SAMPLERS
from runners.samplers.scan import ScanSettings
from runners.setting.reading import load_plugin, plugin_items
from search.console import notice
from search.results.run import snapshot_of
from search.results.stored import top_folder
from search.results.view import build_view
from search.space.model import require_tokenizer
from search.space.restoring import restore
from search.store.launch import Launch, MeasuredSetting
from search.store.migrations.spaces import space_of_record


def plan_chart(run: Path, kind: str, number: int | None) -> Chart:
    """Draw one trial's plan of levels, or else the best one's under every topology tried."""
    with snapshot_of(run) as snapshot:
        view = build_view(snapshot)
        trial = _choose(snapshot.trials, view, number, "scan")
    _load_plugins(run, view.launch)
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

    copies = _load_plugins(run, view.launch)
    model, task = _load_same_model(view), view.conditions.task
    sampler = SAMPLERS.find(trial.sampler)
    seed = decode_seed(view.space.search.seed, key, sample=0)
    form = PromptFormat(
        task["chat"], view.space.task.option("add_bos_token"), bool(task.get("thinking"))
    )
    ids, settings = (
        model.info.encode(prompt, *form),
        sampler.settings.parse(replace_paths(view.launch.pinned(trial.parameters), copies)),
    )
    result, frames = trace(
        model, ids, sampler, settings, seed, () if form.thinking else task["stops"]
    )
    output = (
        without_first_space(result.text or "") if view.launch.drops_first_space else result.text
    )
    if (stored.loc[stored["example"].eq(name) & stored["sample"].eq(0), "output"] != output).any():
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
    setting = ": ".join(filter(None, [f"Trial {trial.number} ({trial.label})", described]))
    caption = f"{conditions.caption(f'example {name}')}\n{setting}."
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
    return chosen


def _load_plugins(run: Path, launch: Launch) -> Mapping[str, str]:
    """Run the plugins as they were measured, and return the copies that stand for any files."""
    stored = launch.stored or space_of_record(launch, None)
    root, _ = restore(stored.model_copy(update={"file": ""}), top_folder(run), ())
    for item in plugin_items(root.entries().get("plugins", replace(root, value=None))):
        load_plugin(item)
    return root.stored.copies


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
