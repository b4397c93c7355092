"""Recommends one setting, and says in words how sure that choice is."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dashboards.labels import row_name
from dashboards.view import SPLITS, VERDICT
from runners.common.errors import InputError
from search.results.continuing import how_to_continue
from search.results.findings import findings
from search.results.judging import Judgement, judge
from search.results.measures import Row
from search.results.ranking import rank_entries
from search.results.tables import results_table, why_no_results
from search.selection.pick import Pick
from search.space.sections import SelectSection
from search.space.selection import check_shares
from search.stats.constraints import Constraint
from search.stats.intervals import paired_ratio
from search.stats.metrics import METRICS, check_counts_known, needs_accuracy
from search.store.launch import Launch
from search.store.reader import Snapshot
from search.terms import SECONDS, THROUGHPUT, Role, Verdict


@dataclass(frozen=True)
class Recommendation:
    results: pd.DataFrame
    """With the columns `verdict` and `recommended`."""
    verdict: str
    command: str = ""
    """The command that goes on testing an unproven setting."""
    ranking: Sequence[str] = ()
    """Where each entry has its own frontier, the lines that rank them."""
    judgement: Judgement | None = None


def recommend(snapshot: Snapshot, select: SelectSection | None = None) -> Recommendation:
    """Apply the space's `select` rule, or else the given one. Baselines compete too."""
    launch = snapshot.launch
    _check_rule(launch, select)
    rule = launch.rule(select)
    results = results_table(snapshot, list(rule.weights))
    check_counts_known(rule.weights, launch.missing_counts, launch.space.name)
    results = results.assign(**{VERDICT: None}, recommended=False)
    judgement, command, ranking = None, "", list[str]()
    if results.empty:
        sentences = [why_no_results(snapshot)]
    elif results["role"].eq(Role.BOUND).all():
        sentences = ["No recommendation: an oracle is a bound, not a sampler."]
    elif (judgement := judge(snapshot, results, rule)) is None:
        sentences = [
            "No recommendation: max_drop is against the first baseline, which has no result."
        ]
    else:
        verdicts = [judgement.verdicts.get(judgement.configs.get(n, "")) for n in results.index]
        results[VERDICT] = pd.Series([v and str(v) for v in verdicts], dtype="str")
        wording = _Wording(launch, results, judgement)
        sentences, ranking = list(wording.sentences()), rank_entries(launch, results, judgement)
        if pick := judgement.pick:
            results.loc[judgement.row_of(pick.config), "recommended"] = True
            advice, command = how_to_continue(snapshot, judgement, pick, select)
            sentences += advice
    verdict = " ".join([*sentences, *findings(snapshot, results)])
    return Recommendation(results, verdict, command, ranking, judgement)


def _check_rule(launch: Launch, select: SelectSection | None) -> None:
    if select and launch.score and launch.score.is_share:
        check_shares(select)
    select = select or launch.space.select
    weighed = [launch.metric(name) for name in select.weights or ()]
    uses_accuracy = select.min_accuracy is not None or any(map(needs_accuracy, weighed))
    if not launch.scored and (uses_accuracy or (select.max_drop is not None and not launch.score)):
        cause = "first score is better lower" if launch.score else "prompts have no answers"
        raise InputError(f"This run's {cause}, so no rule can use accuracy.")


