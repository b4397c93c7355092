"""Reads a space's plugins, model, task and parameters, for a sweep and for a saved setting."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.backends import backend_for
from runners.common.digests import SOURCES
from runners.common.document import Item
from runners.common.errors import InputError, suggest
from runners.common.options import Options, flattened
from runners.common.plugins import Plugin
from runners.common.registry import normalise
from runners.common.sections import KEYS, SHORTHANDS, ModelSection
from runners.common.sources import Whereabouts, find_sources, is_here, replace_paths, what_became_of
from runners.models.checkpoint import BUILTIN, check_source
from runners.models.custom.loaded import LOADED_MODULE
from runners.models.custom.registry import NETWORKS
from runners.models.hub import is_hub_id
from runners.models.trained import trained_parameters
from runners.samplers import SAMPLERS, Settings
from runners.tasks import TASKS, Task

log = logging.getLogger(__name__)


def read_sections(root: Item, required: Sequence[str]) -> dict[str, Item]:
    """Return an item for every key of a space, given or not."""
    given = root.entries()
    for key, item in given.items():
        if key not in KEYS:
            raise item.error(f"Unknown key '{key}'. {suggest(key, KEYS)}")
    for key in required:
        if key not in given or given[key].value in (None, {}):
            raise given.get(key, root).error(f"'{key}' is required.")
    if "extends" in given:
        raise given["extends"].error("Only a file can extend another.")
    return {key: given.get(key, replace(root, value=None, key=key)) for key in KEYS}


def expand(item: Item) -> Item:
    """Return the long form of `model` or `task`; any other item as it is."""
    if item.key in SHORTHANDS and not isinstance(item.value, dict):
        return replace(item, value={SHORTHANDS[item.key]: item})
    return item


def listed_sources(root: Item) -> Whereabouts:
    """Find the files that a space lists under `sources`, at the version that was measured."""
    if (section := root.entries().get(SOURCES)) is None:
        return Whereabouts()
    with section.blamed():
        places = {original: place.text() for original, place in section.entries().items()}
        return find_sources(places, section.folder)


def located(item: Item, stored: Whereabouts) -> Item:
    """Return an item that reads each of its files from where `stored` says."""
    return item.mapped(lambda part: replace(part, stored=stored))


def announce_copies(copies: Mapping[str, str], items: Sequence[Item]) -> None:
    """Say which of the files that these items name are read from a run's copies."""
    copies = {name: own for name, own in copies.items() if any(i.mentions(name) for i in items)}
    for original in filter(is_here, copies):
        log.warning("%s, so the run's copy is used: %s", what_became_of(original), copies[original])
    if absent := [copy for original, copy in copies.items() if not is_here(original)]:
        names = ", ".join(dict.fromkeys(Path(copy).name for copy in absent))
        log.warning("Reading from the run's copies in %s: %s", Path(absent[0]).parents[1], names)


def copies_named_by(item: Item, copies: Mapping[str, str]) -> dict[str, str]:
    """Select the copies of an item's files. An installed plugin's name is no file's."""
    return {n: copy for n, copy in copies.items() if Path(n).is_absolute() and item.mentions(n)}


def plugin_items(item: Item) -> list[Item]:
    return [] if item.value is None else item.listed()


def load_plugin(item: Item) -> Plugin:
    with item.blamed():
        item.path()  # refuses what cannot be a path
        name = item.text()
        copy = item.stored.copies.get(name)
        plugin = Plugin.find(copy, item.folder, name) if copy else Plugin.find(name, item.folder)
        plugin.load()
    return plugin


def has_only_backends(items: Mapping[str, Item]) -> bool:
    """Say whether every entry loads the model on its own, so that any name may stand for it."""
    entries = [*items["samplers"].entries().items(), *items["baselines"].entries().items()]
    named = [entry.entries().get("sampler") or label for label, entry in entries]
    found = [SAMPLERS.get(normalise(n if isinstance(n, str) else n.text())) for n in named]
    return bool(found) and all(sampler and sampler.backend for sampler in found)


