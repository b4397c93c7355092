"""The kinds of figure, and the options that each takes, for `search plot` and `Run.plot`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from runners.common.errors import InputError, suggest

if TYPE_CHECKING:
    from dashboards.render.chart import Chart

Kind = Literal[
    "pareto",
    "sensitivity",
    "importance",
    "parallel",
    "progress",
    "acceptance",
    "concurrency",
    "network",
    "attention",
    "confidence",
]
_KINDS_TAKING = {
    **dict.fromkeys(("x", "y"), ("pareto", "sensitivity", "importance", "parallel")),
    **dict.fromkeys(("xlim", "logx"), ("pareto", "progress")),
    **dict.fromkeys(("ylim", "logy"), ("pareto", "progress", "concurrency")),
    **dict.fromkeys(("color", "confirmed_only"), ("pareto",)),
    "method": ("sensitivity", "importance", "parallel"),
    "trial": ("network", "attention", "confidence"),
    "example": ("confidence",),
}


@dataclass(frozen=True)
class FigureRequest:
    """A kind of figure with its options. None leaves a choice to the figure."""

    kind: str = "pareto"
    x: str | None = None
    y: str | None = None
    color: str | None = None
    xlim: tuple[float, float] | None = None
    ylim: tuple[float, float] | None = None
    logx: bool | None = None
    logy: bool | None = None
    confirmed_only: bool | None = None
    trial: int | None = None
    example: str | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise InputError(f"Unknown kind '{self.kind}'. {suggest(self.kind, get_args(Kind))}")
        for option, kinds in _KINDS_TAKING.items():
            if getattr(self, option) is not None and self.kind not in kinds:
                raise InputError(f"--kind {self.kind} does not take --{option.replace('_', '-')}.")

    def draw(self, runs: Sequence[Path]) -> "Chart":
        from dashboards.figures.concurrency import concurrency_chart
        from dashboards.render.chart import AxisChoice, CannotShow
        from search.results.charts import results_chart
        from search.results.methods import methods_table

        if runs[1:] and self.kind != "pareto":
            raise InputError(f"--kind {self.kind} does not take more than one run.")
        try:
            if self.kind in _KINDS_TAKING["trial"]:
                from search.probes.tracing import plan_chart, traced_chart

                if self.kind == "confidence":
                    return traced_chart(runs[0], self.trial, self.example)
                return plan_chart(runs[0], self.kind, self.trial)
            axes = AxisChoice(self.xlim, self.logx), AxisChoice(self.ylim, self.logy)
            if self.kind == "concurrency":
                return concurrency_chart(methods_table(runs), axes[1])
            only = bool(self.confirmed_only)
            return results_chart(
                runs, self.kind, self.x, self.y, self.color, axes, only, self.method
            )
        except CannotShow as reason:
            raise InputError(f"Cannot draw {self.kind}. {reason}") from None
