"""Recommends one setting of a run, and gathers the statements of its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dashboards.answer import Statement, Topic, in_reading_order
from dashboards.view import VERDICT
from runners.common.errors import InputError
from search.results.continuing import how_to_continue
from search.results.findings import findings
from search.results.judging import Judgement, judge
from search.results.pick_wording import PickWording
from search.results.ranking import Ranking
from search.results.tables import results_table, why_no_results
from search.space.sections import SelectSection
from search.space.selection import check_shares
from search.stats.metrics import check_counts_known, needs_accuracy
from search.store.launch import Launch
from search.store.reader import Snapshot
from search.terms import Role


@dataclass(frozen=True)
class Recommendation:
    results: pd.DataFrame
    """With the columns `verdict` and `recommended`."""
    answer: Sequence[Statement]
    command: str = ""
    """The command that goes on testing an unproven setting."""
    ranking: Sequence[str] = ()
    """Where each entry has its own frontier, the lines that rank them."""
    judgement: Judgement | None = None
    select: SelectSection | None = None
    """The rule that was given in place of the space's own."""


def recommend(snapshot: Snapshot, select: SelectSection | None = None) -> Recommendation:
    """Apply the space's `select` rule, or else the given one. Baselines compete too."""
    launch = snapshot.launch
    _check_rule(launch, select)
    rule = launch.rule(select)
    results = results_table(snapshot, list(rule.weights))
    check_counts_known(rule.weights, launch.missing_counts, launch.space.name)
    results = results.assign(**{VERDICT: None}, recommended=False)

    def no_recommendation(reason: str) -> Recommendation:
        statement = Statement(Topic.NO_RECOMMENDATION, reason)
        return Recommendation(results, [statement, *findings(snapshot, results)])

    if results.empty:
        return no_recommendation(why_no_results(snapshot))
    if results["role"].eq(Role.BOUND).all():
        return no_recommendation("An oracle is a bound, not a sampler.")
    if (judgement := judge(snapshot, results, rule)) is None:
        return no_recommendation("max_drop is against the first baseline, which has no result.")
    verdicts = [judgement.verdicts.get(judgement.configs.get(n, "")) for n in results.index]
    results[VERDICT] = pd.Series([v and str(v) for v in verdicts], dtype="str")
    ranking, command = Ranking(launch, results, judgement), ""
    answer = list(PickWording(snapshot, results, judgement).statements())
    if pick := judgement.pick:
        results.loc[judgement.row_of(pick.config), "recommended"] = True
        advice, command = how_to_continue(snapshot, judgement, pick, select)
        answer += [Statement(Topic.NOTE, sentence) for sentence in advice]
        if ties := ranking.ties_with(pick.config):
            answer.append(ties)
    answer = in_reading_order([*answer, *findings(snapshot, results)])
    return Recommendation(results, answer, command, ranking.lines(), judgement, select)


def _check_rule(launch: Launch, select: SelectSection | None) -> None:
    if select and launch.score and launch.score.is_share:
        check_shares(select)
    select = select or launch.space.select
    weighed = [launch.metric(name) for name in select.weights or ()]
    uses_accuracy = select.min_accuracy is not None or any(map(needs_accuracy, weighed))
    if not launch.scored and (uses_accuracy or (select.max_drop is not None and not launch.score)):
        cause = "first score is better lower" if launch.score else "prompts have no answers"
        raise InputError(f"This run's {cause}, so no rule can use accuracy.")


def rule_from_flags(
    limits: Mapping[str, float | None], weights: Sequence[str]
) -> SelectSection | None:
    """Return the rule that `search pareto`'s flags give. None if they give none."""
    given: dict[str, Any] = {name: value for name, value in limits.items() if value is not None}
    if not all("=" in text for text in weights):
        raise InputError("--weight takes METRIC=WEIGHT, as in accuracy=2.")
    if weights:
        given["weights"] = dict(text.split("=", 1) for text in weights)
    rule = SelectSection.parse(given)
    if rule.weights and not any(rule.weights.values()):
        raise InputError("Give at least one weight above 0.")
    return rule if given else None
