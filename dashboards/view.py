"""A run, as plain values and DataFrames."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dashboards.answer import Statement, Topic, constraints_in_words
from dashboards.labels import counted
from dashboards.measured_on import MeasuredOn
from search.space.record import SpaceRecord
from search.space.sections import SelectSection
from search.stats.metrics import Metric
from search.store.launch import Launch
from search.terms import (
    SECONDS,
    THROUGHPUT,
    UNSEEN,
    Quantity,
    Role,
    State,
    Verdict,
    judged_score,
    speedup_quantity,
)

VERDICT, AUP, TIMED_EXAMPLES = "verdict", "aup", "timed_examples"
SPLITS = {
    "confirm": "unseen example",
    "search": "search example",
    "test": "test example",
    "report": "unseen example",
}
_ACCEPTANCE = "acceptance_length"
_MODELLED = (SECONDS, THROUGHPUT, "latency", "latency_p95")


@dataclass(frozen=True)
class RunStatus:
    """How far a run has come. It needs no scores, and so is quick to read."""

    launch: Launch
    conditions: MeasuredOn
    states: Mapping[State, int]
    """How many trials are in each."""
    timing: str
    """How the search was timed, with the latency model's error or the reason for measuring."""
    decodes: int
    worker_seconds: float
    failures: Mapping[str, str]

    @property
    def space(self) -> SpaceRecord:
        return self.launch.space

    @property
    def name(self) -> str:
        return self.space.name

    @property
    def failures_by_reason(self) -> dict[str, str]:
        """What failed, in a few words, for each reason."""
        subjects: dict[str, list[str]] = {}
        for subject, reason in self.failures.items():
            subjects.setdefault(reason, []).append(subject)
        return {
            reason: ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
            for reason, names in subjects.items()
        }


