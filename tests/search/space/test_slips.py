"""Slips in a space that must not pass for something else."""

import json

import pandas as pd
import pytest

import search
from runners import InputError
from search.results.charts import results_chart
from search.space.load import load_space
from tests.dashboards.support import command

BASE = ["model=builtin", "task=arithmetic", "samplers.llada={}"]
NAMES = ["series", "group", "row", "note"]
PLUGIN = f"""
from pydantic import create_model
from runners.samplers import SAMPLERS, sampler

fields = dict.fromkeys({NAMES}, (str, "mine"))
Mine = create_model("Mine", __base__=SAMPLERS["llada"].settings, **fields)
sampler("mine", Mine)(lambda canvas, settings: SAMPLERS["llada"].decode(canvas, settings))
"""


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("samplers.llada.block_length=8", "Did you mean 'block_size'"),
        ("samplers.llada.max_new_tokens=8", "Did you mean 'gen_length'"),
        ("samplers.dream.block_length=8", "Our name for it is 'block_size', which is no key here"),
        ("task={name: gsm8k, num_fewshot: 3}", "Did you mean 'shots'"),
        ("num_fewshot=3", "Our name for it is 'task.shots'"),
    ],
)
def test_a_published_scripts_name_gets_ours_as_the_hint(override, hint):
    with pytest.raises(InputError, match=hint):
        load_space(None, [*BASE, override])


def test_removing_an_entry_that_is_not_there_adds_none(caplog):
    space = load_space(None, [*BASE, "samplers.scan=null", "baselines.llada=null"])
    assert ([entry.label for entry in space.samplers], space.baselines) == (["llada"], [])
    assert "samplers.scan=null changes nothing" in caplog.text


def test_a_scan_plan_that_is_too_large_is_refused_with_the_limit():
    with pytest.raises(InputError, match="limit of 512"):
        load_space("prefix_scan_arithmetic", ["task.gen_length=65536"]).domain()


def test_a_plugins_parameters_keep_their_values_in_exports_and_figures(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    space = {"model": "builtin", "task": "arithmetic", "plugins": ["mine.py"]}
    space["samplers"] = {"mine": {"steps": 1, "series": ["a", "b"], "group": ["c", "d"]}}
    space |= {
        "search": {"strategy": "grid", "examples": 2, "confirm": 0},
        "workers": {"ray": False},
    }
    (tmp_path / "space.yaml").write_text(json.dumps(space))
    run = search.launch(tmp_path / "space.yaml", out=tmp_path / "run")
    command("pareto", run.folder, "--all", "-o", tmp_path / "pareto.csv")
    command("table", run.folder, "-o", tmp_path / "table.csv")
    chart = results_chart([run.folder], "pareto", None, None, "group")
    assert {"Group c", "Group d"} <= set(chart.legend)
    tables = [pd.read_csv(tmp_path / f"{name}.csv") for name in ("pareto", "table")]
    for table in [*tables, chart.data]:
        assert set(table["model"]) == {"builtin"}
    for table in [*tables, chart.data, run.decodes()]:
        assert set(table["series"]) <= {"a", "b"} and set(table["group"]) <= {"c", "d"}
        assert set(table[sorted(set(NAMES) - {"series", "group"})].stack()) == {"mine"}
