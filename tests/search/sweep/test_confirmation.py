"""The proof of the pick and the timings behind it, with the real driver and store."""

import shlex
import sqlite3
from contextlib import closing, suppress

import pytest

import search
from dashboards.figures.pareto import pareto_chart
from dashboards.tables.text import frontier_text
from search.results.view import view_of
from search.space.load import load_space
from search.sweep.costs import describe_cost
from tests.search.sweep.simulated import Killed, Simulated
from tests.support import run_search

GRID = ["search.strategy=grid", "search.confirm=auto", "task.problems=800"]
RULE = "select.max_drop=0.02"


def thresholds(*values):
    """From 0.75 up, a threshold is right on the same examples as the baseline."""
    return f"samplers.fast_dllm={{threshold: {list(values)}, block_size: 32}}"


@pytest.fixture
def simulated(tmp_path):
    return Simulated(tmp_path)


def by_threshold(run):
    return run.results().fillna({"threshold": 1}).set_index("threshold")


def test_confirmation_goes_on_until_the_rule_is_decided_and_no_further(simulated):
    run = simulated.launch(*GRID, RULE, thresholds(0.3, 0.8, 0.99))
    results, view = by_threshold(run), view_of(run.folder)
    assert results.verdict.to_dict() == {0.8: "holds", 0.99: "holds", 0.3: "fails", 1: "holds"}
    assert results.recommended.idxmax() == 0.8
    assert results.examples.to_dict() == {0.8: 384, 0.99: 384, 0.3: 128, 1: 384}
    assert "the rule holds at 95% confidence" in view.verdict
    assert not view.command

    assert set(results.timed_examples) == {32}
    confirmed = run.decodes().query("split == 'confirm' and threshold == 0.8")
    assert confirmed.timing.value_counts().to_dict() == {"untimed": 352, "measured": 32}
    assert confirmed.seconds.count() == 32

    made = simulated.made.total()
    assert simulated.launch(*GRID, RULE, thresholds(0.3, 0.8, 0.99)).results().equals(run.results())
    assert simulated.made.total() == made


def test_with_no_rule_written_everyone_gets_128_examples_or_all_that_there_are(simulated):
    given = [*GRID, thresholds(0.8, 0.99)]
    assert set(simulated.launch(*given, "task.problems=50").results().examples) == {50}
    assert set(simulated.launch(*given).results().examples) == {128}


@pytest.mark.parametrize("limit", ["search.confirm=100", "search.max_decodes=600"])
def test_an_unproven_pick_says_so_everywhere_and_its_command_proves_it(simulated, limit):
    given = [*GRID, RULE, thresholds(0.3, 0.8), limit]
    view = view_of(simulated.launch(*given).folder)
    assert view.recommended["threshold"] == 0.8
    assert "as a cautious but unproven choice" in view.answer[0].text
    assert "it may lose up to" in view.verdict
    assert f"{limit.split('=')[0]} ended the test" in view.verdict
    assert "* Recommended but unproven." in " ".join(frontier_text(view).split())
    assert "Recommended but unproven" in pareto_chart({"": view}).legend

    words = shlex.split(view.command)
    assert words[:3] == ["search", "launch", str(simulated.folder)]
    continued = view_of(simulated.launch(*given, *words[4::2]).folder)
    assert continued.recommended["verdict"] == "holds"
    assert max(simulated.made.values()) == 1


def test_a_faster_setting_that_is_unproven_is_named_with_its_bound(simulated):
    run = simulated.launch(*GRID, RULE, thresholds(0.73, 0.99), "search.examples=64")
    view = view_of(run.folder)
    assert by_threshold(run).verdict[0.73] == "unproven"
    assert (view.recommended["threshold"], view.recommended["verdict"]) == (0.99, "holds")
    assert "Trial 0 (fast_dllm) seems faster" in view.verdict
    assert "is unproven: it may lose up to" in view.verdict


def test_with_no_baseline_the_rule_is_against_the_best_scoring_finalist(simulated):
    view = view_of(simulated.launch(*GRID, RULE, thresholds(0.3, 0.8, 0.99), "baselines={}").folder)
    assert (view.recommended["threshold"], view.recommended["verdict"]) == (0.8, "holds")
    assert "of the best-scoring finalist, trial 2" in view.verdict


