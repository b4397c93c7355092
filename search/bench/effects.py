"""Each paper's effect on `worksheet`: tuned on search problems, then measured on test problems."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dashboards.figures.effects import effects_chart
from dashboards.labels import counted
from dashboards.render.chart import Chart
from search.api import evaluate, launch
from search.console import show
from search.probes.influence import probe_influence
from search.results.measures import with_bounds
from search.results.run import snapshot_of
from search.results.view import build_view
from search.space.cells import read_index
from search.space.load import load_sections
from search.space.selection import DEFAULT_MAX_DROP
from search.stats.intervals import paired_difference, paired_ratio, speedup
from search.stats.metrics import METRICS

_THRESHOLD, _ONE_TOKEN = "threshold", "one token per pass"
_ACCURACY, _PASSES, _SPEED = (
    METRICS[name] for name in ("accuracy", "forward_passes", "seconds_per_example")
)
_PROBED = 2


def effects(folder: Path, examples: int = 500, overrides: Sequence[str] = ()) -> Chart:
    """Print the effects, and chart the gains by depth. The runs stay in `folder`, and resume."""
    cells = _tuned_and_tested("worksheet_depth", folder, examples, overrides)
    gains = pd.DataFrame(row for cell in cells for row in _against(cell, _THRESHOLD))
    pairs = pd.DataFrame(row for depth in gains["depth"].unique() for row in _independence(depth))
    (timed,) = _tuned_and_tested("worksheet_speed", folder, examples, overrides)

    with snapshot_of(timed) as snapshot:
        conditions = build_view(snapshot).conditions
    tested = counted([examples], "test example")
    show(f"{conditions.model_name} · worksheet · {tested} · {conditions.hardware}")
    _show("Tuned for passes, against the threshold", gains, "gain", "fewer passes")
    for reference in (_THRESHOLD, _ONE_TOKEN):
        speeds = pd.DataFrame(_against(timed, reference))
        _show(f"Tuned for speed, against {reference}", speeds, "speedup", "the speed")
    caption = (
        f"{conditions.model_name} · worksheet · {tested} at each depth, {_PROBED} for the pairs · "
        f"{conditions.device}, {conditions.dtype}"
    )
    return effects_chart(gains[gains["method"] != _THRESHOLD], pairs, caption)


def _tuned_and_tested(
    space: str, folder: Path, examples: int, overrides: Sequence[str]
) -> list[Path]:
    launch(space, overrides=overrides, out=folder / space)
    tested = evaluate(space, overrides=overrides, examples=examples, out=folder / space).folder
    index = read_index(tested)
    assert index is not None, "both spaces are matrices"
    return [tested / cell.name for cell in index.cells]


def _against(run: Path, reference: str) -> Iterator[dict[str, Any]]:
    """Return a row for each method of one cell, paired with `reference`."""
    with snapshot_of(run) as snapshot:
        depth, found = snapshot.launch.space.task.option("depth"), snapshot.records("test")
        records = {s.label: found.of(s.config) for s in [*snapshot.baselines, *snapshot.trials]}
    theirs = records[reference]
    for method, own in records.items():
        spans = {
            "accuracy_difference": paired_difference(_ACCURACY, own, theirs),
            "gain": paired_ratio(_PASSES, theirs, own),
            "speedup": speedup(_SPEED, own, theirs),
        }
        yield {
            "depth": depth,
            "method": method,
            "reference": reference,
            "examples": len(own),
            "accuracy": _ACCURACY.value(own),
            "passes": _PASSES.value(own),
            "is_as_accurate": spans["accuracy_difference"].value >= -DEFAULT_MAX_DROP - 1e-9,
            **{name: value for item in spans.items() for name, value in with_bounds(*item).items()},
        }


def _independence(depth: int) -> Iterator[dict[str, Any]]:
    flags = {"model": "builtin_worksheet", "task": "worksheet", "workers.batch_size": 32}
    sections = load_sections(flags, [f"task.depth={depth}"], ["task"])
    cells = probe_influence(sections, _PROBED, None)[0].data
    for unit, own in cells.groupby("unit"):
        changed = np.average(own["changed"], weights=own["examples"])
        yield {"depth": depth, "unit": unit, "independent": 1 - changed}


def _show(title: str, rows: pd.DataFrame, ratio: str, unit: str) -> None:
    show(f"\n{title}")
    show(f"Depth  {'Method':<20}Accuracy  Passes  {'Difference, in points':<26}Times {unit}")
    for row in rows.to_dict("records"):
        line = f"{row['depth']:>5}  {row['method']:<20}{row['accuracy']:>8.1%}{row['passes']:>8.2f}"
        if row["method"] != row["reference"]:
            points = [100 * row[f"accuracy_difference{end}"] for end in ("", "_low", "_high")]
            times = [row[f"{ratio}{end}"] for end in ("", "_low", "_high")]
            line += f"  {'{:+.1f} ({:+.1f} to {:+.1f})'.format(*points):<26}"
            line += "{:.2f}x ({:.2f} to {:.2f})".format(*times)
            line += "" if row["is_as_accurate"] else ", but less accurate"
        show(line)
