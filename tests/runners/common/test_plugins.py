"""The examples in docs/extending.md, taken from the page itself, and how plugins are loaded."""

import pickle
import re
import subprocess
import sys

import pytest
import torch

import runners
from runners import InputError
from runners.common.plugins import Plugin
from runners.common.registry import Registry
from runners.generation import decode_batch
from runners.samplers import SAMPLERS
from search import launch, load_run
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from tests.support import DATA, IN_PROCESS, ROOT, environment, run_search

SMALL = [f"model={DATA / 'llada'}", "search.examples=2", "search.confirm=2", "workers.count=1"]


def write_examples(folder):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    for source, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", page, re.DOTALL):
        (folder / name).write_text(source)
    return folder


def test_the_examples_run_on_workers_and_an_edit_reuses_no_rows(tmp_path):
    write_examples(tmp_path)

    def launch(*more):
        run_search("launch", "mine.yaml", *(f"--set={s}" for s in SMALL), *more, cwd=tmp_path)
        run = load_run(tmp_path / "runs" / "mine")
        assert not run.trials()["error"].any()
        decodes = run.decodes().query("split == 'search'")
        return [decodes[decodes["sampler"] == name] for name in ("entropy_bounded", "scan")]

    bounded, scan = launch()
    assert set(bounded["gamma"]) == {0.01, 0.1, 1.0}
    assert set(scan["topology"]) == {"ripple", "sklansky"}
    assert all(re.fullmatch("[a-z]{5}", name) for name in bounded["example"])
    assert bounded["forward_passes"].min() > 2

    pieces = load_run(tmp_path / "runs" / "mine").trials().query("sampler == 'unmask'")
    assert list(pieces["extra.stable"].notna()) == [True, False]

    plugin = tmp_path / "entropy_bounded.py"
    plugin.write_text(plugin.read_text().replace("count = 1 +", "count = 8 +"))
    edited, same_scan = launch(IN_PROCESS)
    assert list(edited["forward_passes"]) == [2] * len(bounded)
    assert sorted(same_scan["seconds"]) == sorted(scan["seconds"])


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_example_of_a_cache_by_hand_equals_the_piece(tmp_path, family, request):
    Plugin.find("by_hand.py", write_examples(tmp_path)).load()
    model, shared = request.getfixturevalue(family), {"gen_length": 16, "block_size": 4}
    mine = runners.generate(model, [5, 9, 33], "my_prefix", **shared)
    piece = runners.generate(model, [5, 9, 33], "unmask", rule="quota", cache="prefix", **shared)
    assert (mine.token_ids, mine.passes) == (piece.token_ids, piece.passes)


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_example_pieces_work_together_in_a_batch(tmp_path, family, request):
    Plugin.find("my_pieces.py", write_examples(tmp_path)).load()
    model, unmask = request.getfixturevalue(family), SAMPLERS["unmask"]
    pieces = {"rule": "stable", "cache": "nearby", "order": "backwards", "floor": 0.2, "reach": 2}
    settings, prompts = unmask.settings.parse(pieces | {"gen_length": 24}), [[5, 9, 33], [7]]
    for prompt, out in zip(
        prompts, decode_batch(model, prompts, unmask, settings, [0, 0]), strict=True
    ):
        (alone,) = decode_batch(model, [prompt], unmask, settings, [0])
        assert (out.token_ids, out.extras) == (alone.token_ids, alone.extras)
        assert out.global_passes == 3
        assert out.extras["extra.stable"] > 0


def test_the_example_of_extras_reports_both(tmp_path):
    space = """
    plugins: [lengths.py]
    model: builtin
    task: terse
    samplers: {at_once: {gen_length: [8, 16]}}
    search: {examples: 2, confirm: 0}
    """
    (write_examples(tmp_path) / "extras.yaml").write_text(space)
    overrides = [IN_PROCESS.removeprefix("--set="), "constraints={extra.length: {max: 200}}"]
    decodes = launch(tmp_path / "extras.yaml", overrides=overrides, out=tmp_path / "run").decodes()
    assert list(decodes["extra.length"]) == list(decodes.output.str.len())
    assert decodes["extra.confidence"].between(0, 1, inclusive="right").all()


@pytest.mark.parametrize("gamma", [0.0, 1.0, 4.0, 1000.0])
def test_the_entropy_bounded_sampler_follows_its_rule(tmp_path, llada, gamma):
    Plugin.find("entropy_bounded.py", write_examples(tmp_path)).load()
    prompt, length, mask = [5, 9, 33], 8, llada.info.mask_id

    tokens, passes = torch.tensor([prompt + [mask] * length]), 0
    positions = llada.network.encode_positions(torch.arange(tokens.shape[1])[None])
    while masked := [p for p, token in enumerate(tokens[0]) if token == mask]:
        logits = llada.network.logits(llada.network(tokens, positions))[0]
        entropy = torch.distributions.Categorical(logits=logits).entropy().tolist()
        ranked = sorted(masked, key=entropy.__getitem__)
        prefixes = [[entropy[p] for p in ranked[:n]] for n in range(1, len(ranked) + 1)]
        for position in ranked[: max(len(e) for e in prefixes if sum(e) - max(e) <= gamma)]:
            tokens[0, position] = logits[position].argmax()
        passes += 1

    method = SAMPLERS.find("entropy_bounded")
    settings = method.settings.parse({"gen_length": length, "gamma": gamma})
    result, _ = decode_batch(llada, [prompt, [7] * 6], method, settings, [0, 0])
    assert (result.token_ids, result.forward_passes) == (tokens[0, 3:].tolist(), passes)