@dataclass(frozen=True)
class RunResults(RunStatus):
    """A run's finalists and baselines, and the answer that they give."""

    unused: Mapping[int | str, Collection[str]]
    """By trial number or baseline's label: the parameters of its entry that it ignores."""
    results: pd.DataFrame
    answer: Sequence[Statement]
    command: str
    """The command that goes on testing an unproven setting, if there is one."""
    ranking: Sequence[str]
    """Where each entry has its own frontier, a heading and then a line for each."""
    has_mixed_timings: bool
    """Whether some confirmed or tested settings were timed in the run of another seed."""
    select: SelectSection
    """The rule that the answer applies, which need not be the space's own."""

    @property
    def verdict(self) -> str:
        """The statements of the answer, as one paragraph."""
        return " ".join(map(str, self.answer))

    def phrase(self, topic: Topic) -> str:
        """Return the few words in which the answer speaks of a topic, if it does."""
        return next((each.phrase for each in self.answer if each.topic is topic), "")

    @property
    def constraints(self) -> list[str]:
        return constraints_in_words(self.launch)

    @property
    def objectives(self) -> Sequence[str]:
        return self.space.objectives

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return self.launch.metrics

    @property
    def searched(self) -> Mapping[str, Sequence[str]]:
        return self.launch.searched

    @property
    def is_modelled(self) -> bool:
        """Whether the speeds on search examples are modelled. All others are measured."""
        return self.launch.timing.modelled

    def quantity(self, column: str) -> Quantity:
        if column == "speedup":
            return speedup_quantity(self.objectives)
        if column.startswith(UNSEEN):
            return self.quantity(column.removeprefix(UNSEEN)).unseen
        if (name := column.removesuffix("_difference")) != column and column not in self.metrics:
            return self.metrics[name].difference
        return self.metrics[column]

    @property
    def score(self) -> Quantity | None:
        return judged_score(self.objectives, self.metrics)

    @property
    def maximised(self) -> list[str]:
        return [name for name, metric in self.metrics.items() if metric.maximise]

    @property
    def searched_parameters(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.searched.values() for name in names))

    @property
    def frontier_and_baselines(self) -> pd.DataFrame:
        """The frontier, the baselines, and any setting off it that is recommended or proven."""
        results = self.results
        shown = results["on_frontier"].astype(bool) | results["recommended"]
        if VERDICT in results:
            shown |= results[VERDICT].eq(Verdict.HOLDS) & results["same_as"].isna()
        return results[shown | results["role"].ne(Role.FINALIST)]

    @property
    def has_own_frontiers(self) -> bool:
        return self.space.has_own_frontiers

    @property
    def missing_frontiers(self) -> str:
        """A sentence on the entries that should have a frontier and lack one, if any do."""
        present = set(self.results.loc[self.results["on_frontier"].astype(bool), "label"])
        names = [f"'{label}'" for label in self.searched if label not in present]
        return f"No frontier for {', '.join(names)}." if names and self.has_own_frontiers else ""

    @property
    def scored(self) -> bool:
        """Whether the run has an accuracy. Prompts with no answers have none."""
        return "accuracy" in self.metrics

    @property
    def is_causal(self) -> bool:
        return self.launch.causal

    @property
    def trial_split(self) -> str:
        """Where the numbers in `trials` come from."""
        return "test" if self.results["split"].eq("test").any() else "search"

    @property
    def is_unconfirmed(self) -> bool:
        return bool(self.results["split"].eq("search").any())

    @property
    def recommended(self) -> dict[Any, Any] | None:
        return next(iter(self.results[self.results["recommended"]].to_dict("records")), None)

    def verdict_of(self, row: Mapping[Any, Any]) -> Verdict | None:
        given = row[VERDICT]
        return None if pd.isna(given) else Verdict(given)

    @property
    def is_unproven(self) -> bool:
        """Whether a setting is recommended that has not been shown to meet the rule."""
        return bool(self.recommended and self.verdict_of(self.recommended) is Verdict.UNPROVEN)

    @property
    def recommended_as(self) -> str:
        """What the recommended setting is called, wherever it is marked."""
        return "Recommended but unproven" if self.is_unproven else "Recommended"

    @property
    def quality(self) -> str:
        """The first score, among the objectives if they have one. Without any, a second cost."""
        names = list(dict.fromkeys([*self.objectives, *self.metrics]))
        return next((name for name in names if self.metrics[name].is_score), names[1])

    @property
    def trade_off(self) -> tuple[str, str]:
        """The metrics to draw across and up. They are objectives, as far as there are two."""
        names = list(self.objectives)
        if len(names) == 1 and self.metrics[names[0]].is_score:
            names.append(SECONDS)
        elif len(names) == 1:  # on a causal model every setting writes the same text
            partners = [_ACCEPTANCE, THROUGHPUT] if self.is_causal else [self.quality]
            names.append(next(name for name in partners if name != names[0]))
        x = next((name for name in names if not self.metrics[name].is_score), names[1])
        others = [name for name in names if name != x]
        return x, next((name for name in others if self.metrics[name].is_score), others[0])

    @property
    def drawn_metrics(self) -> list[str]:
        """For a figure that has room for every objective."""
        return list(dict.fromkeys([*self.trade_off[::-1], *self.objectives]))

    @property
    def ranked_finalists(self) -> pd.DataFrame:
        """The finalists: the recommended one first, then by the first objective."""
        finalists = self.results[self.results["role"] == Role.FINALIST]
        return finalists.sort_values("recommended", ascending=False, kind="stable")

    @property
    def pinned_model(self) -> dict[str, Any]:
        """The space's `model`, at the commit that was measured: a branch may have moved since."""
        commit = self.launch.weights.partition("+")[0].partition("@")[
            2
        ]  # an adapter's base comes after
        return self.space.model.model_dump(exclude_none=True) | (
            {"revision": commit} if commit else {}
        )

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the model, task and device as columns, for formats that have no caption."""
        return self.conditions.labelled(table)

    @property
    def caption(self) -> str:
        """The model, task, examples and device, so that no number can pass for another model's."""
        if self.results.empty:
            return self.conditions.caption("no results")
        counts, split = self.results["examples"], self.results["split"].iloc[0]
        return self.conditions.caption(counted(counts, SPLITS[split]) + self.caveats(split))

    @property
    def seen_note(self) -> str:
        """Say how many of an evaluation's examples its settings were chosen on."""
        launch, measured = self.launch, max(self.results["examples"], default=0)
        # An unfinished evaluation has not reached them all.
        seen = launch.searchable_in_test - sum(place >= measured for place in launch.seen_in_test)
        note = f"The choice of these settings saw {seen:,} of these examples"
        if UNSEEN + "examples" in self.results:
            return f"{note}. The rule's test and the columns marked unseen leave those out."
        return f"{note}, which flatters them." if seen else f"{note}."

    def timing_of(self, split: str) -> str:
        return "modelled" if self.is_modelled and split == "search" else "measured"

    def caveats(self, split: str) -> str:
        """Return what a caption adds to its count of examples from `split`."""
        if split == "search":
            return f", unconfirmed{self._modelled}"
        return ", greedy settings timed with another seed" if self.has_mixed_timings else ""

    def has_modelled_values(self, metric: str) -> bool:
        """Say whether the metric's values on search examples are modelled."""
        return self.is_modelled and metric in _MODELLED

    @property
    def _modelled(self) -> str:
        return ", modelled speeds" if self.is_modelled else ""


@dataclass(frozen=True)
class RunView(RunResults):
    """A run's results with all of its trials, for which every decode has to be read."""

    parameters: Sequence[str]
    """Those of trials and baselines alike, searched or not."""
    trials: pd.DataFrame
    provenance: Mapping[str, Any]

    @property
    def caption(self) -> str:
        return self.search_caption if self.results.empty else super().caption

    @property
    def measured_trials(self) -> pd.DataFrame:
        return self.trials[self.trials["examples"].gt(0) & self.trials["state"].ne(State.FAIL)]

    @property
    def search_caption(self) -> str:
        """The caption of what is drawn from all trials, and not from the finalists."""
        counts = self.measured_trials["examples"]
        if counts.empty:
            return self.conditions.caption("no examples yet")
        examples = counted(counts, SPLITS[self.trial_split])
        return self.conditions.caption(f"{examples} per trial{self._modelled}")

    def trial_caption(self, number: int) -> str:
        """Return the caption of one trial, with the examples that it was measured on."""
        finalist = self.results[self.results["trial"].isin([number])]
        split = finalist["split"].iloc[0] if len(finalist) else self.trial_split
        own = finalist if len(finalist) else self.trials[self.trials["trial"] == number]
        examples = counted(own["examples"], SPLITS[split])
        return self.conditions.caption(examples + (", unconfirmed" if split == "search" else ""))


def enough_to_lead(examples: Sequence[int], finalists: int) -> int:
    """Return the fewest examples with which a trial may lead, so that a lucky start does not count.

    It is over half of what the best-measured few have, so one that runs ahead does not oust them.
    """
    most = sorted((count for count in examples if count), reverse=True)[:finalists]
    return min(most, default=0) // 2 + 1
