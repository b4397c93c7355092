"""What drafters, indicators and adapters carry with them, and how a run keeps hold of them."""

import json
import shutil

import pytest
import torch
import yaml
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import runners
import search
from runners.models import trained
from runners.models.checkpoint import BUILTIN
from runners.models.indicator.files import INDICATOR, indicator_bytes, read_indicator
from runners.samplers import SAMPLERS
from runners.tasks import TASKS
from runners.tasks.prompts import first_problems
from runners.training.indicator.threshold import choose_threshold
from search.space.model import open_backends
from search.space.plan import load_plan
from tests.dashboards.support import command
from tests.runners.models.test_saved_checkpoints import saved
from tests.support import DATA


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Return a function that makes files the newest commit of someone/files, offline."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub" / "models--someone--files"

    def commit(digit, *files):
        (snapshot := repository / "snapshots" / (digit * 40)).mkdir(parents=True)
        for file in files:
            shutil.copy(file, snapshot)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(digit * 40)
        trained._download.cache_clear()  # as in a new process

    yield commit
    trained._download.cache_clear()


def test_a_hub_drafter_keeps_its_commit_on_resuming_and_in_the_chosen_setting(publish, tmp_path):
    drafters = BUILTIN["builtin"].parent
    space = {
        "model": "builtin_causal",
        "task": {"name": "arithmetic", "gen_length": 24},
        "samplers": {"dflash": {"drafter": "someone/files", "block_size": 4}},
        "search": {"strategy": "grid", "examples": 1, "confirm": 2, "timing": "measured"},
        "workers": {"ray": False},
    }
    publish("1", *(drafters / "builtin_drafter").iterdir())
    first = search.launch(space, out=tmp_path / "run").results()
    publish("2", *(drafters / "builtin_drafter_long").iterdir())
    for _ in range(2):
        chosen = yaml.safe_load(command("pareto", tmp_path / "run", "--format", "yaml"))
        assert chosen["samplers"]["dflash"]["drafter"] == "someone/files@" + "1" * 40
        resumed = search.launch(space, out=tmp_path / "run").results()
        assert resumed["tokens_per_second"].tolist() == first["tokens_per_second"].tolist()


def test_an_indicator_carries_its_default_threshold(publish, tmp_path):
    def default(indicator):
        return SAMPLERS["ni"].settings.parse({"indicator": indicator}).indicator_threshold

    assert (default("builtin"), default("builtin_worksheet")) == (0.89, 0.5)
    stored, file = read_indicator(INDICATOR.builtin), tmp_path / "own.safetensors"
    origin = stored.origin.model_copy(update={"threshold": 0.0})
    file.write_bytes(indicator_bytes(stored.network, origin))
    assert default(file) == 0
    publish("1", file)
    model = runners.load_model("builtin")
    for sampler, piece in (("ni", {}), ("unmask", {"rule": "ni"})):
        passes = [
            runners.generate(
                model, "a = 1", sampler, gen_length=16, indicator=own, **piece
            ).forward_passes
            for own in (file, "someone/files", "builtin")
        ]
        assert passes[0] == passes[1] == 1 < passes[2]


def test_training_chooses_the_lowest_threshold_that_keeps_the_score():
    model, task = runners.load_model("builtin_worksheet"), TASKS["worksheet"]()
    problems = first_problems(task, model.info, task.training_examples(50), None)
    file = INDICATOR.shipped("builtin_worksheet")
    assert choose_threshold(model, task, problems, file, 64, 50) == 0.5
    assert choose_threshold(model, task, problems[:5], file, 64, 50) == 0.89


def test_a_full_vocabulary_eagle3_drafter_borrows_the_targets_head(tmp_path):
    model = runners.load_model(DATA / "dflash" / "target")
    head = model.network.head.weight

    def drafter(name, own):
        def change(tensors):
            dropped = ("lm_head.weight", "d2t", "t2d")
            return {key: t for key, t in tensors.items() if key not in dropped} | own

        return saved(
            "eagle3/drafter_specforge", tmp_path / name, change, draft_vocab_size=len(head)
        )

    options = {"gen_length": 32, "stop_token_ids": []}
    borrowed, copied, other = (
        runners.generate(model, [5, 6, 7, 8], "eagle3", drafter=folder, **options)
        for folder in (
            drafter("borrowed", {}),
            drafter("copied", {"lm_head.weight": head.clone()}),
            drafter("other", {"lm_head.weight": -head}),
        )
    )
    assert borrowed.acceptance_lengths == copied.acceptance_lengths != other.acceptance_lengths


def test_an_adapter_with_added_tokens_is_refused_with_the_way_on(tmp_path):
    folder = saved("dream", tmp_path / "adapted")
    head = load_file(folder / "model.safetensors")["lm_head.weight"]
    larger = {"base_model.model.lm_head.weight": torch.cat([head, head[:4]])}
    save_file(larger, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "lora_alpha": 8}))
    with pytest.raises(runners.InputError, match="vocabulary was resized, merge it with PEFT"):
        runners.load_model(folder)


def test_thinking_turns_itself_on_for_a_template_that_always_thinks(tmp_path):
    folder = shutil.copytree(BUILTIN["builtin_causal"], tmp_path / "thinker")
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }} <think>")

    def thinks(model, **options):
        task = {"name": "arithmetic", **options}
        space = load_plan({"model": model, "task": task, "samplers": {"autoregressive": {}}}, ())
        return open_backends(space)[0].task.thinking

    assert thinks(str(folder))
    assert not thinks(str(folder), thinking=False)
    assert not thinks(str(folder), chat=False)
    assert not thinks("builtin_causal")
