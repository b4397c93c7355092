"""`tokens_fed`, from the pass log to the exports and replay."""

import json

import pytest

import runners
import search
from runners import InputError
from search.replay.recorded import read_decodes, table_of
from search.results.charts import results_chart
from search.results.recommend import recommend
from search.results.run import snapshot_of
from search.space.sections import SelectSection
from tests.dashboards.support import command
from tests.search.store.support import copy_run

PLUGIN = """
from runners.samplers import SAMPLERS, sampler

class Mine(SAMPLERS["llada"].settings):
    tokens_fed: int = 7

sampler("mine", Mine)(lambda canvas, settings: SAMPLERS["llada"].decode(canvas, settings))
"""


def launch(folder, **sections):
    space = {"model": "builtin", "task": "arithmetic", "workers": {"ray": False}}
    space["search"] = {"strategy": "grid", "examples": 4, "confirm": 2}
    folder.mkdir(exist_ok=True)
    (folder / "space.yaml").write_text(json.dumps(space | sections))
    return search.launch(folder / "space.yaml", out=folder / "run")


def replayed(run):
    command("export", run.folder, "--examples", "-o", run.folder / "decodes.csv")
    return table_of(read_decodes(run.folder / "decodes.csv")).domain


def test_it_sums_the_passes_whatever_the_batch_and_is_no_parameter(builtin, tmp_path):
    run = launch(
        tmp_path,
        samplers={"llada": {"steps": [2, 4]}},
        objectives=["accuracy", "tokens_fed"],
        workers={"ray": False, "batch_size": 4},
    )
    with snapshot_of(run.folder) as snapshot:
        decodes = run.decodes().merge(snapshot.examples())
    lengths = decodes.prompt.map(lambda prompt: len(builtin.info.encode(prompt, None)))
    assert lengths.nunique() > 1
    assert list(decodes.tokens_fed) == list(decodes.steps * (lengths + decodes.gen_length))
    searched = decodes.query("split == 'search'")
    assert list(run.trials().tokens_fed) == list(searched.groupby("trial").tokens_fed.mean())
    assert list(replayed(run).axes["llada"]) == ["steps"]
    reordered = run.decodes().iloc[:, ::-1]
    assert list(table_of(reordered).domain.axes["llada"]) == ["steps"]


def test_a_drafters_passes_do_not_count(builtin_causal):
    out = runners.generate(builtin_causal, "a = 47", "dflash", drafter="builtin", gen_length=16)
    drafted = sum(shape.fed for shape in out.passes if shape.kind == "draft")
    assert 0 < drafted == sum(shape.fed for shape in out.passes) - out.tokens_fed


def test_it_is_unknown_in_format_1_and_nothing_is_chosen_by_it(tmp_path):
    run = search.load_run(copy_run("format1/raced", tmp_path))
    for table in (run.decodes(), run.trials(), run.results()):
        assert table.tokens_fed.isna().all()
    with snapshot_of(run.folder) as snapshot, pytest.raises(InputError, match="not recorded"):
        recommend(snapshot, SelectSection(weights={"tokens_fed": 1}))
    with pytest.raises(InputError, match="not recorded"):
        results_chart([run.folder], "pareto", "tokens_fed", None, None)
    overrides = ["workers.ray=false", "objectives=[accuracy, tokens_fed]"]
    with pytest.raises(InputError, match="not recorded"):
        search.launch(run.folder / "space.yaml", overrides=overrides, out=run.folder)


def test_a_plugins_parameter_of_that_name_is_refused(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    sections = {"plugins": ["plugin.py"], "samplers": {"mine": {"steps": 1, "tokens_fed": [3, 5]}}}
    with pytest.raises(InputError, match="Rename the parameter"):
        launch(tmp_path, **sections)