def read_model(item: Item, takes_any_name: bool) -> ModelSection:
    entries = expand(item).entries()
    network = entries.get("network")
    if network and network.value == LOADED_MODULE and LOADED_MODULE not in NETWORKS:
        raise item.error(
            "The run was given a module that its program had loaded, which no folder can keep. "
            "To resume, run that program again. To use a saved model, add --set model=PATH, and "
            "--out for a new run."
        )
    if "revision" in entries and entries["revision"].value is not None:  # it may be all digits
        entries["revision"] = replace(entries["revision"], value=entries["revision"].text())
    if "path" in entries:
        given = entries["path"]
        source = given.text()
        is_name = takes_any_name or source in BUILTIN or is_hub_id(source) or "/" not in source
        with given.blamed():
            if source not in BUILTIN and (given.path().exists() or not is_name):
                source = str(given.path())
            if given.must_be_here and not (takes_any_name or backend_for(source).accepts(source)):
                check_source(source)
        entries["path"] = replace(given, value=source)
    model: ModelSection = read_options(ModelSection, entries, item)
    return model


def read_task(item: Item) -> tuple[str, Task]:
    entries = expand(item).entries()
    if "name" not in entries:
        raise item.error("'name' is required.")
    name = entries.pop("name")
    with name.blamed():
        kind = TASKS.find(name.text())
    entries = {
        k: given for k, given in entries.items() if k in kind.model_fields or not given.if_known
    }
    defaults = {k: replace(item, value=flattened(v)) for k, v in default_files([kind]).items()}
    return normalise(name.text()), read_options(kind, defaults | entries, item)


def default_files(kinds: Sequence[type[Options]]) -> dict[str, str | list[str]]:
    """Return, by option, the files that are here and that `Path` options name by default.

    They count as if the space had named them. An option is left out if the `kinds` disagree on it.
    """
    defaults = defaultdict[str, list[Any]](list)
    for kind in kinds:
        for name in kind.path_options():
            field = kind.model_fields[name]
            takes_others = field.default_factory_takes_validated_data
            defaults[name].append(
                None if takes_others else field.get_default(call_default_factory=True)
            )
    found: dict[str, str | list[str]] = {}
    for name, (default, *others) in defaults.items():
        is_list = isinstance(default, list | tuple)
        paths = default if is_list else [default]
        are_here = all(isinstance(p, Path) and p.is_absolute() and is_here(p) for p in paths)
        if paths and are_here and all(other == default for other in others):
            texts = [str(path.resolve()) for path in paths]
            found[name] = texts if is_list else texts[0]
    return found


def read_value(options: type[Options], name: str, item: Item) -> Any:
    with item.blamed():
        options.check_name(name)
        if options.is_open(name):
            item.check_not_missing()
            copies = copies_named_by(item, item.stored.copies)
            value = options.parse_value(name, replace_paths(item.plain(), copies))
            return options.with_paths(name, value, os.path.abspath, item.folder)
        trained = trained_parameters(options).get(name)
        if trained and trained.is_name(item.text()) and not item.path().exists():
            return item.text()
        is_file = str(item.value).endswith(options.file_endings.get(name, ()))
        if not (trained or is_file or (name in options.path_options() and item.value is not None)):
            return options.parse_value(name, item.plain())
        if options.holds_list(name):
            given = options.unflattened(name, item.plain())
            listed = given if isinstance(given, list) else [given]
            return [_existing_path(replace(item, value=path)) for path in listed]
        return _existing_path(item)


def _existing_path(item: Item) -> str:
    if item.must_be_here and not item.path().exists():
        raise InputError(f"There is no file or folder {item.path()}.")
    return str(item.path())


def read_choices(settings: type[Settings], name: str, item: Item) -> list[Any]:
    """Read the values that a sampler's parameter may take, without repeats.

    For a parameter that holds a list, a flat list is one value.
    """
    with item.blamed():
        settings.check_name(name)
    choices = item.listed()
    takes_list = name in settings.list_parameters or settings.holds_list(name)
    values = (settings.unflattened(name, choice.value) for choice in choices)
    if takes_list and not any(isinstance(value, list) for value in values):
        choices = [item]
    return list(dict.fromkeys(flattened(read_value(settings, name, choice)) for choice in choices))


def read_options(options: type[Options], entries: Mapping[str, Item], parent: Item) -> Any:
    values = {name: read_value(options, name, item) for name, item in entries.items()}
    with parent.blamed():
        return options.combine(values)
