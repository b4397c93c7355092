import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from PIL import Image

from dashboards.figures.importance import importance_chart, variance_shares
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.pareto import pareto_chart
from dashboards.figures.progress import progress_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.render.chart import Points
from dashboards.render.interactive import plotly_figure
from runners import InputError
from search.probes.tracing import plan_chart, traced_chart
from search.results.charts import results_chart
from search.results.run import snapshot_of
from search.results.view import search_history, view_of
from tests.dashboards.figures.legibility import misplaced_labels
from tests.dashboards.planted import plant_run
from tests.dashboards.support import command, needs, plotted
from tests.support import environment

METRICS = ["accuracy", "seconds_per_example"]
CHARTS = {
    "pareto": lambda run: pareto_chart({"run": view_of(run.folder)}),
    "sensitivity": lambda run: sensitivity_chart(view_of(run.folder), METRICS),
    "importance": lambda run: importance_chart(view_of(run.folder), METRICS),
    "parallel": lambda run: parallel_chart(view_of(run.folder), METRICS),
    "progress": lambda run: results_chart([run.folder], "progress", None, None, None),
    "network": lambda run: plan_chart(run.folder, "network", None),
    "attention": lambda run: plan_chart(run.folder, "attention", None),
    "confidence": lambda run: traced_chart(run.folder, None, None),
}


@pytest.mark.parametrize("kind", CHARTS)
def test_both_renderers_take_every_kind_and_no_label_is_clipped_or_covered(kind, planted):
    chart = CHARTS[kind](planted)
    assert go.Figure(plotly_figure(chart)).data  # plotly checks every property
    assert misplaced_labels(chart) == []


@needs("pdffonts")
def test_a_pdf_is_vector_with_embedded_truetype_and_names_its_conditions(planted, tmp_path):
    path = tmp_path / "figure.pdf"
    command("plot", planted.folder, "-o", path)

    def output(*arguments):
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    fonts = output("pdffonts", path).splitlines()[2:]
    assert fonts and all("TrueType" in font and "yes" in font for font in fonts)
    assert not output("pdfimages", "-list", path).splitlines()[2:]
    text = output("pdftotext", path, "-")
    for words in ("data/llada", "arithmetic", "64 unseen examples", "CPU (planted)", "Brent-Kung"):
        assert words in text
    assert "_" not in text


def test_widths_are_a_papers_columns(planted, tmp_path):
    command("plot", planted.folder, "-o", tmp_path / "one.png", "--width", 1)
    command("plot", planted.folder, "-o", tmp_path / "two.svg")
    assert Image.open(tmp_path / "one.png").width == 3.25 * 300
    assert ElementTree.parse(tmp_path / "two.svg").getroot().get("width") == "486pt"


def test_pareto_shows_each_setting_once_and_agrees_with_the_table(planted, tmp_path):
    data = plotted(tmp_path, planted.folder)
    counts = {"Confirmed": 8, "Search only": 32, "Stopped early": 19, "Baseline": 2}
    assert data["kind"].value_counts().to_dict() == counts
    front, table = data[data["on_frontier"]], planted.pareto()
    for column in ("trial", "accuracy", "accuracy_low", "seconds_per_example_high"):
        assert list(front[column]) == pytest.approx(list(table[column]))
    assert list(data["recommended"][:10]) == list(planted.results()["recommended"])


def test_kinds_and_colours_differ_in_more_than_colour(planted):
    marks = CHARTS["pareto"](planted).rows[0][0].marks
    looks = [(m.style.marker, m.style.fill) for m in marks if isinstance(m, Points)]
    assert len(set(looks)) == len(looks) > 9


def test_the_frontier_is_of_the_metrics_drawn(planted, tmp_path):
    axes = ["--x", "forward_passes", "--y", "tokens_per_second", "--color", "threshold"]
    finalists = plotted(tmp_path, planted.folder, *axes).query("kind == 'Confirmed'")
    best = finalists["tokens_per_second"].idxmax()  # and so the one with the fewest passes
    assert list(finalists.index[finalists["on_frontier"]]) == [best]
    assert "Threshold 0.9" in (tmp_path / "figure.svg").read_text()


def test_overlaid_runs_keep_their_own_frontiers(planted, tmp_path):
    shutil.copytree(planted.folder, tmp_path / "other" / "run")
    data = plotted(tmp_path, planted.folder, tmp_path / "other" / "run")
    fronts = data[data["on_frontier"]].groupby("run").size()
    assert list(fronts) == [len(planted.pareto())] * 2
    assert "other/run" in fronts


