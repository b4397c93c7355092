"""A matrix as one HTML file: its answer, its table of methods, and then each cell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dashboards.answer import LONGEST_REASON, Statement, Topic, failures_in_words
from dashboards.figures.concurrency import concurrency_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.labels import capitalised, counted, row_name, shortened
from dashboards.render.pages import render_page
from dashboards.report.exhibits import Source, figures, methods_exhibit
from dashboards.tables.display import describe_settings
from dashboards.tables.methods import Methods
from dashboards.view import RunView
from search.terms import Phase, Role

_MOST_FIGURES, _MOST_NAMED = 12, 3
_CERTAINTIES = (Topic.PROVEN, Topic.UNPROVEN, Topic.UNCONFIRMED)


@dataclass(frozen=True)
class CellSummary:
    source: Source
    view: RunView | None
    """None if it has not begun."""
    link: str | None
    """To its own report, if it has one."""

    @property
    def name(self) -> str:
        return self.source.folder.name

    def says(self, topic: str) -> str:
        """Return what its answer says under a heading, if anything."""
        return " ".join(s.text for s in (self.view.answer if self.view else ()) if s.topic == topic)

    @property
    def pick(self) -> str:
        """The method that it recommends, if any."""
        if not (row := self.view and self.view.recommended):
            return ""
        return row_name(row) if row["role"] == Role.BASELINE else str(row["label"])

    @property
    def settings(self) -> str:
        """What was chosen for its pick. A baseline has nothing to choose."""
        if not (self.view and (row := self.view.recommended)) or row["role"] == Role.BASELINE:
            return ""
        return describe_settings(self.view, row)

    @property
    def ties(self) -> str:
        """The methods that tie with its pick."""
        return self.view.phrase(Topic.TIES) if self.view else ""

    @property
    def certainty(self) -> str:
        """Whether its pick is proven, in a word. Empty where the rule has nothing to test."""
        return next((topic.lower() for topic in _CERTAINTIES if self.says(topic)), "")


def matrix_page(source: Source, methods: Methods | str, cells: Sequence[CellSummary]) -> str:
    """`methods` is the table, or the reason why there is none."""
    views = [cell.view for cell in cells if cell.view]
    makers = {}
    if isinstance(methods, Methods) and len({view.conditions.batch_size for view in views}) > 1:
        makers["concurrency"] = partial(concurrency_chart, methods)
    shown, left_out = figures(source, makers)
    frontiers = [
        figures(cell.source, {"pareto": partial(pareto_chart, {cell.view.name: cell.view})})[0]
        if cell.view and number < _MOST_FIGURES
        else []
        for number, cell in enumerate(cells)
    ]
    return render_page(
        "matrix.html",
        source=source,
        answer=_answer(cells),
        is_toy=any(view.conditions.is_toy for view in views),
        methods=methods_exhibit(source, methods) if isinstance(methods, Methods) else None,
        why_not=methods,
        figures=shown,
        left_out=left_out,
        cells=cells,
        frontiers=frontiers,
    )


def _answer(cells: Sequence[CellSummary]) -> list[Statement]:
    """Sum up the cells' answers. The page gives each cell's pick and ties below these."""
    answer = [_picks(cells)]
    for topic in (Topic.RULE, Topic.CONSTRAINTS):
        places: dict[str, list[str]] = {}
        for cell in cells:
            if cell.view and (text := _stated(cell, topic)):
                places.setdefault(text, []).append(cell.name)
        for text, names in places.items():
            is_general = len(places) == 1 and (topic is Topic.RULE or len(names) == len(cells))
            answer.append(Statement(topic, text if is_general else f"In {_named(names)}: {text}"))
    answer += [Statement(Topic.FAILURES, text) for text in _failures(cells)]
    judged_apart = [c.name for c in cells if c.view and c.view.launch.chosen]
    if judged_apart and any(c.view and c.view.launch.is_given_its_settings for c in cells):
        text = (
            f"The search ran in {_named(judged_apart)}, where the rule was applied to other "
            "examples than in the rest. The picks can differ for that reason alone."
        )
        answer.append(Statement(Topic.NOTE, text))
    if waiting := [c.name for c in cells if not (c.view and c.view.launch.phase is Phase.FINISHED)]:
        answer.append(Statement(Topic.NOTE, f"Unfinished or not begun: {_named(waiting)}."))
    return answer


def _stated(cell: CellSummary, topic: Topic) -> str:
    if topic is Topic.CONSTRAINTS and cell.view and cell.view.constraints:
        return f"{capitalised('; '.join(cell.view.constraints))}."
    return cell.says(topic)


def _picks(cells: Sequence[CellSummary]) -> Statement:
    """Count the cells in which each method is recommended, and how many of those picks are sure."""
    certainties: dict[str, list[str]] = {}
    for cell in cells:
        if cell.pick:
            certainties.setdefault(cell.pick, []).append(cell.certainty)
    if not certainties:
        return Statement(Topic.NO_RECOMMENDATION, "No cell has a recommended setting.")
    parts = []
    for name, own in sorted(certainties.items(), key=lambda pair: -len(pair[1])):
        words = Counter(filter(None, own))
        sure = ", ".join(word if n == len(own) else f"{n} {word}" for word, n in words.items())
        share = f"{len(own)} of {counted([len(cells)], 'cell')}"
        parts.append(f"{name} in {share}" + (f" ({sure})" if sure else ""))
    return Statement(Topic.RECOMMENDED, f"{'; '.join(parts)}.")


def _failures(cells: Sequence[CellSummary]) -> list[str]:
    """Give the errors of baselines, finalists and whole cells, and then count the failed trials."""
    views = {cell.name: cell.view for cell in cells if cell.view}
    places: dict[tuple[str, str], list[str]] = {}
    for name, view in views.items():
        for failure in view.launch.errors.items():
            places.setdefault(failure, []).append(name)
    texts = [
        f"{capitalised(subject)} failed in {_named(names)}: {shortened(reason, LONGEST_REASON)}"
        for (subject, reason), names in list(places.items())[:_MOST_NAMED]
    ]
    if others := len(places) - len(texts):
        texts.append(f"The cells below give {counted([others], 'other failure')}.")
    if reasons := [error for view in views.values() for error in view.trials["error"].dropna()]:
        total = counted([sum(len(view.trials) for view in views.values())], "trial")
        texts.append(failures_in_words(f"{len(reasons):,} of {total}", reasons))
    return texts


def _named(cells: Sequence[str]) -> str:
    named, others = "; ".join(cells[:_MOST_NAMED]), len(cells[_MOST_NAMED:])
    return f"{named} and {counted([others], 'other cell')}" if others else named
