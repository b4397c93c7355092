"""`workers.ray: false`, and batches that are what they say."""

import json
import re
import subprocess
import sys

import pytest

import search
from runners import InputError
from search.results.view import view_of
from search.space.load import load_space
from tests.support import environment, run_search

OUTPUTS = ["label", "split", "example", "output", "tokens", "forward_passes", "correct"]
NOTEBOOK = """
import sys
sys.modules["ray"] = None  # any import of it now fails
import runners, search
from runners.samplers import SAMPLERS, Settings, sampler

class Mine(Settings):
    pass

@sampler("mine", Mine)
def decode(canvas, settings):
    answer = slice(0, 64)
    canvas.commit(answer, canvas.masked(answer), canvas.predict(canvas.full_pass(answer)))

def launch(*more):
    small = ["samplers={mine: {}}", "search={examples: 2, confirm: 0}", "baselines={}"]
    return search.launch("prefix_scan_arithmetic", overrides=[*small, *more], out="run")

print(launch("workers.ray=false").decodes().forward_passes.tolist())
try:
    launch()
except runners.InputError as error:
    print(error)
"""
SPY = """
from pathlib import Path
from runners.samplers import SAMPLERS, sampler

class Spied(SAMPLERS["llada"].settings):
    broken: bool = False

@sampler("spied", Spied)
def decode(canvas, settings):
    with Path("batches").open("a") as file:
        print(len(canvas.answer), file=file)
    1 / (not settings.broken)
    SAMPLERS["llada"].decode(canvas, settings)
"""


def test_it_gives_the_results_of_ray_workers(finished_run, tmp_path):
    overrides = ["workers.ray=false", "samplers={llada: {steps: 1}}"]
    overrides += ["search.examples=16", "search.confirm=24"]
    run = search.launch("prefix_scan_arithmetic", overrides=overrides, out=tmp_path)
    ours, theirs = (r.decodes() for r in (run, search.load_run(finished_run.folder)))
    ours, theirs = (d[d.trial.isna()][OUTPUTS].reset_index(drop=True) for d in (ours, theirs))
    assert len(ours) == 2 * (16 + 24)
    assert ours.equals(theirs)
    assert view_of(run.folder).provenance["Host CPU"] in view_of(run.folder).conditions.device


def test_a_sampler_defined_in_a_cell_runs_where_ray_is_not_installed(tmp_path):
    command = [sys.executable, "-c", NOTEBOOK]
    said = subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True)
    assert said.startswith("[1, 1]\n")
    assert "Set workers.ray: false" in said


def test_every_batch_is_whole_and_a_plugins_error_has_its_line(tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    space = {
        "plugins": ["spy.py"],
        "model": "builtin",
        "task": "arithmetic",
        "samplers": {"spied": {"steps": [1, 2, 4, 8], "broken": [False, True]}},
        "search": {"examples": 30, "confirm": 5, "finalists": 2},
        "workers": {"batch_size": 12, "ray": False},
    }
    (tmp_path / "space.yaml").write_text(json.dumps(space))
    run_search("launch", "space.yaml", "--out", "run", cwd=tmp_path)
    assert set((tmp_path / "batches").read_text().split()) == {"12"}
    run = search.load_run(tmp_path / "run")
    trials, decodes = run.trials(), run.decodes()
    assert set(trials.examples[trials.error.isna()]) <= {12, 24, 30}
    assert set(decodes.query("split == 'confirm'").groupby("trial").size()) == {5}
    assert all(re.search(r"spy\.py:12: ZeroDivisionError", e) for e in trials.error.dropna())
    assert trials.error.count() == 4


def test_what_needs_ray_is_refused_without_it(tmp_path):
    with pytest.raises(InputError, match="there is one worker"):
        load_space("prefix_scan_arithmetic", ["workers={ray: false, count: 2}"])
    with pytest.raises(InputError, match="names a Ray cluster"):
        search.launch("dflash", overrides=["workers.ray=false"], out=tmp_path, address="auto")