def test_editing_a_topology_or_a_task_changes_what_rows_are_stored_under(tmp_path):
    def keys_after(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        workload = prepare_sweep(load_space(tmp_path / "mine.yaml", SMALL))
        configs = {p.parameters.get("topology"): p.config for p in workload.domain.points}
        return configs["ripple"], configs["sklansky"], workload.problems["search"][0].scorer

    write_examples(tmp_path)
    first = keys_after("ripple.py", "", "")
    second = keys_after("ripple.py", "target - 1", "0")
    third = keys_after("reversal.py", "output.strip() == reference", "reference in output")
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, True, True]
    assert [a == b for a, b in zip(second, third, strict=True)] == [True, True, False]


FILLER = """
from runners.samplers import Settings, sampler
from filler_helper import TOKEN

class FillerSettings(Settings):
    unused: int = 0

@sampler("filler", FillerSettings)
def decode(canvas, settings):
    canvas.answer[:] = TOKEN
"""


def write_filler(folder, token):
    (folder / "filler.py").write_text(FILLER)
    (folder / "filler_helper.py").write_text("from filler_token import TOKEN")
    (folder / "filler_token.py").write_text(f"TOKEN = {token}")
    return Plugin.find("filler", folder)


def test_editing_a_file_that_a_plugin_imports_gives_a_new_version(tmp_path, llada):
    versions = set()
    for token in (3, 4):
        write_filler(tmp_path, token).load()
        versions.add(SAMPLERS.find("filler").version)
        assert runners.generate(llada, [1], "filler", gen_length=2).token_ids == [token, token]
    assert len(versions) == 2


def test_a_plugin_loads_in_another_process_after_its_files_have_changed(tmp_path):
    plugin = write_filler(tmp_path, 3)
    (tmp_path / "filler.py").write_text("# emptied while the sweep runs")
    (tmp_path / "filler_token.py").unlink()
    script = (
        "import pickle, sys; pickle.load(sys.stdin.buffer).load()\n"
        "print(sys.modules['filler_helper'].TOKEN)"
    )
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, input=pickle.dumps(plugin), env=environment()) == b"3\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"Cannot read plugin .*bad\.py: No such file"),
        ({"bad": "\n\ndef broken(:"}, r"SyntaxError.*line 3"),
        ({"bad": "\nimport not_installed"}, r"bad\.py:2: ModuleNotFoundError"),
        ({"bad": "raise SystemExit(0)"}, r"bad\.py:1: SystemExit"),
        ({"bad": "import bad_helper", "bad_helper": "\n1 / 0"}, r"bad_helper\.py:2: ZeroDivision"),
        ({"bad": "import random", "random": ""}, r"random\.py beside it has the name of another"),
    ],
)
def test_a_broken_plugin_is_reported_with_its_cause(tmp_path, files, message):
    for name, source in files.items():
        (tmp_path / f"{name}.py").write_text(source)
    with pytest.raises(InputError, match=message):
        Plugin.find("bad.py", tmp_path).load()


def test_a_plugins_settings_for_our_decode_function_are_part_of_its_version(tmp_path):
    versions = set()
    for steps in (2, 4):
        (tmp_path / "preset.py").write_text(
            "from runners.samplers import SAMPLERS, sampler\n"
            f"class Preset(SAMPLERS['llada'].settings):\n    steps: int = {steps}\n"
            "sampler('preset', Preset)(SAMPLERS['llada'].decode)"
        )
        Plugin.find("preset.py", tmp_path).load()
        versions.add(SAMPLERS["preset"].version)
    assert len(versions | {SAMPLERS["llada"].version}) == 3


CELL = """
from runners.samplers import Settings, sampler
TOKENS = {"usual": 3}

class Cell(Settings):
    @property
    def bias(self):
        return 0

def token():
    return TOKENS["usual"]

@sampler("cell", Cell)
def decode(canvas, settings):
    canvas.answer[:] = token() + settings.bias
"""


def test_a_sampler_in_a_notebook_cell_is_versioned_by_all_that_it_calls():
    def version_after(*cells):
        notebook = {"__name__": "a_notebook"}
        for cell in cells:
            exec(cell, notebook)
        return SAMPLERS["cell"].version

    first = version_after(CELL)
    assert version_after("unrelated = 1", "\n\n" + CELL) == first
    edits = [
        version_after(CELL.replace("+ settings", "- settings")),
        version_after(CELL.replace("return 0", "return 1")),
        version_after(CELL, "def token(): return 4"),
        version_after(CELL, "TOKENS['usual'] = 5"),
    ]
    assert len({first, *edits}) == 5


def test_a_plugins_name_replaces_a_built_in_one_with_a_warning(caplog):
    registry = Registry("sampler")
    registry.add("scan", "ours", "runners.samplers.scan")
    registry.add("scan", "theirs", "my_plugin")
    assert registry["scan"] == "theirs"
    assert "replaces the built-in one" in caplog.text
    with pytest.raises(InputError, match="already"):
        registry.add("scan", "a third", "other_plugin")
