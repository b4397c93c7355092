"""The report, in a real browser with no network."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dashboards.report.run import Evidence, report_page
from search.results.view import measured_on, view_of
from search.space.cells import MatrixCell, MatrixIndex
from tests.dashboards.planted import plant_run
from tests.dashboards.support import EACH, HOSTILE, column, command, open_report

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}
ALIKE = {name: {"sampler": "fast_dllm", "threshold": [0.2, 0.5, 0.9]} for name in ("one", "two")}
ALIKE["one"] |= {"block_size": 8, "cache": "none"}
ALIKE["two"] |= {"block_size": 8, "cache": "dual"}
TROUBLED = [
    *EACH,
    f"samplers={json.dumps(ALIKE)}",
    "constraints.forward_passes.min=10",
    "select.max_drop=0.2",
]


def is_on_the_first_screen(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_first_screen_has_the_answer_and_the_methods_follow(page, tmp_path):
    run = plant_run(tmp_path / "run", TROUBLED, finalists=6, failed={4}, text="KeyError: 7")
    open_report(page, run, tmp_path)
    answer, said = page.inner_text("#answer"), view_of(run.folder).answer
    assert all(statement.text in answer for statement in said)
    assert "1 of 6 trials failed. The reason: KeyError: 7" in answer
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        for topic in ("Measured", "Ties with", "Constraints", "Failures"):
            assert is_on_the_first_screen(page, f"[data-topic='{topic}']"), (size, topic)
    assert page.locator("main > section").nth(1).get_attribute("id") == "methods"
    assert page.is_visible("nav [href='#methods']")
    assert page.locator("#methods tr.recommended").count() == 1
    assert "`" not in page.inner_text("main")

    broken = page.locator("#results tr.ruled-out .setting").all_inner_texts()
    assert [text.split("\n")[0] for text in broken] == ["one #0 \u2021", "two #3 \u2021"]
    page.click(".fates :text('breaks a constraint (2)')")
    assert column(page, "trials", 1) == ["0", "3"]
    page.fill("#trials input", "failed")
    assert page.inner_text("#trials td.fate") == "failed\nKeyError: 7"


def test_a_matrix_answers_first_with_its_failures_and_its_cells_link_back(page, tmp_path):
    cells = [MatrixCell(name=f"x={x}", values={"x": x}, setup=x) for x in "ab"]
    for cell, crashed in zip(cells, [[], ["one token per pass"]], strict=True):
        plant_run(tmp_path / cell.name, TROUBLED, finalists=6, crashed=crashed, text="KeyError: 7")
    MatrixIndex(name="both", cells=cells).write(tmp_path)
    command("report", tmp_path / "x=a")
    command("report", tmp_path)
    page.set_viewport_size(LAPTOP)
    page.goto((tmp_path / "report.html").as_uri())
    answer, pick = page.inner_text("#answer"), view_of(tmp_path / "x=a").recommended["label"]
    assert f"Recommended: {pick} in 1 of 2 cells" in answer
    assert "Baseline one token per pass failed in x=b: KeyError: 7" in answer
    assert "Forward passes at least 10" in answer and is_on_the_first_screen(page, "#answer")
    assert "'one token per pass' failed in x=b: KeyError: 7" in page.inner_text("#methods")
    title = page.title()
    page.click("#answer a:text('x=a')")
    assert "cell x=a" in page.title() and "cell x=a" in page.inner_text("h1")
    page.click("[rel=up]")
    assert page.title() == title


def test_the_reports_tables_sort_and_page(page, planted, tmp_path):
    open_report(page, planted, tmp_path)
    view = view_of(planted.folder)
    assert f"{view.recommended['speedup']:.2f}\u00d7" in page.inner_text(".gains")

    page.click("#results th:has-text('Passes')")
    passes = [float(text) for text in column(page, "results", 4)]
    assert passes == sorted(view.results["forward_passes"], reverse=True)

    page.click("#trials th:has-text('Seconds per example')")
    ranked = view.trials.sort_values("seconds_per_example", ascending=False)
    assert column(page, "trials", 1) == [str(number) for number in ranked["trial"][:25]]
    page.click("#trials button:has-text('Next')")
    assert column(page, "trials", 1) == [str(number) for number in ranked["trial"][25:50]]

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


@pytest.mark.parametrize(
    ("dtype", "sampler", "machine"),
    [
        ("float32", "llada", "CPU (planted), float32"),
        ("float32", "vllm", "CPU (planted), float32 except on vllm"),
        ("its own dtype", "vllm", "CPU (planted)"),  # as stored runs have it
        ("its own dtype", "endpoint", "CPU (planted) and a running server"),
    ],
)
def test_a_caption_claims_no_dtype_for_a_server(planted, dtype, sampler, machine):
    launch = view_of(planted.folder).launch
    space = launch.space.model_copy(update={"baselines": {"served": {"sampler": sampler}}})
    changes = {"space": space, "conditions": replace(launch.conditions, dtype=dtype)}
    assert measured_on(launch.model_copy(update=changes)).machine == machine


def test_names_and_outputs_stay_text(page, hostile, tmp_path):
    open_report(page, hostile, tmp_path)
    shown = HOSTILE.replace("\x1b", "\ufffd")
    assert page.locator(".answers pre").first.inner_text() == shown
    assert page.inner_text("#failures pre") == shown
    assert page.locator("main img").count() == 0
    assert shown in page.inner_text("#trials tbody")
    page.locator("figure").first.scroll_into_view_if_needed()
    page.wait_for_selector(".legendtext")
    assert page.locator("figure a").count() == 0
    assert any("</script><img" in text for text in page.locator(".legendtext").all_text_contents())


def test_an_unfinished_run_says_so(page, tmp_path):
    open_report(page, plant_run(tmp_path, phase="searching", trials=5), tmp_path)
    assert "unfinished" in page.inner_text(".warning")
    assert "Unconfirmed" in page.inner_text("#answer")
    assert "leading" in page.inner_text("#trials tbody")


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
