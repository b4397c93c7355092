"""The table of methods says of each row what its run's verdict says."""

import json

import pytest

from dashboards.tables.methods import methods_display
from search.results.methods import methods_table
from search.results.view import view_of
from tests.dashboards.planted import plant_run
from tests.dashboards.support import EACH, command

# By the planted formula, a setting takes 20 x threshold + block_size / 2 passes.
ENTRIES = {
    "wrong": {"sampler": "fast_dllm", "block_size": 2, "threshold": 0.1},  # It is not searched.
    "quick": {"sampler": "fast_dllm", "block_size": 4, "threshold": [0.2, 0.9], "cache": "none"},
    "twin": {"sampler": "fast_dllm", "block_size": 4, "threshold": [0.2, 0.9], "cache": "dual"},
    "slow": {"sampler": "fast_dllm", "block_size": 32, "threshold": [0.2, 0.9]},
}


def plant(folder, *overrides):
    def chance(parameters):
        return (parameters.get("threshold") or 1) > 0.5

    overrides = [*EACH, f"samplers={json.dumps(ENTRIES)}", "select.max_drop=0.2", *overrides]
    return plant_run(folder, overrides, finalists=7, chance=chance)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("methods"), "constraints.forward_passes.max=60")


def by_name(table):
    return {row[0].order: dict(zip(table.titles, row, strict=True)) for row in table.rows}


def test_only_methods_that_meet_the_rule_are_bold_and_so_are_their_ties(run):
    rows = by_name(methods_display(methods_table([run.folder])))
    assert rows["wrong"]["Speed-up"].order > rows["quick"]["Speed-up"].order
    assert rows["twin"]["Speed-up"].order != rows["quick"]["Speed-up"].order
    for title in ("Passes", "s/example", "Speed-up"):
        assert [name for name, row in rows.items() if row[title].bold] == ["quick", "twin"]


def test_a_tie_in_the_answer_is_a_tie_in_the_table(tmp_path):
    """The pick of 'near' is the slower, but its other finalist may be as good, and is quicker."""

    def chance(parameters):
        return 0.93 if parameters.get("threshold") == 0.5 else 1

    entries = {
        "quick": {"sampler": "fast_dllm", "block_size": 4, "threshold": [0.8, 0.99]},
        "near": {"sampler": "fast_dllm", "block_size": 8, "threshold": [0.5, 0.9]},
    }
    overrides = [*EACH, f"samplers={json.dumps(entries)}", "select.max_drop=0.01"]
    run = plant_run(tmp_path, overrides, chance=chance)
    assert "Ties with: near" in view_of(run.folder).verdict
    rows = by_name(methods_display(methods_table([run.folder])))
    assert rows["near"]["Speed-up"].bold and not rows["near"]["Passes"].bold


def test_the_rows_are_marked_as_the_verdict_has_them(run):
    view, table = view_of(run.folder), methods_display(methods_table([run.folder]))
    names = {name: row["Method"].text for name, row in by_name(table).items()}
    pick = view.recommended["label"]
    assert [name for name, text in names.items() if text.startswith("* ")] == [pick]
    assert names["wrong"] == "wrong \u00a7"
    assert names["one token per pass"] == "one token per pass \u2021"
    assert "\u2021 Breaks a constraint: forward passes at most 60." in table.note
    assert "within 20 points" in table.note and "`" not in table.note
    wrong = run.table().set_index("label").loc["wrong"]
    assert (wrong["meets_rule"], wrong["verdict"]) == (False, "fails")


def test_what_is_sought_or_constrained_has_a_column(tmp_path):
    run = plant(tmp_path, "objectives=[accuracy, latency_p95]", "constraints.peak_memory.max=1e9")
    for verb in ("table", "pareto"):
        heading = command(verb, run.folder, "--format", "markdown").splitlines()[2]
        assert "p95 latency (s)" in heading and "Peak memory" in heading


def test_an_ablation_marks_the_cells_that_break_a_constraint(run):
    text = command("table", run.folder, "--columns", "label", "--format", "markdown")
    assert "100.0% \u2021" in text and "Breaks a constraint" in text
