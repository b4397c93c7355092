"""A sweep ends by writing its report and figure, so no run may be too odd for them."""

import re

import pytest

from search.results.report import write_outputs
from tests.dashboards.planted import plant_run

FEW = "samplers.scan={threshold: [0.5, 0.7, 0.9], block_size: [8, 16]}"
ODD = {
    "one trial": ([FEW], {"trials": 1}),
    "one example": ([FEW, "search.examples=1", "search.confirm=1"], {}),
    "one objective": ([FEW, "objectives=[accuracy]"], {}),
    "no accuracy objective": ([FEW, "objectives=[peak_memory, seconds_per_example]"], {}),
    "three objectives": (
        [FEW, "objectives=[pass@2, forward_passes, accuracy]", "task.samples=2"],
        {},
    ),
    "no baselines": ([FEW, "baselines=null"], {}),
    "no finalists": ([FEW], {"finalists": 0}),
    "no finalists or baselines": ([FEW, "baselines=null"], {"finalists": 0}),
    "nothing feasible": ([FEW, "constraints.forward_passes.max=1"], {}),
    "nothing right": ([FEW], {"chance": lambda parameters: 0}),
    "nothing searched": (["samplers.scan={}"], {}),
    "failed trials": ([FEW], {"failed": {0, 2}}),
    "every trial failed": ([FEW], {"failed": range(6)}),
    "no confirmation": ([FEW, "search.confirm=0"], {}),
    "unfinished": ([FEW], {"phase": "searching", "stopped": {1}}),
    "no trials yet": ([FEW], {"phase": "searching", "trials": 0}),
    "several samplers": (
        [
            FEW,
            "samplers.llada={}",
            "samplers.fast_dllm={early_stop: [true, false], factor: [null, 1], steps: [null, 64]}",
        ],
        {},
    ),
    "a range": (["samplers.scan={threshold: {low: 0.1, high: 0.9, step: 0.02}}"], {}),
}


@pytest.mark.parametrize("name", ODD)
def test_the_report_and_figure_are_written(name, tmp_path):
    overrides, shape = ODD[name]
    write_outputs(plant_run(tmp_path, overrides, **shape).folder)
    assert (tmp_path / "pareto.pdf").read_bytes().startswith(b"%PDF")
    page = (tmp_path / "report.html").read_text()
    prose = page[: page.index("</main>")]
    assert "CPU (planted)" in prose
    assert not re.search(r"\bnan\b|<NA>|&lt;NA", prose, re.IGNORECASE)
