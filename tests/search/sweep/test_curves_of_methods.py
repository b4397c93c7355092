"""Where finalists are sought, and how the entries' curves are ranked, over a simulated worker."""

import numpy as np
import pytest

from dashboards.figures.pareto import pareto_chart
from dashboards.render.chart import Line
from search.results.view import view_of
from search.space.axes import Range
from search.stats.curves import accuracy_under_parallelism
from tests.search.sweep.simulated import Simulated

WIDE = (
    "samplers.fast_dllm={threshold: [0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8], block_size: 32}"
)
SIZES = ["search.examples=128", "search.confirm=128", "search.finalists=6"]


@pytest.mark.parametrize("strategy", ["auto", "grid"])
def test_finalists_lie_within_the_span_with_one_beyond_it(tmp_path, strategy):
    run = Simulated(tmp_path).launch(WIDE, *SIZES, f"search.strategy={strategy}", "search.span=0.2")
    scores = run.results().query("role == 'finalist'").accuracy.sort_values(ascending=False)
    assert len(scores) > 2
    assert (scores < scores.max() - 0.2).sum() == 1
    assert scores.min() > 0.55

    (panel,) = pareto_chart({"": view_of(run.folder)}).rows[0]
    assert min(panel.y.limits) > 60
    (line,) = (mark for mark in panel.marks if isinstance(mark, Line))
    assert not (np.diff(line.x) * np.diff(line.y)).any()


def test_a_span_of_one_is_the_whole_range(tmp_path):
    run = Simulated(tmp_path).launch(WIDE, *SIZES, "search.span=1")
    assert run.pareto().accuracy.min() < 0.45


def test_settings_that_decoded_alike_are_on_the_frontier_once(tmp_path):
    alike = "samplers.fast_dllm={threshold: [0.6, 0.8, 0.81], block_size: 32}"
    results = Simulated(tmp_path).launch(alike, "search.strategy=grid").results()
    assert results.query("threshold > 0.7").on_frontier.sum() == 1
    assert results.same_as.count() == 1


def test_a_flat_range_ends_the_search_early_at_round_values(tmp_path):
    flat = "samplers.fast_dllm={threshold: {low: 0.8, high: 0.87}, block_size: 32}"
    simulated = Simulated(tmp_path)
    given = [flat, "search.aim=select", "search.examples=64", "search.max_decodes=5000"]
    trials = simulated.launch(*given).trials()
    assert trials.examples.sum() < 1000
    assert (trials.threshold == trials.threshold.round(3)).all()


def test_a_range_with_no_step_snaps_to_round_values():
    assert Range(0.5, 0.95, None, False, False).snap(0.74928) == 0.75
    assert Range(0.001, 1, None, True, False).snap(0.034567) == 0.035
    assert 0.74928 in Range(0.5, 0.95, None, False, False)


def test_methods_are_ranked_with_their_leads_ties_and_aup(tmp_path):
    entries = {"quick": 32, "copy": 32, "slower": 8}
    given = [
        f"samplers.{label}={{sampler: fast_dllm, cache: {cache}, block_size: {size}, "
        "threshold: [0.7, 0.8, 0.99]}"
        for (label, size), cache in zip(entries.items(), ["dual", "none", "dual"], strict=True)
    ]
    given += ["samplers.fast_dllm={threshold: [0.1, 0.2]}", "search.frontiers=each"]
    view = view_of(
        Simulated(tmp_path).launch(*given, "search.strategy=grid", "search.confirm=128").folder
    )
    first, second, third, unranked = view.ranking[1:]
    assert {line.split(":")[0][3:] for line in (first, second)} == {"quick", "copy"}
    assert all("It ties with" in line and "leads slower" in line for line in (first, second))
    assert third.startswith("3. slower") and third.endswith("It trails all above.")
    assert unranked.startswith("Not ranked, as no estimate meets the rule: fast_dllm")
    areas = view.results.groupby("label").aup.first()
    assert areas["quick"] == areas["copy"] > areas["slower"]
    assert f"AUP {areas['slower']:.0f}" in third


def test_aup_follows_its_definition():
    tokens_per_pass, accuracy = np.array([4, 1, 8, 2.0]), np.array([0.76, 0.8, 0.5, 0.6])
    weighted = [score * np.exp(-3 * (1 - score / 85)) for score in (80, 76)]
    expected = 1 * 80 + (4 - 1) * sum(weighted) / 2
    assert accuracy_under_parallelism(tokens_per_pass, accuracy, 0.85) == pytest.approx(expected)
