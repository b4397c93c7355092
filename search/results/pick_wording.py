"""Says in words which setting is recommended, what it measured and how sure that is."""

import math
import re
from collections.abc import Iterator

import pandas as pd

from dashboards.answer import Statement, Topic
from dashboards.labels import capitalised, counted, row_name
from dashboards.tables.display import spelled_settings
from dashboards.view import SPLITS
from search.results.judging import Judgement
from search.results.measures import Row
from search.selection.pick import Pick
from search.stats.constraints import Constraint
from search.stats.intervals import paired_ratio
from search.stats.metrics import METRICS
from search.store.reader import Snapshot
from search.terms import COMPARISONS, SECONDS, THROUGHPUT, Role, Verdict


class PickWording:
    def __init__(self, snapshot: Snapshot, results: pd.DataFrame, judgement: Judgement) -> None:
        self._snapshot, self._launch = snapshot, snapshot.launch
        self._results, self._judgement = results, judgement
        self._evidence, self._rule = judgement.evidence, judgement.evidence.rule
        first = self._launch.space.first_baseline or ""
        found = results.index[results["role"].eq(Role.BASELINE) & results["label"].eq(first)]
        self._baseline = judgement.configs[found[0]] if len(found) else None

    def statements(self) -> Iterator[Statement]:
        demands = list(map(self._demand, self._rule.requirements))
        if self._launch.space.constraints:
            demands.append("estimated to be within the constraints")
        condition = re.sub(r"^(with .*) and with ", r"\1 and ", " and ".join(demands))
        if (pick := self._judgement.pick) is None:
            lacking = f"There is no setting {condition}."
            yield Statement(Topic.NO_RECOMMENDATION, lacking)
            return
        row = self._row(pick.config)
        doubt = ", as a cautious but unproven choice" if pick.verdict is Verdict.UNPROVEN else ""
        yield Statement(Topic.RECOMMENDED, f"{capitalised(row_name(row))}{doubt}.")
        yield Statement(Topic.SETTINGS, self._settings(row))
        wanted = f"the {self._rule.superlative} setting {condition}".rstrip()
        yield Statement(Topic.RULE, f"{capitalised(wanted)}.", wanted)
        yield Statement(Topic.MEASURED, f"{self._figures(pick.config)}.")
        if row["split"] == "search":
            yield Statement(Topic.UNCONFIRMED, "The best of many search scores is too high.")
        elif pick.verdict and self._evidence.requirements_of(pick.config):
            yield self._certainty(pick, row)
        for note in self._notes(pick, row):
            yield Statement(Topic.NOTE, note)

    def _notes(self, pick: Pick, row: Row) -> Iterator[str]:
        yield from self._speed_caveats(pick.config, row)
        if better := pick.better_unproven:
            if pick.verdict is not Verdict.UNPROVEN or self._judgement.seems_to_meet(better):
                yield self._better_unproven(better)
        elif row["role"] == Role.BASELINE and self._results["role"].eq(Role.FINALIST).any():
            yield "No searched setting does better under this rule."
        if "accuracy" in self._results and not self._results["accuracy"].any():
            yield "No setting got any example right, so check the model and the task."

    def _row(self, config: str) -> Row:
        return self._results.loc[self._judgement.row_of(config)].to_dict()

    def _settings(self, row: Row) -> str:
        """Spell the sampler, and each parameter of its entry that has an effect."""
        setting, space = self._snapshot.setting(row), self._launch.space
        entry = (space.baselines if row["role"] == Role.BASELINE else space.samplers)[setting.label]
        written = {name: setting.parameters[name] for name in entry if name in setting.parameters}
        return spelled_settings({"sampler": setting.sampler, **written})

    def _demand(self, requirement: Constraint) -> str:
        metric, limit = requirement.metric, requirement.limit * requirement.metric.scale
        if not requirement.is_relative:
            noun = f"{metric.unit} {metric.noun}" if metric.is_score else " tokens per second"
            return f"with at least {limit:,.10g}{noun}"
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
        words = speed.in_words(row[speed.name])
        if self._baseline not in (None, config) and math.isfinite(row["speedup"]):
            noun = "tokens per second" if speed.name == THROUGHPUT else "speed"
            times = COMPARISONS["speedup"].format(row["speedup"])
            words += f", {times}x the first baseline's {noun}"
        for metric in self._rule.ranked_by:
            if metric.name not in (speed.name, score and score.name):
                words += f", and {metric.in_words(row[metric.name])}"
        return f"{score.in_words(row[score.name])} at {words}" if score else words

    def _speed_caveats(self, config: str, row: Row) -> Iterator[str]:
        if math.isnan(row[f"{self._launch.speed.name}_low"]):
            yield "Too few batches were timed to give its speed an interval."
        if self._baseline in (None, config):
            return
        records = self._evidence.records
        ratio = paired_ratio(METRICS[SECONDS], records[config], records[str(self._baseline)]).value
        if ratio > 1:
            yield f"It finishes later than that baseline: an example takes {ratio:.2f}x as long."

    def _certainty(self, pick: Pick, row: Row) -> Statement:
        noun = SPLITS["confirm" if self._launch.seen_in_test else row["split"]]
        examples = f"On {counted([len(self._evidence.records[pick.config])], noun)}"
        bounds = self._bounds(pick.config, is_proven=pick.verdict is Verdict.HOLDS)
        if pick.verdict is Verdict.HOLDS:
            proof = f"{examples} {bounds}, so the rule holds at 95% confidence."
            return Statement(Topic.PROVEN, proof)
        why = ", by a test that is stricter than its interval" if " may " in bounds else ""
        return Statement(Topic.UNPROVEN, f"{examples} {bounds}{why}.")

    def _better_unproven(self, config: str) -> str:
        name, is_faster = row_name(self._row(config)), self._rule.superlative == "fastest"
        return (
            f"{capitalised(name)} {'seems faster' if is_faster else 'ranks higher'}, with "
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
            worst = -1 if requirement.is_relative else 0
            if math.isnan(bound):
                parts.append("too few batches were timed to bound its speed")
            elif metric.is_share and metric.maximise and bound <= worst and not is_proven:
                parts.append(f"no test has bounded its {metric.noun}")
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
