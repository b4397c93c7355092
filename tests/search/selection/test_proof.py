"""How often a pick is proven, and how often falsely, in seeded simulations."""

import numpy as np
import pytest

from search.bench.verdicts import CLIFF, EVEN, GSM8K, JUST_PAST, RISING, SLOPE, simulate
from search.selection.pick import pick_setting
from search.selection.proof import ERROR, ProofChain, ProofPlan, RuleEvidence
from search.space.sections import SelectSection
from search.space.selection import read_rule
from search.stats.metrics import METRICS, make_records
from search.terms import Verdict

ACCURACY = METRICS["accuracy"]
BOTH = [ACCURACY, METRICS["seconds_per_example"]]
RULE = read_rule(SelectSection(max_drop=0.02), [ACCURACY], ACCURACY, METRICS.__getitem__)


def answers(correct):
    return make_records(correct=correct, seconds=1)[:, None]


def test_lossless_settings_before_a_cliff_are_proven_for_less_than_testing_each_in_turn():
    found = simulate(CLIFF, RISING, GSM8K, runs=50)
    assert (found.proven >= 0.9, found.falsely_proven) == (True, 0)
    assert found.speedup >= 0.75 * 6.5 - 0.25  # The mean of 50 runs has that standard error.
    assert found.cost < 2020


def test_a_sweep_seldom_proves_a_setting_that_is_just_past_the_limit():
    assert simulate(JUST_PAST, EVEN, GSM8K, runs=60).falsely_proven <= 0.05


def test_on_few_examples_the_pick_is_cautious():
    assert simulate(SLOPE, EVEN, 128, runs=80).five_points_down <= 0.05


@pytest.mark.parametrize("disagreement", [0.0201, 0.12])
def test_the_error_holds_over_launches_that_each_bring_a_new_finalist(disagreement):
    rng, lost, count, mistakes = np.random.default_rng(0), (disagreement + 0.0201) / 2, 400, 0
    for _ in range(600):
        baseline = rng.random(count) < 0.78
        plan, records = ProofPlan(horizon=count, reference="base"), {"base": answers(baseline)}
        for config in "abcd":
            chances = np.where(baseline, lost / 0.78, (disagreement - lost) / 0.22)
            records[config] = answers(baseline ^ (rng.random(count) < chances))
            plan.chains.append(ProofChain(configs=[config], error=plan.error_for_new_chains))
            plan.revisions += 1
        evidence = RuleEvidence(RULE, plan, records)
        mistakes += any(map(evidence.proven_in, plan.chains))
    assert sum(chain.error for chain in plan.chains) < ERROR
    assert 0 < mistakes / 600 <= 0.06


def test_a_chain_ends_at_its_first_unproven_setting():
    right = np.ones(600)
    records = {"base": right, "safe": right, "bad": np.arange(600) % 10 > 0, "behind": right}
    chain = ProofChain(configs=["safe", "bad", "behind"], error=0.04)
    plan = ProofPlan(horizon=600, reference="base", chains=[chain])
    evidence = RuleEvidence(RULE, plan, {config: answers(own) for config, own in records.items()})
    assert list(evidence.verdicts().values()) == ["holds", "holds", "fails", "unproven"]
    assert -0.02 < evidence.bound("safe", RULE.requirements[0]) < 0


def test_graded_scores_that_agree_on_a_few_examples_prove_nothing():
    scores = answers(np.random.default_rng(0).uniform(0.4, 0.6, 64))
    plan = ProofPlan.for_any_rule({"same": 64}, 64, "base", judged=1)
    evidence = RuleEvidence(RULE, plan, {"base": scores, "same": scores.copy()})
    assert evidence.verdicts()["same"] is Verdict.UNPROVEN


def test_a_methods_cautious_pick_is_not_marked_down_for_other_methods_losses():
    count, rule = 48, read_rule(SelectSection(max_drop=0.02), BOTH, ACCURACY, METRICS.__getitem__)
    wrong = {"fast": 0, "lossy": 2, "also lossy": 2, "slow": 0, "baseline": 0}
    records = {
        name: make_records(correct=np.arange(count) >= lost, seconds=place + 1)[:, None]
        for place, (name, lost) in enumerate(wrong.items())
    }
    evidence = RuleEvidence(rule, ProofPlan(horizon=1000, reference="baseline"), records)
    verdicts, curves = evidence.verdicts(), [[name] for name in wrong if name != "baseline"]
    assert pick_setting(evidence, verdicts, records).config == "slow"
    assert pick_setting(evidence, verdicts, records, curves).config == "fast"


def test_a_speed_is_proven_at_its_stated_error_on_few_batches():
    rule = read_rule(SelectSection(min_speed=1.001), BOTH, ACCURACY, METRICS.__getitem__)
    chains = [ProofChain(configs=["only"], error=0.005)]
    plan, rng = ProofPlan(horizon=24, chains=chains, reference=None), np.random.default_rng(0)
    mistakes = 0
    for _ in range(2000):
        seconds, batch = np.repeat(rng.normal(1, 0.05, 3), 8), np.repeat(range(3), 8)
        records = make_records(correct=1, tokens=1, seconds=seconds, batch=batch)[:, None]
        mistakes += RuleEvidence(rule, plan, {"only": records}).proven_in(chains[0])
    assert 0 < mistakes <= 17  # At 0.5%, more has a chance of 1%.
