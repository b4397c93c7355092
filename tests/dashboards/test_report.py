"""The report, in a real browser with no network."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dashboards.report.run import Evidence, report_page
from search.results.view import view_of
from tests.dashboards.planted import plant_run
from tests.dashboards.support import HOSTILE, column, command, open_report


def test_the_report_opens_with_the_answer_and_its_tables_work(page, planted, tmp_path):
    open_report(page, planted, tmp_path)
    view = view_of(planted.folder)
    answer = page.locator("main > section").first.inner_text()
    assert view.verdict in answer
    assert f"{view.recommended['speedup']:.2f}\u00d7" in answer

    assert page.locator("figure .main-svg .cartesianlayer").count() == 5
    drawn = page.locator("figure").first.locator(".scatterlayer .point")
    assert drawn.count() == 59 + 2 + 1  # the trials, the baselines and the star

    page.click("#results th:has-text('Passes')")
    passes = [float(text) for text in column(page, "results", 4)]
    assert passes == sorted(view.results["forward_passes"], reverse=True)

    page.click("#trials th:has-text('Seconds per example')")
    ranked = view.trials.sort_values("seconds_per_example", ascending=False)
    assert column(page, "trials", 1) == [str(number) for number in ranked["trial"][:25]]
    page.click("#trials button:has-text('Next')")
    assert column(page, "trials", 1) == [str(number) for number in ranked["trial"][25:50]]
    page.fill("#trials input", "stopped early")
    assert sorted(map(int, column(page, "trials", 1))) == list(range(40, 59))

    compared = page.locator(".example").first.locator("h3").all_inner_texts()
    assert compared == [
        "Baseline 'one token per pass'",
        f"Trial {view.recommended['trial']} (scan)",
    ]
    assert sum(map(int, column(page, "outputs", 3))) == 64
    assert "trial 59" in page.inner_text("#failures")
    provenance = page.inner_text("#provenance")
    assert all(
        text in provenance for text in (view.launch.weights, "torch", "CPU (planted)", "strategy")
    )


def test_names_and_outputs_stay_text(page, hostile, tmp_path):
    open_report(page, hostile, tmp_path)
    shown = HOSTILE.replace("\x1b", "\ufffd")
    assert page.locator(".answers pre").first.inner_text() == shown
    assert page.inner_text("#failures pre") == shown
    assert page.locator("main img, figure a").count() == 0
    assert any("</script><img" in text for text in page.locator(".legendtext").all_text_contents())


def test_an_unfinished_run_says_so(page, tmp_path):
    open_report(page, plant_run(tmp_path, phase="searching", trials=5), tmp_path)
    assert "unfinished" in page.inner_text(".warning")
    assert "It is unconfirmed" in page.inner_text("#answer")
    assert "Leading, unconfirmed" in page.locator("figure").first.text_content()


def test_the_page_stays_small_at_25000_trials(page, planted, tmp_path):
    view, rng, count = view_of(planted.folder), np.random.default_rng(0), 25_000
    trials = view.measured_trials.sample(count, replace=True, random_state=0, ignore_index=True)
    trials = trials.assign(
        trial=range(count),
        accuracy=rng.random(count),
        tokens_per_second=rng.uniform(50, 400, count),
    )
    path = tmp_path / "report.html"
    path.write_text(report_page(replace(view, trials=trials), Evidence(pd.DataFrame(), None, None)))
    page.goto(path.as_uri())
    assert path.stat().st_size < 10e6
    assert page.locator("*").count() < 15_000
    page.click("#trials th:has-text('Accuracy')")
    assert column(page, "trials", 1)[0] == str(trials["accuracy"].idxmax())
    assert page.inner_text("#trials [role=status]") == "1 to 25 of 25,000"


def test_a_figure_is_a_page_of_its_own_whose_points_answer_the_pointer(page, planted, tmp_path):
    command("plot", planted.folder, "-o", tmp_path / "figure.html")
    page.goto((tmp_path / "figure.html").as_uri())
    page.locator(".scatterlayer .point").last.hover(force=True)  # the star
    assert f"Trial {view_of(planted.folder).recommended['trial']} (scan)" in page.text_content(
        ".hovertext"
    )
