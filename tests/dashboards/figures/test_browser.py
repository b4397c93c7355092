"""Figures in a real browser: hovers, legends, downloads, lazy drawing and a phone."""

from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest

from dashboards.figures.pareto import pareto_chart
from search.probes.figures import FigureRequest
from search.results.view import view_of
from tests.dashboards.figures.legibility import open_figure
from tests.dashboards.planted import plant_run
from tests.dashboards.support import command


@pytest.fixture(scope="module")
def report(planted, tmp_path_factory):
    path = tmp_path_factory.mktemp("figures") / "report.html"
    command("report", planted.folder, "-o", path)
    return path.as_uri()


def test_the_star_names_its_own_trial_even_among_others(page, planted, tmp_path):
    view = view_of(planted.folder)
    pick = view.recommended
    crowd = view.trials.assign(
        accuracy=pick["accuracy"], seconds_per_example=pick["seconds_per_example"] * 1.002
    )
    open_figure(page, pareto_chart({"run": replace(view, trials=crowd)}), tmp_path)
    star = page.locator(".subplot.xy .scatterlayer .point").last.bounding_box()
    for shift in (0, 4, -4):
        page.mouse.move(0, 0)
        page.mouse.move(star["x"] + star["width"] / 2 + shift, star["y"] + star["height"] / 2)
        assert page.text_content(".hovertext").startswith(f"Trial {pick['trial']} (scan)")


def test_each_legend_entry_hides_its_points(page, planted, tmp_path):
    from playwright.sync_api import expect

    chart = FigureRequest(ylim=(0, 100)).draw([planted.folder])
    open_figure(page, chart, tmp_path)
    data = chart.data
    is_confirmed, is_sklansky = data["kind"].eq("Confirmed"), data["topology"].eq("sklansky")
    for entry, hidden in [
        ("Confirmed", is_confirmed),
        ("Sklansky", is_confirmed | is_sklansky),
        ("Confirmed", is_sklansky),
        ("Sklansky", data["kind"].isna()),
    ]:
        page.locator(".traces", has_text=entry).locator(".legendtoggle").click()
        count = len(data) + 1 - int(hidden.sum())  # with the star
        expect(page.locator(".scatterlayer .point")).to_have_count(count, timeout=60_000)
        # Plotly takes a click for a double one while it remembers when the last was made.
        page.locator(".chart").evaluate("(chart) => { chart._legendMouseDownTime = 0; }")


def test_a_figure_keeps_its_warning_wherever_it_goes(page, tmp_path):
    run = plant_run(tmp_path / "run", ["search.strategy=tpe"], trials=12)
    command("plot", run.folder, "--kind", "sensitivity", "-o", tmp_path / "mine.html")
    page.goto((tmp_path / "mine.html").as_uri())
    with page.expect_download() as event:
        page.click("[data-title^=Download]")
    words = " ".join(ElementTree.parse(event.value.path()).getroot().itertext())
    assert event.value.suggested_filename == "mine.svg" and "Biased" in words
    titles = [run.plot(kind).layout.title.text for kind in ("sensitivity", "importance")]
    assert all("Biased" in title for title in titles)
    assert titles[0][:10] != titles[1][:10]  # from which plotly names a download


def test_a_figure_is_drawn_when_it_is_reached_or_printed_and_moves_nothing(page, report):
    page.goto(report)
    figures, height = page.locator("figure"), "document.documentElement.scrollHeight"
    before = page.evaluate(height)
    figures.first.scroll_into_view_if_needed()
    figures.first.locator(".cartesianlayer").wait_for(state="attached")
    assert figures.last.locator("svg").count() == 0
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("figure .cartesianlayer").count() == figures.count()
    assert page.evaluate(height) == before


def test_on_a_phone_figures_fit_and_a_swipe_scrolls(browser, report):
    size = {"width": 390, "height": 844}
    with browser.new_context(viewport=size, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto(report)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        boxes = "items => items.map((item) => item.getBoundingClientRect().toJSON())"
        drawn = pd.DataFrame(page.locator("figure .main-svg text").evaluate_all(boxes))
        assert drawn["left"].min() >= 0 and drawn["right"].max() <= 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        plot = page.locator("figure .nsewdrag").first
        plot.evaluate("(plot) => plot.scrollIntoView({ block: 'center' })")
        state = "[scrollY, document.querySelector('.chart').layout.yaxis.range]"
        (top, limits), box = page.evaluate(state), plot.bounding_box()
        finger = phone.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6, "touchEnd"]):
            at = {"x": box["x"] + 100 + 3 * step, "y": box["y"] + box["height"] - 10 - 25 * step}
            points = [at] * (kind != "touchEnd")
            finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => scrollY > {top + 50}")
        assert page.evaluate(state)[1] == limits
