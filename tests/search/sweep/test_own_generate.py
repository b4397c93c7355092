"""A user's own generate() is swept as a sampler."""

import re

import pytest
from huggingface_hub import snapshot_download

import runners
import search
from runners import InputError, Reply, RunError
from runners.models.checkpoint import BUILTIN
from runners.samplers import Settings
from tests.runners.models.test_trained_files import publish  # noqa: F401
from tests.support import ROOT, run_search

PLUGIN = """
import threading

import runners
from runners.samplers import Settings

class Effort(Settings):
    effort: int = 1

@runners.backend("mine", Effort)
class Mine:
    def __init__(self, path, device):
        assert (path, device) == ("a name/that only/it knows", "cpu")

    def generate(self, prompt, settings):
        if settings.effort == 3:
            raise ValueError("too hard")
        if settings.effort == 4:
            threading.Event().wait()
        return runners.Reply(prompt.upper() if settings.effort > 1 else "no")
"""


def space_with(reply, **sections):
    @runners.backend("mine", Settings)
    class Mine:
        def __init__(self, path, device):
            pass

        def generate(self, prompt, settings):
            return reply

    space = {"model": "builtin", "task": {"name": "arithmetic", "gen_length": 16}}
    return space | {"samplers": {"mine": {}}, "workers": {"ray": False}} | sections


def test_beside_our_engine_it_is_not_resumed_once_its_hub_model_has_moved(publish, tmp_path):  # noqa: F811
    space = space_with(Reply("4"), model="someone/files", baselines={"autoregressive": {}})
    publish("1", *BUILTIN["builtin_causal"].iterdir())
    for examples in (1, 2):
        search.evaluate(space, examples=examples, out=tmp_path / "run")
    publish("2", *BUILTIN["builtin_causal"].iterdir())
    with pytest.raises(InputError, match="has changed on the hub"):
        search.evaluate(space, examples=3, out=tmp_path / "run")


def test_it_runs_on_ray_and_its_errors_hangs_and_edits_are_a_plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    rows = (f"word {n},WORD {n}" for n in range(20))
    (tmp_path / "words.csv").write_text("\n".join(["prompt,answer", *rows]))
    (tmp_path / "words.yaml").write_text("""
        plugins: [mine.py]
        model: a name/that only/it knows
        task: {name: file, data: words.csv, scorer: exact}
        samplers: {mine: {effort: [1, 2, 3, 4]}}
        search: {strategy: grid, examples: 1, confirm: 4}
        workers: {count: 1, timeout: 0.5}""")
    run_search("launch", "words.yaml", cwd=tmp_path)
    run = search.load_run(tmp_path / "runs/words")
    errors = run.trials().set_index("effort")["error"]
    assert "mine.py:17: ValueError: too hard" in errors[3]
    assert "workers.timeout" in errors[4]
    (pick,) = run.results().query("recommended").itertuples()
    assert (pick.effort, pick.accuracy) == (2, 1)
    assert run.decodes()[["tokens", "forward_passes", "peak_memory"]].isna().all().all()

    (tmp_path / "mine.py").write_text(PLUGIN.replace("> 1", "> 0"))
    edited = ["workers.ray=false", "samplers.mine.effort=[1, 2]"]
    assert set(
        search.launch(tmp_path / "words.yaml", overrides=edited, out=run.folder).trials()[
            "accuracy"
        ]
    ) == {1}


def test_it_stands_beside_our_samplers_and_only_its_own_counts_are_empty(tmp_path):
    space = space_with(Reply("Answer: 1", passes=3), baselines={"llada": {"steps": 2}})
    space["search"] = {"examples": 2, "confirm": 2}
    run = search.launch(space, out=tmp_path)
    decodes = run.decodes().groupby("sampler")
    assert decodes["forward_passes"].max().to_dict() == {"llada": 2, "mine": 3}
    assert decodes["tokens"].count().to_dict() == {"llada": 4, "mine": 0}
    assert run.results()["speedup"].notna().all()
    assert (run.folder / "report.html").exists()


@pytest.mark.parametrize(
    ("reply", "sections", "error", "cause"),
    [
        ("text", {}, RunError, "must return runners.Reply"),
        (Reply("text", tokens=[5, 6]), {}, RunError, "tokens must be a count"),
        (Reply("text"), {"objectives": ["tokens_per_second"]}, RunError, "tokens was not recorded"),
        (Reply("text"), {"objectives": ["peak_memory"]}, InputError, "peak_memory was not"),
        (Reply("text"), {"workers": {"ray": False, "batch_size": 2}}, InputError, "must be 1"),
        (Reply("text"), {"model": {"path": "m", "dtype": "float16"}}, InputError, "no effect"),
    ],
)
def test_what_it_cannot_do_is_named(tmp_path, reply, sections, error, cause):
    with pytest.raises(error, match=cause):
        search.evaluate(space_with(reply, **sections), examples=2, out=tmp_path)


@pytest.mark.parametrize("name", ["model/checkpoints/last.pt", "scratch/last.msgpack"])
def test_other_weights_in_its_folder_are_refused(tmp_path, name):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/linked").symlink_to(tmp_path / "scratch")
    (weights := tmp_path / name).parent.mkdir()
    space = space_with(Reply("text"), model=str(tmp_path / "model"))
    weights.write_text("first")
    search.evaluate(space, examples=1, out=tmp_path / "model/run")
    search.evaluate(space, examples=2, out=tmp_path / "model/run")
    weights.write_text("second")
    with pytest.raises(InputError, match="weights changed"):
        search.evaluate(space, examples=2, out=tmp_path / "model/run")


def test_the_documented_example_writes_what_our_sampler_does_on_modernbert(tmp_path):
    try:
        snapshot_download("answerdotai/ModernBERT-base", allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"ModernBERT cannot be downloaded here: {type(error).__name__}")
    page = (ROOT / "docs" / "own_generate.md").read_text(encoding="utf-8")
    for source, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(source)
    (tmp_path / "text.txt").write_text("A baker sold twelve loaves of bread before noon.")
    small = [f"task.data={tmp_path / 'text.txt'}", "task.gen_length=2", "samplers.ours.steps=2"]
    run = search.evaluate(
        tmp_path / "ours.yaml", overrides=[*small, "workers.ray=false"], out=tmp_path / "o"
    )
    assert list(run.decodes()["output"]) == [" noon."] * 2
    assert "cut_off" not in run.results()  # A right answer to `recall` fills the length.
