"""`runners.load_setting`: decodes with one saved setting, as the sweep that chose it did."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, overload, runtime_checkable

from runners.backends import BACKENDS
from runners.backends.own_generate import timed_reply
from runners.backends.prompt_format import with_prompt_format
from runners.common.digests import decode_seed, digest
from runners.common.document import Item, read_dict, read_file
from runners.common.errors import InputError
from runners.common.options import Options
from runners.common.plugins import Plugin
from runners.common.records import SERVER_SAMPLERS, Generation
from runners.common.sections import MATRIX_KEYS, REQUIRED_KEYS, ModelSection, Seed, WorkersSection
from runners.common.serving_engines import ENGINES
from runners.generation import decode_batch, token_ids
from runners.models.device import choose_device
from runners.models.graph_check import with_checked_graphs
from runners.models.loading import load_model
from runners.models.model import Model
from runners.models.thinking import without_first_space
from runners.models.tokenizer import Messages
from runners.samplers.base import SAMPLERS, Sampler, check_can_run, shipped_for
from runners.setting.reading import (
    announce_copies,
    expand,
    listed_sources,
    load_plugin,
    located,
    plugin_items,
    read_choices,
    read_model,
    read_options,
    read_sections,
    read_task,
)
from runners.tasks.base import Task, decoding_stops, prompt_format

log = logging.getLogger(__name__)
Prompt = str | Messages | Sequence[int]
_EXPORT = "Export one setting with `search pareto RUN -o chosen.yaml`."


@runtime_checkable
class HasSpace(Protocol):
    """What `Run.recommended` returns."""

    @property
    def space(self) -> Mapping[str, Any]: ...


class _SeedOnly(Options):
    seed: Seed = 0


class LoadedSetting:
    """A model with one setting. Call it with a prompt, or with a list of prompts."""

    def __init__(
        self,
        source: ModelSection,
        task: Task,
        sampler: Sampler,
        parameters: Mapping[str, Any],
        seed: int,
        workers: WorkersSection | None = None,
        plugins: Sequence[Plugin] = (),
    ) -> None:
        workers = workers or WorkersSection()
        _refuse_server(sampler)
        self.sampler, self.seed, self.batch_size = sampler.name, seed, workers.batch_size
        self._plugins, self._task = plugins, task
        self._given = {"gen_length": task.gen_length, **parameters}
        self._given |= shipped_for(sampler.settings, self._given, source.path)
        settings = sampler.settings.parse(self._given)  # before a model that takes minutes to load
        self.parameters = settings.model_dump(mode="json", exclude=settings.unused_parameters())
        self.model: Model | None = None
        """None for a user's own `generate()`, which loads the model itself."""
        if sampler.backend:
            self._device = choose_device(source.device)
            self._instance = sampler.decode(source.path, str(self._device))
            backend = BACKENDS[sampler.backend](source.path, source.revision)
            tokenizer = backend.tokenizer() if task.decodes_answer_alone else None
        else:
            self.model = _load(source, workers)
            check_can_run(settings, self.model.info, self.batch_size)
            if tokenizer := self.model.info.tokenizer:
                self._task = with_prompt_format(task, tokenizer)
        self._drops_first_space = (
            task.decodes_answer_alone and tokenizer is not None and tokenizer.drops_first_space
        )

    def __repr__(self) -> str:
        return f"LoadedSetting({self.sampler!r}, {self.parameters})"

    @overload
    def __call__(self, prompts: Prompt, *, sample: int = 0) -> Generation: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, prompts: Sequence[Prompt], *, sample: int = 0) -> list[Generation]: ...
    def __call__(self, prompts: Any, *, sample: int = 0) -> Generation | list[Generation]:
        """Decode text, a list of messages or token ids. A list of those gives a list.

        Random draws follow from the seed, the prompt and `sample`, as in a sweep.
        """
        if isinstance(prompts, str):
            return self._decode([prompts], sample)[0]
        if isinstance(prompts, Mapping) or not hasattr(prompts, "__iter__"):
            raise InputError(f"Expected a prompt or a list of prompts, not {prompts!r:.80}.")
        listed = prompts.tolist() if hasattr(prompts, "tolist") else list(prompts)
        if all(isinstance(part, str | list | tuple) for part in listed):
            return self._decode(listed, sample)
        if not any(all(isinstance(part, kind) for part in listed) for kind in (int, Mapping)):
            raise InputError("Each prompt must be text, a list of messages or a list of token ids.")
        return self._decode([listed], sample)[0]

    def _decode(self, prompts: Sequence[Any], sample: int) -> list[Generation]:
        decoded = self._generate(prompts, sample)
        if self._drops_first_space:
            return [replace(row, text=without_first_space(row.text or "")) for row in decoded]
        return decoded

    def _generate(self, prompts: Sequence[Any], sample: int) -> list[Generation]:
        for plugin in self._plugins:  # Another version of it may have been loaded since.
            plugin.load()
        sampler, stops = SAMPLERS[self.sampler], decoding_stops(self._task)
        settings = sampler.settings.parse(self._given)
        if (model := self.model) is None:
            if not all(isinstance(prompt, str) for prompt in prompts):
                raise InputError(f"'{sampler.name}' takes each prompt as one text.")
            return [
                timed_reply(self._instance, self._device, p, self._seed(p, sample), settings, stops)
                for p in prompts
            ]
        ids = [token_ids(model, prompt, prompt_format(self._task)) for prompt in prompts]
        seeds, decoded = [self._seed(prompt, sample) for prompt in prompts], []
        for start in range(0, len(ids), self.batch_size):
            rows = slice(start, start + self.batch_size)
            decoded += decode_batch(model, ids[rows], sampler, settings, seeds[rows], stops)
        return decoded

    def _seed(self, prompt: Any, sample: int) -> int:
        is_one_turn = len(prompt) == 1 and isinstance(prompt[0], Mapping)  # as in `Example.of_chat`
        return decode_seed(
            self.seed, digest(prompt[0]["content"] if is_one_turn else prompt), sample
        )