def test_a_new_finalist_is_timed_together_with_what_it_is_compared_with(simulated):
    simulated.pace = 5
    before = by_threshold(simulated.launch(*GRID, thresholds(0.3, 0.8)))
    simulated.pace = 1
    after = by_threshold(simulated.launch(*GRID, thresholds(0.3, 0.8, 0.99)))
    assert after.speedup.tolist() == pytest.approx((64 / after.forward_passes).tolist())
    assert after.seconds_per_example[1] == before.seconds_per_example[1] / 5
    assert after.accuracy[0.8] == before.accuracy[0.8]
    with closing(sqlite3.connect(simulated.folder / "study.db")) as database:
        slow = "SELECT count(*) FROM dllm_timings WHERE seconds = 5 * 64"
        assert database.execute(slow).fetchone() == (16 + 128,)


def test_with_no_confirmation_a_new_finalist_is_timed_with_the_baseline_too(simulated):
    simulated.pace = 5
    simulated.launch(*GRID, "search.confirm=0", thresholds(0.3, 0.8))
    simulated.pace = 1
    after = by_threshold(simulated.launch(*GRID, "search.confirm=0", thresholds(0.3, 0.8, 0.99)))
    assert after.speedup.tolist() == pytest.approx((64 / after.forward_passes).tolist())


def test_a_resumed_timing_pairs_only_what_one_launch_timed(simulated):
    simulated.pace, simulated.chunks_left = 5, 48 + 40
    with suppress(Killed):
        simulated.launch(*GRID, thresholds(0.3, 0.8))
    assert view_of(simulated.folder).launch.phase != "finished"
    simulated.pace = 1
    run = simulated.launch(*GRID, thresholds(0.3, 0.8))
    timed = run.decodes().query("split == 'confirm' and timing == 'measured'")
    paces = (timed.seconds / timed.forward_passes).groupby(timed.example)
    assert set(paces.nunique()) == {1}
    assert set(paces.first()) == {1, 5}


@pytest.mark.parametrize(
    "edit", [thresholds(0.3, 0.8, 0.99), "search.timing=measured"], ids=["finalist", "timing"]
)
def test_a_timing_is_never_shown_beside_another_decodes_output(simulated, edit):
    given = [*GRID, "search.timing=modelled", thresholds(0.3, 0.8)]
    simulated.launch(*given)
    simulated.extra_passes = 1  # As a new library or batch size may round differently.
    timed = simulated.launch(*given, edit).decodes().query("timing == 'measured'")
    assert (timed.seconds == timed.forward_passes).all()
    assert 65 in set(timed.forward_passes)
    with closing(sqlite3.connect(simulated.folder / "study.db")) as database:
        twice = "SELECT 1 FROM dllm_decodes GROUP BY config, prompt HAVING count(*) = 2"
        assert database.execute(twice).fetchone()


def test_new_values_keep_the_calibration_and_a_new_sampler_does_not(simulated, caplog):
    def calibrates(*edits):
        caplog.clear()
        with caplog.at_level("INFO"):
            simulated.launch("search.timing=modelled", *edits)
        return "Calibrating" in caplog.text

    assert calibrates(thresholds(0.3, 0.8))
    assert not calibrates(thresholds(0.3, 0.8, 0.99))
    assert calibrates(thresholds(0.3, 0.8), "samplers.dream={steps: [8, 16]}")


def test_latency_can_be_constrained(simulated):
    run = simulated.launch(*GRID, thresholds(0.3, 0.8, 0.99), "constraints.latency_p95.max=16")
    results = by_threshold(run)
    assert results.latency.tolist() == results.latency_p95.tolist() == [15, 9, 64]
    assert results.feasible.tolist() == [True, True, False]


def test_the_dry_run_bounds_what_a_launch_decodes(simulated):
    given = [*GRID, RULE, thresholds(0.3, 0.8, 0.99)]
    simulated.launch(*given)
    cost = describe_cost(load_space(simulated.folder.parent / "space.yaml", given))
    assert "at least 320 and at most 3,264 decodes" in cost
    assert 320 < simulated.made.total() < 3264


RAMBLING = """
from runners.samplers import SAMPLERS, sampler

usual = SAMPLERS["llada"]


@sampler("rambling", usual.settings)
def decode(canvas, settings):
    usual.decode(canvas, settings)
    canvas.answer[:] = canvas.answer[:, :1].clone()
"""