def test_sensitivity_finds_the_planted_slope(planted, tmp_path):
    data = plotted(tmp_path, planted.folder, "--kind", "sensitivity")
    own = data.query("parameter == 'threshold' and metric == 'accuracy'")
    assert list(own["mean"]) == pytest.approx([0.5, 0.7, 0.9], abs=0.07)
    assert own["trials"].sum() == 59
    assert data["parameter"].nunique() == 6


@pytest.mark.parametrize(
    ("strategy", "trials", "warning"),
    [("tpe", 4, "adaptively"), ("grid", 4, "incomplete"), ("grid", 6, None), ("random", 4, None)],
)
def test_sensitivity_says_when_it_is_biased(strategy, trials, warning, tmp_path):
    space = ["samplers.scan={threshold: [0.5, 0.7, 0.9], block_size: [8, 16]}"]
    run = plant_run(tmp_path, [*space, f"search.strategy={strategy}"], trials=trials)
    note = CHARTS["sensitivity"](run).note
    assert warning in note if warning else "biased" not in note.lower()


def test_importance_finds_the_planted_parameters(planted, tmp_path):
    data = plotted(tmp_path, planted.folder, "--kind", "importance")
    shares = data.pivot(index="parameter", columns="metric", values="share")
    assert list(shares.sum()) == pytest.approx([1, 1])
    real = shares.drop("Interactions and noise") > 0.1
    assert set(real.index[real["accuracy"]]) == {"threshold"}
    assert set(real.index[real["seconds_per_example"]]) == {"threshold", "block_size"}


def test_variance_shares_are_exact_on_a_grid():
    grid = pd.DataFrame(np.indices((2, 2, 50)).reshape(3, -1).T).astype("category")
    values = 3 * grid[0].cat.codes + grid[1].cat.codes
    shares = variance_shares([grid[0], grid[1]], values)
    assert list(shares) == pytest.approx([0.9, 0.1], abs=0.005)


def test_progress_follows_a_search_that_goes_back_to_an_earlier_trial(planted):
    columns = ["decodes", "config", "examples", "accuracy", "seconds_per_example", "feasible"]
    rows = [
        (2, "lucky start", 2, 1.0, 1 / 10, True),
        (6, "steady", 4, 0.75, 1 / 20, True),
        (8, "lucky start", 4, 0.5, 1 / 10, True),
        (12, "breaks a constraint in the end", 4, 1.0, 1 / 40, True),
        (13, "breaks a constraint in the end", 5, 0.8, 1 / 40, False),
    ]
    data = progress_chart(view_of(planted.folder), pd.DataFrame(rows, columns=columns)).data
    final = 0.75 * 20
    assert list(data["hypervolume_then"] * final) == pytest.approx([10, 17.5, 15, 40, 15])
    assert list(data["hypervolume"] * final) == pytest.approx([5, 15, 15, 0, 15])


def test_history_is_in_the_order_of_decoding_and_ends_on_the_trials_numbers(tmp_path):
    space = ["objectives=[accuracy, latency_p95]", "constraints={forward_passes: {max: 20}}"]
    run = plant_run(tmp_path, space, trials=12, stopped={5})
    with snapshot_of(run.folder) as snapshot:
        history = search_history(snapshot)
    assert history["decodes"].iloc[-1] == 11 * 16 + 4
    trials, last = run.trials(), history.drop_duplicates("config", keep="last")
    assert set(trials["feasible"]) == {True, False}
    for name in ("examples", "accuracy", "latency_p95", "feasible"):
        assert list(last[name]) == list(trials[name])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "figure.jpg"], "End it in .pdf"),
        (["--x", "token_per_second"], "Did you mean 'tokens_per_second'"),
        (["--x", "accuracy", "--y", "accuracy"], "both accuracy"),
        (["--color", "topolgy"], "Did you mean 'topology'"),
        (["--kind", "progress", "--color", "topology"], "does not take --color"),
        (["--kind", "parallel", "--method", "scna"], "Did you mean 'scan'"),
        (["--kind", "network", "--trial", "60"], "no trial 60"),
        (["--kind", "confidence", "--example", "7"], "named like 'search/0'"),
    ],
)
def test_bad_input_is_named(planted, arguments, message):
    with pytest.raises(InputError, match=message):
        command("plot", planted.folder, *arguments)


def test_reading_a_run_imports_neither_torch_nor_ray(planted, tmp_path):
    program = f"""
import sys
from search.cli import app
for name, ending in [("plot", "pdf"), ("report", "html"), ("pareto", "yaml"), ("pareto", "tex")]:
    app([name, {str(planted.folder)!r}, "-o", "out." + ending], standalone_mode=False)
import search.store.optuna_study, optuna_dashboard
print(sorted({{"torch", "ray"}} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment(), capture_output=True
    )
    assert done.stdout == b"[]\n", done.stderr