def load_setting(
    setting: str | os.PathLike[str] | Mapping[str, Any] | HasSpace,
    *,
    model: str | os.PathLike[str] | None = None,
    device: str | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
) -> LoadedSetting:
    """Load the model and the one setting of a space, and return a callable that decodes with them.

    `setting` is a file as `search pareto -o chosen.yaml` writes it, a dict of the same form, or
    what `Run.recommended` returns. The keywords replace its model's path, device and dtype, and
    its batch size. Its plugins are run.
    """
    content = setting.space if isinstance(setting, HasSpace) else setting
    if isinstance(content, Mapping):
        root = read_dict(content)
    elif not isinstance(content, str | os.PathLike):
        raise InputError(f"Expected a file, a dict or `run.recommended()`, not {content!r:.80}.")
    elif Path(content).expanduser().is_dir():
        raise InputError(f"{content} is a folder. {_EXPORT}")
    else:
        root = read_file(Path(content).expanduser())
    for key in ("extends", *MATRIX_KEYS):
        if (item := root.entries().get(key)) and item.value:
            raise item.error(f"A saved setting is one file, with one model and task. {_EXPORT}")
    stored = listed_sources(root)
    items = read_sections(located(root, stored), REQUIRED_KEYS)
    announce_copies(stored.copies, [items["plugins"], items["samplers"]])
    plugins = list(map(load_plugin, plugin_items(items["plugins"])))
    sampler, parameters = _read_entry(items["samplers"])
    # Decoding needs the task's stop strings and prompt format, but not its data.
    _, task = read_task(items["task"].mapped(lambda item: replace(item, must_be_here=False)))
    source = _changed(items["model"], path=model, device=device, dtype=dtype)
    workers = _changed(items["workers"], batch_size=batch_size)
    seed = {name: item for name, item in items["search"].entries().items() if name == "seed"}
    return LoadedSetting(
        read_model(source, takes_any_name=bool(sampler.backend)),
        task,
        sampler,
        parameters,
        read_options(_SeedOnly, seed, items["search"]).seed,
        read_options(WorkersSection, workers.entries(), workers),
        plugins,
    )


def _read_entry(section: Item) -> tuple[Sampler, dict[str, Any]]:
    (label, entry), *others = section.entries().items()
    if others:
        raise section.error(f"There are {len(others) + 1} entries, and not one. {_EXPORT}")
    given = entry.entries()
    named = given.pop("sampler", None)
    with (named or entry).blamed():
        sampler = SAMPLERS.find(named.text() if named else label)
        _refuse_server(sampler)
    parameters = {}
    for name, item in given.items():
        values = [] if isinstance(item.value, dict) else read_choices(sampler.settings, name, item)
        if len(values) != 1:
            raise item.error(f"Expected one value, not a choice of them. {_EXPORT}")
        parameters[name] = values[0]
    return sampler, parameters


def _refuse_server(sampler: Sampler) -> None:
    if not (sampler.backend and sampler.name in SERVER_SAMPLERS):
        return
    advice = "Send your requests to its url."
    if sampler.name in ENGINES:
        advice = f"`search pareto RUN --format {sampler.name}` prints the command that starts it."
    raise InputError(f"'{sampler.name}' is a server, and does not run in this process. {advice}")


def _changed(section: Item, **values: Any) -> Item:
    """Give a section the values that are not None."""
    given = read_dict({section.key: {k: v for k, v in values.items() if v is not None}})
    written = expand(section).entries() if section.value is not None else {}
    return replace(section, value=written | given.entries()[section.key].entries())


def _load(source: ModelSection, workers: WorkersSection) -> Model:
    """Load the model as a worker would, since its speed was measured that way."""
    options = source.given_options()
    model = load_model(source.path, source.device, source.dtype, source.revision, **options)
    if workers.compile and model.info.can_compile:
        model.network.compile_layers()
    if workers.cuda_graphs:
        model, reason = with_checked_graphs(model)
        if reason:
            log.warning("It runs without CUDA graphs, because %s.", reason)
    return model
