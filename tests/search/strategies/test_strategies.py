"""Every strategy, driven by hand with work in flight, on made-up decodes."""

import cProfile
import pstats
from collections import Counter, deque
from dataclasses import replace

import numpy as np
import pytest

from runners import InputError
from search.space.load import load_space
from search.space.sections import STRATEGIES
from search.stats.constraints import Constraint
from search.stats.metrics import METRICS, make_records
from search.strategies.searcher import Restored, Searcher
from search.sweep.planning import allocate_budget, space_goal

GRID = ["samplers.scan={threshold: [0.3, 0.6, 0.9], block_size: [8, 16], merge_steps: [0.5, 1]}"]
CORNER = ["samplers.fast_dllm={threshold: {low: 0.3, high: 0.95}, block_size: [8, 16, 32]}"]
CONDITIONAL = [
    "samplers.scan={threshold: {low: 0.1, high: 1}, block_size: {low: 2, high: 16}}",
    "samplers.fast_dllm={threshold: {low: 0.1, high: 1, log: true}, cache: [none, dual]}",
]


def searcher_for(strategy, samplers, *overrides, restored=(), **goal):
    basics = ["model=builtin", "task=arithmetic", f"search.strategy={strategy}", "search.span=1"]
    basics.append("objectives=[accuracy, tokens_per_second]")
    space = load_space(None, [*basics, *samplers, *overrides])
    domain = space.domain()
    planned = space_goal(space, True, allocate_budget(space, domain, space.confirmation_size(128)))
    return Searcher(strategy, domain, replace(planned, **goal), restored)


def decodes(point, count):
    """A higher threshold is more accurate and slower. Blocks under 16 are simply worse."""
    threshold, size = point.parameters["threshold"], point.parameters["block_size"]
    difficulty = np.random.default_rng(0).random(count)
    correct = difficulty < threshold * min(size, 16) / 16
    seconds = (0.2 + threshold) * (1 + difficulty / 10) * (2 if size < 16 else 1)
    return make_records(
        correct=correct, tokens=40, seconds=seconds, forward_passes=10, peak_memory=size
    )[:, None]


def drive(searcher, budget=np.inf, workers=3, fails=lambda point: False):
    """Returns how many requests were in flight after each refill."""
    flying, depths = deque(), []
    while True:
        while len(flying) < workers and (trial := searcher.ask(budget - searcher.ordered)):
            assert trial not in flying
            assert trial.examples < trial.requested <= searcher.goal.examples
            flying.append(trial)
        if not flying:
            return depths
        depths.append(len(flying))
        trial = flying.popleft()
        if fails(trial.point):
            searcher.fail(trial, "out of memory")
        else:
            searcher.tell(trial, decodes(trial.point, trial.requested))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_small_space_is_exhausted_with_no_repeats(strategy):
    searcher = searcher_for(strategy, GRID, "search.trials=100")
    drive(searcher)
    assert len(searcher.trials) == len({trial.point.config for trial in searcher.trials}) == 12
    assert {trial.point.parameters["block_size"] for trial in searcher.finalists()} == {16}


def test_a_grid_small_enough_is_confirmed_whole():
    searcher = searcher_for("grid", GRID, "search.finalists=12")
    drive(searcher)
    assert searcher.finalists() == searcher.trials


