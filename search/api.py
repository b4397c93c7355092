"""The Python interface: `search.launch`, `search.evaluate`, `search.load_run` and `Run`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from runners.common.errors import InputError, RunError, suggest
from search.probes.figures import FigureRequest
from search.results.chosen import RecommendedSetting, recommended_setting
from search.results.recommend import recommend, rule_from_flags
from search.results.run import cells_of, open_run, read_table, snapshot_of
from search.results.tables import decodes_table, trials_table
from search.results.view import build_results

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Run:
    """A sweep's or an evaluation's results. Each method reads them as they are now.

    A matrix's tables are its cells' in turn, with each cell's subfolder in a column `cell`.
    With `all_versions`, a table also has the results of earlier versions of the run's plugins, and
    numbers the versions in a column `plugin_version`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def pareto(self, all_versions: bool = False) -> pd.DataFrame:
        """Return the frontier, with 95% intervals. `split` says whether it has been confirmed."""
        results = self.results(all_versions)
        return results[results["on_frontier"].astype(bool)].reset_index(drop=True)

    def results(self, all_versions: bool = False) -> pd.DataFrame:
        """Return the rows of `pareto`, with the baselines and the other finalists."""
        return read_table(self.folder, lambda own: recommend(own).results, all_versions)

    def trials(self, all_versions: bool = False) -> pd.DataFrame:
        """Return a row for each trial, with its scores on the search or evaluation examples."""
        return read_table(self.folder, trials_table, all_versions)

    def decodes(self, all_versions: bool = False) -> pd.DataFrame:
        """Return a row for each decode of each trial and baseline.

        A row's `output` and `reference` are what `runners.score` takes.
        """
        return read_table(self.folder, partial(decodes_table, for_file=False), all_versions)

    def recommended(
        self,
        cell: str | None = None,
        *,
        max_drop: float | None = None,
        min_accuracy: float | None = None,
        min_speed: float | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> RecommendedSetting:
        """Return the setting that `search pareto` recommends, with its verdict.

        Each cell of a matrix has its own, so `cell` names one. Any of the keywords replaces the
        space's whole `select` rule. If no setting is recommended, a RunError says why.
        """
        limits = {"max_drop": max_drop, "min_accuracy": min_accuracy, "min_speed": min_speed}
        rule = rule_from_flags(limits, [f"{name}={w}" for name, w in (weights or {}).items()])
        with snapshot_of(self._cell(cell)) as snapshot:
            view = build_results(snapshot, recommend(snapshot, rule))
            if (setting := recommended_setting(snapshot, view)) is None:
                raise RunError(view.verdict)
        return setting

    def table(self, columns: str | None = None) -> pd.DataFrame:
        """Return the rows of `search table`.

        `columns` is the parameter that an ablation compares.
        """
        from search.results.paper_tables import paper_table

        return paper_table([self.folder], (), columns)[0]

    def plot(self, kind: str = "pareto", **options: Any) -> "Figure":
        """Return a figure of `search plot`, for plotly.

        The options are its flags, as in `logx=True`.
        """
        from plotly.graph_objects import Figure

        from dashboards.render.interactive import plotly_figure

        return Figure(plotly_figure(FigureRequest(kind, **options).draw([self.folder])))

    def _cell(self, name: str | None) -> Path:
        if not (cells := cells_of(self.folder)):
            if name is not None:
                raise InputError(f"{self.folder} is not a matrix, so it has no cell '{name}'.")
            return self.folder
        if name is None and len(cells) > 1:
            raise InputError(
                f"{self.folder} is a matrix, and each cell has its own recommendation. "
                f"Name one of: {', '.join(map(repr, cells))}."
            )
        if (name := name or next(iter(cells))) not in cells:
            raise InputError(f"The matrix has no cell '{name}'. {suggest(name, cells)}")
        if (folder := cells[name]) is None:
            raise RunError(f"Cell {name} has not run since the matrix last changed.")
        return folder


def load_run(folder: str | Path) -> Run:
    """Open a run by its folder, or by the study.db in it."""
    return Run(open_run(folder))


def launch(
    space: str | Path | Mapping[str, Any] | Run,
    *,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    address: str | None = None,
    reuse: str | Path | Sequence[str | Path] = (),
) -> Run:
    """Run or resume a sweep, as `search launch` does.

    `space` is a file, a shipped space's name or a dict. Each override is `key=value`.
    Given a run or its folder, it resumes that from the space and plugins that the folder keeps, or
    repeats it in `out`.
    """
    from search.sweep.evaluate import stored_evaluation
    from search.sweep.launch import run_launch
    from search.sweep.plans import named_run, open_plan

    with _as_source(space) as source:
        if stored_evaluation(source, overrides):
            if reuse:
                raise InputError(f"{source} is an evaluation, which takes no reuse.")
            return evaluate(source, overrides=overrides, out=out, address=address)
        plan = open_plan(source, overrides)
        return Run(run_launch(plan, out or named_run(source), address, reuse))


def evaluate(
    space: str | Path | Mapping[str, Any] | Run | RecommendedSetting,
    *,
    overrides: Sequence[str] = (),
    examples: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
) -> Run:
    """Measure a space's fixed settings on the test set, as `search eval` does.

    `space` is what `launch` takes, or a recommended setting. Each override is `key=value`.
    """
    from search.sweep.evaluate import evaluate_source, load_evaluation

    if examples is not None and examples < 1:
        raise InputError(f"examples must be at least 1, not {examples}.")
    with _as_source(space) as source:
        plan = load_evaluation(source, overrides)
        return Run(evaluate_source(source, plan, examples, out, address))


@contextmanager
def _as_source(
    space: str | Path | Mapping[str, Any] | Run | RecommendedSetting,
) -> Iterator[str | Path | Mapping[str, Any]]:
    """Yield a path or a plain dict. A dict may give a loaded module as `model` or `model.path`."""
    from torch import nn

    from runners.models.custom.loaded import as_model_section

    if isinstance(space, Run | RecommendedSetting):
        space = space.folder if isinstance(space, Run) else space.space
    model = space.get("model") if isinstance(space, Mapping) else None
    given = dict(model) if isinstance(model, Mapping) else {"path": model}
    if not (
        isinstance(space, Mapping) and isinstance(module := given.pop("path", None), nn.Module)
    ):
        yield space
        return
    with as_model_section(module, given) as section:
        yield {**space, "model": section, "workers": {"ray": False, **(space.get("workers") or {})}}
