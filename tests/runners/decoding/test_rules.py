import torch

from runners.samplers import rules


def chosen(rule, scores, *arguments, masked=None):
    scores = torch.tensor([scores])
    masked = torch.ones_like(scores, dtype=torch.bool) if masked is None else torch.tensor([masked])
    return rule(scores, masked.bool(), *arguments)[0].nonzero().flatten().tolist()


def test_ties_go_to_the_lower_position():
    assert chosen(rules.top, [0.2, 0.5, 0.5, 0.5], 2) == [1, 2]
    assert chosen(rules.above_threshold, [0.2, 0.5, 0.5, 0.5], 0.9) == [1]


def test_the_threshold_is_inclusive():
    assert chosen(rules.above_threshold, [0.5, 0.25, 0.75], 0.5) == [0, 2]


def test_only_masked_positions_are_chosen():
    assert chosen(rules.top, [0.9, 0.0, 0.9], 3, masked=[0, 1, 0]) == [1]
    assert chosen(rules.above_threshold, [0.9, 0.0, 0.9], 0.5, masked=[0, 1, 0]) == [1]
    assert chosen(rules.above_threshold, [0.9, 0.9], 0.5, masked=[0, 0]) == []


def test_a_pass_makes_progress_even_on_broken_scores():
    broken = [1.0, float("nan"), -float("inf")]
    assert chosen(rules.above_threshold, broken, 0.5, masked=[0, 1, 0]) == [1]
    assert chosen(rules.top, broken, 1, masked=[0, 1, 0]) == [1]
    assert chosen(rules.top, broken, 1, masked=[0, 0, 1]) == [2]


def test_the_factor_rules_bar_rises_with_rank():
    # With factor 1, ranks 2, 3 and 4 need 2/3, 3/4 and 4/5.
    assert chosen(rules.within_factor, [0.76, 0.9, 0.77, 0.78], 1.0) == [1, 2, 3]
    assert chosen(rules.within_factor, [0.1, 0.2], 1.0) == [1]


def test_quotas_add_up_with_the_remainder_first():
    assert [rules.quota(16, 5, step) for step in range(5)] == [4, 3, 3, 3, 3]
