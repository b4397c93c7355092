"""Reading a matrix, a dict, and overrides that change the task or change nothing."""

import re
from pathlib import Path

import numpy as np
import pytest

from runners import InputError
from search.space.cells import in_earlier_folders
from search.space.load import load_space
from search.space.plan import load_plan
from tests.support import ROOT

BASE = {"model": "builtin", "task": "arithmetic", "samplers": {"fast_dllm": {"block_size": 8}}}
TASKS = ["gsm8k", {"name": "humaneval", "search.confirm": 82}]


def matrix(axes, *overrides, **sections):
    return load_plan(BASE | {"matrix": axes} | sections, overrides)


def test_each_combination_is_a_space_in_a_folder_of_its_own():
    plan = matrix({"search.seed": [3, 4], "task": TASKS, "task.gen_length": [32, 64]})
    assert [cell.name for cell in plan.cells][:3] == [
        "gsm8k,gen_length=32,seed=3",
        "gsm8k,gen_length=32,seed=4",
        "gsm8k,gen_length=64,seed=3",
    ]
    last = plan.spaces[-1]
    assert (len(plan.cells), last.task_name, last.search.seed) == (8, "humaneval", 4)
    assert (last.samplers[0].fixed["gen_length"], last.search.confirm) == (64, 82)
    assert (plan.spaces[0].search.confirm, last.search.frontiers) == ("auto", "each")


def test_an_option_goes_to_the_tasks_that_have_it_but_data_stays_with_its_own(tmp_path):
    task = {"name": "gsm8k", "data": tmp_path, "template": "cot", "gen_length": 32}
    plan = matrix({"task": TASKS}, "task.allow_code_execution=true", task=task)
    gsm8k, humaneval = (space.task for space in plan.spaces)
    assert (gsm8k.data, gsm8k.template) == (tmp_path, "cot")
    assert (humaneval.data, humaneval.gen_length, humaneval.allow_code_execution) == (
        None,
        32,
        True,
    )


def test_an_override_narrows_a_key_and_never_flattens_one():
    axes = {"task": TASKS, "task.gen_length": [32, 64], "search.seed": [0, 1]}
    plan = matrix(axes, "task=humaneval", "matrix.task.gen_length=[16]", "search={examples: 2}")
    assert [cell.name for cell in plan.cells] == [f"humaneval,gen_length=16,seed={n}" for n in "01"]
    assert [(s.search.seed, s.search.examples) for s in plan.spaces] == [(0, 2), (1, 2)]
    assert matrix(axes, "task=humaneval").spaces[0].search.confirm == 82
    assert matrix(axes, "matrix=null").task_name == "arithmetic"


def test_keys_that_tune_on_leaves_out_are_tuned_apart_but_for_the_seed():
    axes = {"task": TASKS, "task.gen_length": [32, 64], "search.seed": [0, 1]}
    cells = matrix(axes, tune_on={"task": "humaneval"}).cells
    assert {cell.tuned_on for cell in cells} == {
        f"humaneval,gen_length={n},seed=0" for n in (32, 64)
    }
    assert sum(cell.is_tuned_elsewhere for cell in cells) == 6


def test_values_with_one_name_get_folders_apart_and_a_cell_keeps_its_folder():
    twins = matrix({"task": [{"name": "gsm8k", "shots": n} for n in (0, 5)]})
    assert [cell.name for cell in twins.cells] == ["gsm8k_shots=0", "gsm8k_shots=5"]
    before = matrix({"task": TASKS}).cells
    wider = in_earlier_folders(matrix({"task": TASKS, "search.seed": [1, 0]}).cells, before)
    assert [cell.name for cell in wider][:2] == ["gsm8k,seed=1", "gsm8k"]


@pytest.mark.parametrize(
    ("axes", "sections", "message"),
    [
        ({"seed": [0, 1]}, {}, "matrix.seed: Expected a key of a space"),
        ({"search.sed": [0, 1]}, {}, "Did you mean 'seed'"),
        ({"task.gen_length": []}, {}, "has no values"),
        ({"task.gen_length": [32, 32]}, {}, "listed twice"),
        ({"task": TASKS, "task.name": ["mbpp"]}, {}, "given twice"),
        ({"task": TASKS}, {"task": {"shotz": 1}}, "No task of the matrix has 'shotz'"),
        ({"task": TASKS}, {"tune_on": {"task": "mbpp"}}, "values: gsm8k, humaneval"),
        ({"task": TASKS}, {"tune_on": {"model": "builtin"}}, "no key 'model'"),
        ({"search.seed": range(2000)}, {}, "2,000 cells"),
    ],
)
def test_a_bad_matrix_is_named(axes, sections, message):
    with pytest.raises(InputError, match=message):
        matrix(axes, **sections)


def test_a_dict_takes_python_values_and_extends_a_space():
    entry = {"threshold": np.linspace(0.5, 1, 2), "block_size": (8, np.int64(16))}
    space = load_space(
        {"extends": "prefix_scan_arithmetic", "samplers": {"scan": entry}, "model": Path("builtin")}
    )
    assert space.samplers[0].axes["threshold"].values == (0.5, 1)
    assert len(space.baselines) == 2
    with pytest.raises(InputError, match=r"^samplers.scan.treshold: Unknown key"):
        load_space(BASE | {"samplers": {"scan": {"treshold": 1}}})
    with pytest.raises(InputError, match="holds a function"):
        load_space(BASE | {"task": matrix})


@pytest.mark.parametrize(
    ("overrides", "notice"),
    [
        (["samplers.fast_dllm.block_size=8"], "block_size=8 changes nothing"),
        (["search.trials=5", "search={}"], "search.trials=5 changes nothing"),
        (["samplers.fast_dllm.gen_length=64", "task.gen_length=128"], "still decodes at 64"),
        (["task.gen_length=128", "search.trials=5", "search.trials=5"], None),
    ],
)
def test_an_override_that_changes_nothing_says_so(overrides, notice, caplog):
    load_plan(BASE, overrides)
    assert notice in caplog.text if notice else "gen_length" not in caplog.text


def test_another_task_or_model_sheds_what_belonged_to_the_first(tmp_path, caplog):
    task = {"name": "file", "data": tmp_path, "scorer": "number", "gen_length": 32}
    model = {"path": "lab/first", "revision": "abc", "dtype": "float16"}
    space = load_plan(
        BASE | {"task": task, "model": model}, ["task.name=gsm8k", "model.path=lab/b"]
    )
    assert (space.task.data, space.task.gen_length) == (None, 32)
    assert (space.model.revision, space.model.dtype) == (None, "float16")
    assert "task.data was file's" in caplog.text
    with pytest.raises(InputError, match="Unknown key 'scorer'"):
        load_plan(BASE, ["task.scorer=number", "task.name=gsm8k"])


def test_the_manuals_files_for_comparing_methods_load(tmp_path):
    page = (ROOT / "docs" / "spaces.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    plan = load_plan(tmp_path / "paper.yaml")
    assert "gen_length=128,seed=1" in [cell.name for cell in plan.cells if cell.is_tuned_elsewhere]
    assert len(plan.spaces[0].domain().distinct) == 8
