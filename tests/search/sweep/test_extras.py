"""A plugin's own numbers, from its sampler and its task to the tables and figures."""

import json

import pytest

import search
from runners import InputError
from search.replay.recorded import table_of
from search.results.view import view_of
from search.space.load import load_space
from tests.dashboards.support import command, plotted

PLUGIN = """
from runners import Extra
from runners.samplers import SAMPLERS, sampler
from runners.tasks import TASKS, task

class Counted(SAMPLERS["llada"].settings):
    report: str = "effort"

@sampler("counted", Counted, extras=[Extra("effort", "Effort $", unit="joules", better="lower")])
def decode(canvas, settings):
    SAMPLERS["llada"].decode(canvas, settings)
    canvas.report(settings.report, [settings.steps / 3] * len(canvas.answer))

@task("measured", extras=[Extra("letters", "Letters")])
class Measured(TASKS["arithmetic"]):
    def score_extras(self, output, reference):
        return {"letters": len(output)}
"""
SPACE = {
    "plugins": ["plugin.py"],
    "model": "builtin",
    "task": "measured",
    "samplers": {"counted": {"steps": [1, 2, 8, 16], "report": ["effort", "other"]}},
    "baselines": {"llada": {"steps": 4}},
    "objectives": ["accuracy", "extra.effort"],
    "search": {"examples": 4, "confirm": 4},
    "workers": {"ray": False, "batch_size": 2},
}


@pytest.fixture
def space(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "space.yaml").write_text(json.dumps(SPACE))
    return tmp_path / "space.yaml"


def test_extras_are_searched_exported_and_drawn(space, tmp_path):
    run = search.launch(space, out=tmp_path / "run")
    decodes, trials, results = run.decodes(), run.trials(), run.results()
    own = decodes[decodes.sampler == "counted"]
    assert list(own["extra.effort"]) == list(own.steps / 3)
    assert list(decodes["extra.letters"]) == list(decodes.output.str.len())
    assert decodes["extra.effort"].isna().equals(decodes.sampler == "llada")
    assert set(trials.error.dropna()) == {"The extra 'effort' is declared but not reported."}
    assert run.pareto()["extra.effort"].min() == pytest.approx(1 / 3)
    assert results["extra.letters_low"].le(results["extra.letters"]).all()
    assert not any("extra" in name for name in table_of(decodes).domain.points[0].parameters)

    assert view_of(run.folder).metrics["extra.effort"].axis_label == "Effort $ (joules)"
    assert "Effort $ (joules)" in command("pareto", run.folder, "--weight", "extra.effort=1")
    assert "extra.letters" in plotted(tmp_path, run.folder, "--x", "extra.letters")


def test_an_objective_must_be_reported_by_every_searched_sampler(space):
    with pytest.raises(InputError, match=r"'dream' does not report extra\.effort"):
        load_space(space, ["samplers.dream={}"])
    with pytest.raises(InputError, match=r"Did you mean 'extra\.effort'"):
        load_space(space, ["objectives=extra.efort"])