@pytest.mark.parametrize("speed", ["seconds_per_example", "tokens_per_second"])
def test_a_setting_that_finishes_later_is_never_called_faster(tmp_path, speed):
    (tmp_path / "rambling.py").write_text(RAMBLING)
    space = {
        "model": "builtin",
        "task": {"name": "arithmetic", "gen_length": 128},
        "plugins": [str(tmp_path / "rambling.py")],
        "samplers": {"rambling": {"steps": 16}},
        "baselines": {"short": {"sampler": "llada", "steps": 8, "gen_length": 16}},
        "objectives": ["accuracy", speed],
        "select": {"max_drop": 1},
        "search": {"examples": 1, "confirm": 8, "timing": "measured"},
        "workers": {"ray": False},
    }
    view = view_of(search.launch(space, out=tmp_path / "run").folder)
    own, baseline = view.results.to_dict("records")
    ratio = own[speed] / baseline[speed]
    assert own["speedup"] == pytest.approx(ratio if speed == "tokens_per_second" else 1 / ratio)
    assert own["recommended"] == (own["speedup"] > 1)
    assert ("tokens/s" in view.quantity("speedup").label) == (speed == "tokens_per_second")
    assert ("fast" in view.verdict) == (speed == "seconds_per_example")
    is_later = own["seconds_per_example"] > baseline["seconds_per_example"]
    assert ("finishes later" in view.verdict) == (own["recommended"] and is_later)


SMALL = {
    "model": "builtin",
    "task": {"name": "arithmetic", "problems": 24},
    "samplers": {"t": {"sampler": "fast_dllm", "block_size": 16, "threshold": [0.6, 0.9]}},
    "baselines": {"careful": {"sampler": "fast_dllm", "block_size": 16, "threshold": 0.98}},
    "search": {"strategy": "grid", "examples": 4, "confirm": 12, "timing": "measured"},
    "workers": {"ray": False, "batch_size": 4},
}


def test_a_matrix_reports_examples_that_its_choice_never_saw(tmp_path):
    space = SMALL | {"matrix": {"task.gen_length": [64, 48]}, "tune_on": {"task.gen_length": 64}}
    run = search.launch(space, out=tmp_path)
    decodes = run.decodes().query("cell == 'gen_length=64'")
    reported = decodes.query("split == 'report'")
    assert not set(reported.prompt) & set(decodes.query("split != 'report'").prompt)
    table = run.table().query("gen_length == 64").set_index("label")
    assert table.accuracy.to_dict() == reported.groupby("label").correct.mean().to_dict()
    assert set(table.examples) == {12}
    assert "unseen_accuracy" not in search.evaluate(space, out=tmp_path).table()


def test_a_matrix_with_no_spare_examples_counts_those_that_its_choice_saw(tmp_path):
    space = SMALL | {"matrix": {"task.gen_length": [64]}}
    overrides = ["search.examples=16"]
    search.launch(space, overrides=overrides, out=tmp_path)
    assert "which flatters them" in " ".join(run_search("table", tmp_path).stdout.split())
    table = search.evaluate(space, overrides=overrides, out=tmp_path).table()
    assert (set(table.examples), set(table.unseen_examples)) == ({24}, {12})


def test_eval_of_a_chosen_setting_gives_the_score_without_the_examples_that_chose_it(tmp_path):
    run = search.launch(SMALL, out=tmp_path / "run")
    run_search("pareto", run.folder, "-o", tmp_path / "chosen.yaml")
    tested = search.evaluate(tmp_path / "chosen.yaml", examples=20, out=tmp_path / "eval")
    row, decodes = tested.results().iloc[0], tested.decodes()
    unseen = decodes[decodes.label.eq(row.label) & ~decodes.prompt.isin(run.decodes().prompt)]
    assert (row.examples, row.unseen_examples, len(unseen)) == (20, 8, 8)
    assert row.unseen_accuracy == unseen.correct.mean()
    assert "saw 12 of these examples" in view_of(tested.folder).seen_note


@pytest.mark.parametrize("shift", [-2, 0.5, 100])
def test_a_constant_added_to_every_score_does_not_change_the_pick(tmp_path, shift):
    (tmp_path / "shifted.py").write_text(
        "from runners.tasks import TASKS, task\n"
        "@task('shifted')\n"
        "class Shifted(TASKS['arithmetic']):\n"
        "    def score(self, output, reference):\n"
        f"        return super().score(output, reference) + {shift}\n"
    )
    space = SMALL | {"plugins": [str(tmp_path / "shifted.py")], "task": "shifted", "baselines": {}}
    overrides = ["samplers.t.threshold=[0.01, 0.1, 0.98]", "samplers.t.block_size=64"]
    view = view_of(search.launch(space, overrides=overrides, out=tmp_path / "run").folder)
    assert view.recommended["threshold"] == 0.98
