"""The Python interface: `search.launch`, `search.evaluate`, `search.load_run` and `Run`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from runners.common.errors import InputError
from search.probes.figures import FigureRequest
from search.results.recommend import recommend
from search.results.run import open_run, read_table
from search.results.tables import decodes_table, trials_table
from search.store.reader import Snapshot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Run:
    """A sweep's or an evaluation's results. Each method reads them as they are now.

    A matrix's tables are its cells' in turn, with each cell's subfolder in a column `cell`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def pareto(self) -> pd.DataFrame:
        """Return the frontier, with 95% intervals. `split` says whether it has been confirmed."""
        results = self.results()
        return results[results["on_frontier"].astype(bool)].reset_index(drop=True)

    def results(self) -> pd.DataFrame:
        """Return the rows of `pareto`, with the baselines and the other finalists."""
        return self._read(lambda snapshot: recommend(snapshot).results)

    def trials(self) -> pd.DataFrame:
        """Return a row for each trial, with its scores on the search or evaluation examples."""
        return self._read(trials_table)

    def decodes(self) -> pd.DataFrame:
        """Return a row for each decode of each trial and baseline."""
        return self._read(decodes_table)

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

    def _read(self, table: Callable[[Snapshot], pd.DataFrame]) -> pd.DataFrame:
        return read_table(self.folder, table)


def load_run(folder: str | Path) -> Run:
    """Open a run by its folder, or by the study.db in it."""
    return Run(open_run(folder))


def launch(
    space: str | Path | Mapping[str, Any],
    *,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    address: str | None = None,
    reuse: str | Path | Sequence[str | Path] = (),
) -> Run:
    """Run or resume a sweep, as `search launch` does.

    `space` is a file, a shipped space's name or a dict. Each override is `key=value`.
    """
    from search.space.plan import load_plan
    from search.sweep.launch import run_launch

    with _with_loaded_module(space) as source:
        return Run(run_launch(load_plan(source, overrides), out, address, reuse))


def evaluate(
    space: str | Path | Mapping[str, Any],
    *,
    overrides: Sequence[str] = (),
    examples: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
) -> Run:
    """Measure a space's fixed settings on the test set, as `search eval` does.

    `space` is a file, a shipped space's name or a dict. Each override is `key=value`.
    """
    from search.sweep.evaluate import load_evaluation, run_evaluation

    if examples is not None and examples < 1:
        raise InputError(f"examples must be at least 1, not {examples}.")
    with _with_loaded_module(space) as source:
        return Run(run_evaluation(load_evaluation(source, overrides), examples, out, address))


@contextmanager
def _with_loaded_module(
    space: str | Path | Mapping[str, Any],
) -> Iterator[str | Path | Mapping[str, Any]]:
    """Let a dict give a module as `model` or `model.path`. It is run in this process."""
    from torch import nn

    from runners.models.custom.loaded import as_model_section

    model = space.get("model") if isinstance(space, Mapping) else None
    given = dict(model) if isinstance(model, Mapping) else {"path": model}
    if not (
        isinstance(space, Mapping) and isinstance(module := given.pop("path", None), nn.Module)
    ):
        yield space
        return
    with as_model_section(module, given) as section:
        yield {**space, "model": section, "workers": {"ray": False, **(space.get("workers") or {})}}