@pytest.mark.parametrize("strategy", ["auto", "random", "tpe", "nsga2", "gp"])
def test_ranges_and_several_samplers(strategy):
    searcher = searcher_for(strategy, CONDITIONAL, "search.trials=14")
    drive(searcher)
    points = [trial.point for trial in searcher.trials]
    assert len({point.config for point in points}) == len(points) == 14
    assert {point.sampler for point in points} == {"scan", "fast_dllm"}
    assert all(0.1 <= point.parameters["threshold"] <= 1 for point in points)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_failures_do_not_count_as_trials_and_are_never_finalists(strategy):
    searcher = searcher_for(strategy, GRID, "search.trials=6")
    drive(searcher, fails=lambda point: point.parameters["threshold"] == 0.3)
    assert sum(not trial.error for trial in searcher.trials) == 6
    assert searcher.finalists()
    assert not any(trial.error for trial in searcher.finalists())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_restored_search_repeats_nothing(strategy):
    first = searcher_for(strategy, GRID, "search.trials=5")
    drive(first)
    cut_short = [
        Restored(t.point, t.records[: t.examples * (t.number % 3) // 2]) for t in first.trials
    ]
    second = searcher_for(strategy, GRID, "search.trials=9", restored=cut_short)
    drive(second)
    assert len({trial.point.config for trial in second.trials}) == len(second.trials) == 9
    assert all(trial.examples for trial in second.trials)


@pytest.mark.parametrize("strategy", ["auto", "random", "tpe"])
def test_the_budget_holds_with_work_in_flight(strategy):
    searcher = searcher_for(strategy, CONDITIONAL, trials=None)
    drive(searcher, budget=333)
    assert 333 - 32 < sum(trial.examples for trial in searcher.trials) == searcher.ordered <= 333


@pytest.mark.parametrize(
    "objectives", ["[accuracy]", "[accuracy, seconds_per_example, peak_memory]"]
)
@pytest.mark.parametrize("strategy", ["auto", "tpe"])
def test_one_objective_or_three(strategy, objectives):
    searcher = searcher_for(strategy, GRID, f"objectives={objectives}")
    drive(searcher)
    chosen = {
        (t.point.parameters["threshold"], t.point.parameters["block_size"])
        for t in searcher.finalists()
    }
    assert (0.9, 16) in chosen


def test_racing_stops_poor_settings_early_and_takes_up_paused_ones():
    searcher = searcher_for("auto", GRID, "search.examples=128")
    drive(searcher)
    spent = dict.fromkeys((8, 16), 0)
    for trial in searcher.trials:
        spent[trial.point.parameters["block_size"]] += trial.examples
    assert spent[16] > 3 * spent[8]


def test_racing_takes_on_more_workers_as_results_come_back():
    searcher = searcher_for("auto", CONDITIONAL, trials=None)
    depths = drive(searcher, budget=1500, workers=256)
    assert depths[0] == 24  # the initial design, and nothing blind
    assert min(depths[:-40]) == 6
    assert max(depths[40:]) > 20


def test_racing_fails_less_often_than_random_search():
    def failures(strategy, seed):
        searcher = searcher_for(strategy, CORNER, "search.trials=20", f"search.seed={seed}")
        drive(searcher, fails=lambda point: point.parameters["block_size"] == 32)
        assert sum(not trial.error for trial in searcher.trials) == 20
        return sum(bool(trial.error) for trial in searcher.trials)

    racing, random = ([failures(name, seed) for seed in range(3)] for name in ("auto", "random"))
    assert max(racing) <= min(random)


def test_racing_gives_up_on_an_entry_that_always_fails_but_not_after_one_failure():
    def working(fails):
        searcher = searcher_for("auto", CONDITIONAL, "search.trials=30")
        drive(searcher, fails=lambda point: point.sampler == "fast_dllm" and fails(point))
        return [not t.error for t in searcher.trials if t.point.sampler == "fast_dllm"]

    assert len(working(lambda point: True)) < 12
    only_the_first = iter([True])
    assert sum(working(lambda point: next(only_the_first, False))) > 3


@pytest.mark.parametrize("name", ["QMCSampler", "optuna.samplers.BruteForceSampler"])
def test_any_optuna_sampler_can_be_named(name):
    searcher = searcher_for(name, GRID, "search.trials=100")
    drive(searcher)
    assert len({trial.point.config for trial in searcher.trials}) == len(searcher.trials) == 12


@pytest.mark.parametrize(
    ("name", "message"),
    [("tpr", "Did you mean 'tpe'"), ("GridSampler", "search_space"), ("os.getcwd", "no Optuna")],
)
def test_a_sampler_that_cannot_run_is_refused_with_the_cause(name, message):
    with pytest.raises(InputError, match=message):
        searcher_for(name, GRID)


@pytest.mark.parametrize(
    "constraint",
    [Constraint(METRICS["accuracy"], low=0.7), Constraint(METRICS["peak_memory"], high=9)],
)
def test_constraints_steer_racing(constraint):
    def feasible_share(constraints):
        searcher = searcher_for("auto", CONDITIONAL, trials=None, constraints=constraints)
        drive(searcher, budget=1000)
        meets = [
            t
            for t in searcher.trials
            if constraint.excess(constraint.metric.value(decodes(t.point, 999))) <= 0.05
        ]
        return sum(trial.examples for trial in meets) / 1000, set(searcher.finalists()) <= set(
            meets
        )

    (steered, all_feasible), (free, _) = feasible_share([constraint]), feasible_share([])
    assert all_feasible
    assert steered > free + 0.1


@pytest.mark.parametrize("strategy", ["auto", "random", "tpe"])
def test_restoring_never_goes_over_all_trials_for_each_one(strategy):
    domain = load_space(None, ["model=builtin", "task=arithmetic", *CONDITIONAL]).domain()
    restored = [Restored(point, decodes(point, 32)) for point in domain.distinct[:200]]
    with cProfile.Profile() as profile:
        searcher = searcher_for(strategy, CONDITIONAL, "search.trials=201", restored=restored)
    calls = Counter()
    for (_, _, function), (times, *_) in pstats.Stats(profile).stats.items():
        calls[function] += times
    assert calls["_receive"] == 200
    assert calls["distances"] + calls["get_all_trials"] < 10
    assert searcher.ask().number == 200
