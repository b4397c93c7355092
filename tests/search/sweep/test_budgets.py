"""Budgets, failures and relaunches, with the real driver and store over a simulated worker."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import search
from runners import InputError, RunError
from search.results.view import view_of
from search.store.sqlite import has_tables
from tests.search.sweep.simulated import Killed, Simulated


@pytest.fixture
def simulated(tmp_path):
    return Simulated(tmp_path)


def finalists(run):
    return sorted(run.results().query("role == 'finalist'").trial)


def needed(error):
    return re.search(r"and ([\d.]+) would do", str(error.value))[1]


@pytest.mark.parametrize("timing", ["measured", "modelled"])
@pytest.mark.parametrize("strategy", ["auto", "random"])
def test_hours_hold_and_confirmation_gives_way(simulated, strategy, timing):
    given = [
        "max_worker_hours=2",
        "finalists=10",
        "confirm=40",
        f"strategy={strategy}",
        f"timing={timing}",
    ]
    run = simulated.launch(*(f"search.{key}" for key in given))
    assert 0.8 < simulated.seconds / 7200 < 1.05
    assert view_of(run.folder).worker_seconds == pytest.approx(simulated.seconds)
    assert set(run.results().examples) == {40}
    assert 1 <= len(finalists(run)) < 4
    assert len(run.trials()) > 3


def test_hours_hold_when_confirmation_is_slower_than_the_search_foresaw(simulated):
    def slows_down(settings):
        simulated.pace = 1.5 if simulated.seconds > 4000 else 1
        return False

    simulated.fails = slows_down
    run = simulated.launch("search.max_worker_hours=2.2")
    assert simulated.seconds < 1.1 * 2.2 * 3600
    assert set(run.results().examples) == {24}


def test_impossible_hours_are_refused_with_a_figure_that_does(simulated):
    with pytest.raises(InputError, match=r"max_worker_hours is 0\.05") as error:
        simulated.launch("search.max_worker_hours=0.05")
    assert simulated.seconds < 0.05 * 3600
    assert finalists(simulated.launch(f"search.max_worker_hours={needed(error)}"))
    assert simulated.seconds < float(needed(error)) * 3600


def test_an_edit_that_the_decodes_cannot_pay_for_keeps_the_results(simulated):
    run = simulated.launch("search.max_decodes=300")
    before, made = run.results(), simulated.made.total()
    with pytest.raises(InputError, match="cannot pay for this edit") as error:
        simulated.launch("search.max_decodes=300", "search.confirm=48")
    assert run.results().equals(before)
    assert simulated.made.total() == made <= 300

    simulated.launch(f"search.max_decodes={needed(error)}", "search.confirm=48")
    assert finalists(run) == sorted(before.trial.dropna())
    assert set(run.results().examples) == {48}
    assert simulated.made.total() == int(needed(error))


@pytest.mark.parametrize(
    "budget", ["search.max_decodes=250", "search.trials=8", "search.strategy=grid"]
)
def test_a_relaunch_keeps_the_failures_and_the_finalists(simulated, budget):
    simulated.fails = lambda settings: settings["block_size"] == 8
    before, made = view_of(simulated.launch(budget).folder), simulated.made.total()
    after = view_of(simulated.launch(budget).folder)
    assert after.failures == before.failures != {}
    assert after.results.equals(before.results)
    assert simulated.made.total() == made


def test_a_mended_failure_is_tried_again_and_changes_no_result(simulated, caplog):
    simulated.fails = lambda settings: settings["block_size"] == 8
    before = view_of(simulated.launch("search.strategy=grid").folder)
    simulated.fails = lambda settings: False
    after = view_of(simulated.launch("search.strategy=grid").folder)
    assert (len(before.failures), len(after.failures)) == (7, 0)
    assert after.results.equals(before.results)
    assert "7 trials that had failed now work" in caplog.text


def test_an_added_sampler_is_named_until_it_gets_trials(simulated):
    added = "samplers.dream={steps: [8, 16]}"
    chosen, made = finalists(simulated.launch("search.trials=6")), simulated.made.total()
    run = simulated.launch("search.trials=6", added)
    assert "The search gave no trial to 'dream'" in view_of(run.folder).verdict
    assert (finalists(run), simulated.made.total()) == (chosen, made)
    assert "dream" in set(simulated.launch("search.trials=7", added).trials().label)


def test_the_verdict_counts_the_settings_that_confirmation_has_judged(simulated):
    simulated.launch("samplers.fast_dllm={threshold: [0.3, 0.9], block_size: 8}", "search.span=1")
    assert "judged" not in view_of(search.load_run(simulated.folder).folder).verdict
    run = simulated.launch(
        "samplers.fast_dllm={threshold: [0.3, 0.9], block_size: 32}", "search.span=1"
    )
    assert "have now judged 4 settings" in view_of(run.folder).verdict


@pytest.mark.parametrize("budget", ["max_decodes=500", "max_worker_hours=3.5", "trials=9"])
def test_each_entry_gets_an_equal_budget_and_its_own_finalists(simulated, budget):
    entries = [
        f"samplers.{label}={{sampler: fast_dllm, cache: {cache}, threshold: {{low: 0.3, high: 1}}}}"
        for label, cache in [("few", "none"), ("many", "prefix")]
    ]
    run = simulated.launch(*entries, "search.frontiers=each", f"search.{budget}")
    decodes = run.decodes().query("split == 'search' and label != 'slow'").groupby("label")
    key = budget.split("=")[0]
    shares = {"max_decodes": decodes.size(), "max_worker_hours": decodes.seconds.sum()}
    shares = shares.get(key, decodes.trial.nunique())
    assert len(shares) == 3
    assert shares.min() > 0.8 * shares.max()
    assert set(run.pareto().label) == {"fast_dllm", "few", "many"}


EDITS = {
    "search.max_decodes": [150, 260, 400],
    "search.confirm": [8, 24, "auto"],
    "search.examples": [8, 16],
    "search.strategy": ["auto", "random", "grid"],
    "search.aim": ["frontier", "select"],
    "search.finalists": [2, 4],
    "samplers.dream": ["{steps: [8, 16]}"],
}


class Launches(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self._root = tempfile.TemporaryDirectory()
        self.simulated, self.edits = Simulated(Path(self._root.name)), {}
        self.finished, self.failed = None, set()

    def teardown(self):
        self._root.cleanup()

    @initialize(limit=st.sampled_from(EDITS["search.max_decodes"]), corner=st.booleans())
    def start(self, limit, corner):
        self.edits["search.max_decodes"] = limit
        self.simulated.fails = lambda settings: corner and settings.get("block_size") == 8

    @rule(edit=st.sampled_from([(key, v) for key, values in EDITS.items() for v in values]))
    def edit(self, edit):
        earlier, self.finished = self.finished, None
        self.edits |= dict([edit])
        try:
            self.launch()
        except InputError:
            assert earlier is None or self.view().results.equals(earlier.results)

    @rule(chunks=st.integers(0, 150))
    def kill(self, chunks):
        self.simulated.chunks_left = chunks
        with suppress(Killed, InputError):
            earlier, self.finished = self.finished, None
            self.launch()
            assert earlier is None or self.finished.results.equals(earlier.results)
        self.simulated.chunks_left = float("inf")

    @precondition(lambda self: self.finished is not None)
    @rule()
    def relaunch(self):
        before, made = self.finished, self.simulated.made.total()
        self.launch()
        assert self.finished.results.equals(before.results)
        assert (self.finished.verdict, self.finished.failures) == (before.verdict, before.failures)
        assert self.simulated.made.total() == made

    def launch(self):
        made, limit = self.simulated.made.total(), self.edits["search.max_decodes"]
        try:
            with suppress(RunError):  # a grid's first trials may all fail
                self.simulated.launch(*(f"{key}={value}" for key, value in self.edits.items()))
                self.finished = self.view()
        finally:
            assert self.simulated.made.total() <= max(made, limit)

    def view(self):
        return view_of(search.load_run(self.simulated.folder).folder)

    @invariant()
    def nothing_is_lost_repeated_or_hidden(self):
        repeated = {key[2] for key, times in self.simulated.made.items() if times > 1}
        assert repeated <= self.simulated.unseen_prompts  # Only those are ever timed again.
        if self.simulated.made and has_tables(self.simulated.folder):
            view = self.view()
            assert view.decodes == self.simulated.made.total()
            if len(view.trials):
                failed = set(view.trials[view.trials.error.notna()].threshold)
                assert self.failed <= failed
                self.failed = failed


TestLaunches = Launches.TestCase
TestLaunches.settings = settings(max_examples=8, stateful_step_count=6)
