"""`search.aim: select` and relative constraints, over a simulated worker."""

import optuna
import pytest

from runners import InputError
from search.results.view import view_of
from search.space.load import load_space
from tests.search.sweep.simulated import Simulated

SIZES = [
    "search.examples=64",
    "search.confirm=auto",
    "search.finalists=6",
    "search.max_decodes=2600",
    "select.max_drop=0.02",
]


def test_search_and_confirmation_go_to_what_select_would_pick(tmp_path):
    aimed = Simulated(tmp_path)
    run = aimed.launch(*SIZES, "search.aim=select")
    spent = run.trials().groupby(["threshold", "block_size"]).examples.sum()
    assert spent[0.8, 32] == 64 > 2 * spent.get((0.3, 32), 0)
    assert aimed.made.total() <= 2600

    view, results = view_of(run.folder), run.results()
    chosen = view.recommended
    assert (chosen["threshold"], chosen["block_size"]) == (0.8, 32)
    assert "the rule holds at 95% confidence" in view.verdict
    assert chosen["examples"] > 4 * results.examples.min()
    assert (results.query("role == 'finalist'").search_examples >= 16).all()
    own = run.decodes().query(f"split == 'confirm' and trial == {chosen['trial']}")
    assert (len(own), own.correct.mean()) == (chosen["examples"], chosen["accuracy"])

    made = aimed.made.total()
    assert aimed.launch(*SIZES, "search.aim=select").results().equals(results)
    assert aimed.made.total() == made


@pytest.mark.parametrize("strategy", ["auto", "grid"])
def test_constraints_may_be_relative_to_the_baseline(tmp_path, strategy):
    given = "constraints={accuracy_difference: {min: -0.1}, speedup: {min: 4}}"
    run = Simulated(tmp_path).launch(given, f"search.strategy={strategy}", "search.examples=32")
    frontier = run.pareto()
    assert len(frontier) > 0
    assert (frontier.accuracy_difference >= -0.1).all()
    assert (frontier.speedup >= 4).all()
    study = optuna.load_study(study_name="space/search", storage=f"sqlite:///{run.folder}/study.db")
    assert all(trial.params["block_size"] > 8 for trial in study.best_trials)


def test_a_constraint_against_no_baseline_is_refused():
    with pytest.raises(InputError, match="baseline"):
        load_space("prefix_scan_arithmetic", ["baselines={}", "constraints.speedup.min=2"])