class _Wording:
    def __init__(self, launch: Launch, results: pd.DataFrame, judgement: Judgement) -> None:
        self._launch, self._results, self._judgement = launch, results, judgement
        self._evidence, self._rule = judgement.evidence, judgement.evidence.rule
        first = launch.space.first_baseline or ""
        found = results.index[results["role"].eq(Role.BASELINE) & results["label"].eq(first)]
        self._baseline = judgement.configs[found[0]] if len(found) else None

    def sentences(self) -> Iterator[str]:
        demands = list(map(self._demand, self._rule.requirements))
        if self._launch.space.constraints:
            demands.append("within the constraints")
        condition = re.sub(r"^(with .*) and with ", r"\1 and ", " and ".join(demands))
        if (pick := self._judgement.pick) is None:
            yield f"No recommendation: no setting is {condition}.".replace("is with ", "has ")
            return
        row = self._row(pick.config)
        yield self._headline(pick, row, condition)
        yield f"It has {self._figures(pick.config)}."
        yield from self._speed_caveats(pick.config, row)
        if row["split"] == "search":
            yield "It is unconfirmed: the best of many search scores is too high."
        elif pick.verdict and self._evidence.requirements_of(pick.config):
            yield self._certainty(pick, row)
        if pick.better_unproven:
            yield self._better_unproven(pick.better_unproven)
        elif row["role"] == Role.BASELINE and self._results["role"].eq(Role.FINALIST).any():
            yield "No searched setting does better under this rule."
        if "accuracy" in self._results and not self._results["accuracy"].any():
            yield "No setting got any example right, so check the model and the task."

    def _row(self, config: str) -> Row:
        return self._results.loc[self._judgement.row_of(config)].to_dict()

    def _headline(self, pick: Pick, row: Row, condition: str) -> str:
        name, best = row_name(row), f"the {self._rule.superlative} setting"
        if pick.verdict is Verdict.UNPROVEN:
            return f"Recommended, but unproven: {name}, a cautious choice of {best} {condition}."
        if pick.verdict is None:
            return f"Recommended: {name}, {best} {condition}".rstrip() + "."
        shown = f"shown to be {condition}".replace("be with ", "have ")
        return f"Recommended: {name}, {best} {shown}."

    def _demand(self, requirement: Constraint) -> str:
        metric, limit = requirement.metric, requirement.limit * requirement.metric.scale
        if not requirement.is_relative:
            noun = f"{metric.unit} {metric.noun}" if metric.is_score else " tokens per second"
            return f"with at least {limit:g}{noun}"
        unit = (
            (" point" if abs(requirement.limit) == 0.01 else " points") if metric.is_share else ""
        )
        if self._baseline:
            return f"within {abs(limit):g}{unit} of the first baseline's {metric.noun}"
        best = row_name(self._row(str(self._evidence.plan.reference)))
        return (
            f"within {abs(limit):g}{unit} of the {metric.noun} of the best-scoring finalist, {best}"
        )

    def _figures(self, config: str) -> str:
        row, speed, score = self._row(config), self._launch.speed, self._launch.score
        words = f"{speed.format(row[speed.name])} {speed.label.lower()}"
        if self._baseline not in (None, config) and math.isfinite(row["speedup"]):
            noun = "tokens per second" if speed.name == THROUGHPUT else "speed"
            words += f", {row['speedup']:.2f}x the first baseline's {noun}"
        return f"{score.format(row[score.name])} {score.noun} at {words}" if score else words

    def _speed_caveats(self, config: str, row: Row) -> Iterator[str]:
        if math.isnan(row[f"{self._launch.speed.name}_low"]):
            yield "Too few batches were timed to give its speed an interval."
        if self._baseline in (None, config):
            return
        records = self._evidence.records
        ratio = paired_ratio(METRICS[SECONDS], records[config], records[str(self._baseline)]).value
        if ratio > 1:
            yield f"It finishes later than that baseline: an example takes {ratio:.2f}x as long."

    def _certainty(self, pick: Pick, row: Row) -> str:
        examples = f"On {len(self._evidence.records[pick.config]):,} {SPLITS[row['split']]}s"
        if pick.verdict is Verdict.HOLDS:
            bounds = self._bounds(pick.config, is_proven=True)
            return f"{examples} {bounds}, so the rule holds at 95% confidence."
        return f"{examples} {self._bounds(pick.config, is_proven=False)}."

    def _better_unproven(self, config: str) -> str:
        name, is_faster = row_name(self._row(config)), self._rule.superlative == "fastest"
        return (
            f"{name[0].upper()}{name[1:]} {'is faster' if is_faster else 'ranks higher'}, with "
            f"{self._figures(config)}, but is unproven: {self._bounds(config, is_proven=False)}."
        )

    def _bounds(self, config: str, is_proven: bool) -> str:
        """Give the worst that a setting may be. An untested one may always be at the limit."""
        parts = []
        for requirement in self._evidence.requirements_of(config):
            metric, bound = requirement.metric, self._evidence.bound(config, requirement)
            if not is_proven:
                bound = requirement.sign * min(
                    requirement.sign * bound, requirement.sign * requirement.limit
                )
            if math.isnan(bound):
                parts.append("too few batches were timed to bound its speed")
            elif not requirement.is_relative:
                noun = metric.noun if metric.is_score else "tokens per second"
                verb = "is at least" if is_proven else "may be as low as"
                parts.append(f"its {noun} {verb} {metric.format(bound)}")
            elif (loss := -requirement.sign * bound) < 0:
                parts.append("it loses nothing")
            else:
                amount = f"{100 * loss:.1f} points" if metric.is_share else f"{loss:.3g}"
                parts.append(
                    f"it loses at most {amount}" if is_proven else f"it may lose up to {amount}"
                )
        return " and ".join(parts)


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
