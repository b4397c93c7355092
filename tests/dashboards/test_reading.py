"""What a reader does with the report: filters, outputs, legends, downloads, and a phone."""

import json
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest

from dashboards.report import outputs
from search.probes.figures import FigureRequest
from search.results.view import view_of
from tests.dashboards.planted import plant_run
from tests.dashboards.support import column, command, open_report, typed


@pytest.fixture(scope="module")
def report(planted, tmp_path_factory):
    """Of a folder whose name a shell would take apart."""
    folder = tmp_path_factory.mktemp("reading") / '-it\'s  $(a) `run`; "é"'
    shutil.copytree(planted.folder, folder)
    command("report", folder)
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def opened(browser, report):
    """On a laptop. Tests share it, since drawing its figures takes seconds."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.goto(report)
    yield page
    page.close()
    assert not faults


def every_row(page, section, read):
    rows = read()
    while page.is_enabled(following := f"#{section} [data-turn='1']"):
        page.dispatch_event(following, "click")
        rows += read()
    return rows


def shown_examples(page):
    names = "items => items.map((item) => item.firstChild.textContent)"
    return every_row(page, "outputs", lambda: page.locator(".example summary").evaluate_all(names))


def downloaded(page, button):
    with page.expect_download() as event:
        button.click()
    return event.value.suggested_filename, event.value.path().read_bytes()


def test_any_finalist_or_baseline_shows_the_examples_that_it_broke(opened, planted):
    assert opened.locator("[name=setting] option").count() == len(planted.results())
    decodes = planted.decodes().query("split == 'confirm'")
    for name, chosen, against in [
        ("Trial 3 (scan)", "trial == 3", "one token per pass"),
        ("Baseline 'Fast-dLLM'", "label == 'Fast-dLLM'", "one token per pass"),
        ("Trial 6 (scan)", "trial == 6", "Fast-dLLM"),
    ]:
        own = decodes.query(chosen).set_index("example")["correct"]
        theirs = decodes[decodes["label"] == against].set_index("example")["correct"]
        opened.select_option("[name=setting]", label=name)
        opened.select_option("[name=against]", label=f"Baseline '{against}'")
        for show, wanted in [("fixed", own & ~theirs), ("broke", theirs & ~own)]:
            opened.select_option("[name=show]", show)
            assert shown_examples(opened) == list(own.index[wanted])
        assert wanted.any()
    listed = json.loads(typed(opened.inner_text("#outputs .command") + " --format json"))
    assert [row["example"] for row in listed if row["split"] == "confirm"] == list(
        own.index[wanted]
    )
    first = opened.locator(".example").first
    row = decodes[decodes["example"] == first.locator("summary").inner_text().split("✓")[0]]
    assert first.locator(".prompt").text_content() == row["prompt"].iloc[0]


def test_every_sample_counts_and_a_full_page_keeps_the_outputs_that_differ(
    page, tmp_path, monkeypatch
):
    run = plant_run(tmp_path / "run", ["task.samples=2", "samplers.scan={temperature: 1}"])
    monkeypatch.setattr(outputs, "_MOST_CHARACTERS", 3000)
    open_report(page, run, tmp_path)
    assert page.inner_text("#outputs [role=status]") == "1 to 10 of 64"
    assert "Left out" not in page.locator(".example").first.text_content()
    assert "sample 1" in " ".join(shown_examples(page))
    assert "Left out" in page.locator(".example").last.text_content()


def test_downloads_are_what_their_commands_write(opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in opened.locator("#figures .command, #results .command").all_inner_texts():
        typed(line)
    assert len(list(tmp_path.glob("*.pdf"))) == opened.locator("figure").count() == 5
    tables = dict(downloaded(opened, link) for link in opened.locator("a[download]").all())
    assert [name[-4:] for name in tables] == [".tex", ".csv"]
    assert tables == {name: (tmp_path / name).read_bytes() for name in tables}

    buttons = opened.locator("figure [data-title^=Download]").all()
    figures = dict(downloaded(opened, button) for button in buttons)
    assert set(figures) == {path.with_suffix(".svg").name for path in tmp_path.glob("*.pdf")}
    assert "95% intervals" in words_of(next(iter(figures.values())))


def words_of(svg):
    return " ".join(ElementTree.fromstring(svg).itertext())


def test_a_figure_keeps_its_warning_wherever_it_goes(page, tmp_path):
    run = plant_run(tmp_path / "run", ["search.strategy=tpe"], trials=12)
    command("plot", run.folder, "--kind", "sensitivity", "-o", tmp_path / "mine.html")
    page.goto((tmp_path / "mine.html").as_uri())
    name, svg = downloaded(page, page.locator("[data-title^=Download]"))
    assert name == "mine.svg" and "Biased" in words_of(svg)
    titles = [run.plot(kind).layout.title.text for kind in ("sensitivity", "importance")]
    assert all("Biased" in title for title in titles)
    assert titles[0][:10] != titles[1][:10]  # from which plotly names a download


def test_the_filter_takes_the_pages_own_spellings(opened, planted):
    trials = planted.trials()
    pasted = opened.locator("#results tbody tr").first.locator("td").first.inner_text()
    for text, wanted in {
        "kogge_stone": "topology == 'kogge_stone'",
        "Kogge-Stone": "topology == 'kogge_stone'",
        "kog": "topology == 'kogge_stone'",
        "topology=sklansky": "topology == 'sklansky'",
        "Block size 8, cache_strategy = DFS": "block_size == 8 and cache_strategy == 'dfs'",
        "threshold=0.50": "threshold == 0.5",
        "0.9": "threshold == 0.9 or remask_ratio == 0.9",
        "#29": "trial == 29",
        "Trial 29 (scan)": "trial == 29",
        "5": "trial == 5",
        "finalist": "trial < 8",
        "accuracy>90 examples=32": "accuracy > 0.9 and examples == 32",
        pasted.replace("\n", " "): f"trial == {planted.results()['trial'][0]}",
        "topology=dfs": "trial < 0",
    }.items():
        opened.fill("#trials input", text)
        found = every_row(opened, "trials", lambda: column(opened, "trials", 1))
        assert list(map(int, found)) == list(trials.query(wanted)["trial"]), text


def test_a_finalists_row_has_the_numbers_of_its_hover_and_marks_the_searchs(opened, planted):
    chosen = view_of(planted.folder).recommended
    opened.locator("figure").first.locator(".scatterlayer .point").last.hover(force=True)
    hover = opened.text_content(".hovertext")
    opened.fill("#trials input", f"#{chosen['trial']}")
    titles, cells = (opened.locator(f"#trials {tag}").all_inner_texts() for tag in ("th", "td"))
    row = {title: cell.split("\n") for title, cell in zip(titles, cells, strict=True)}
    assert row["Examples"] == ["32 search", "64 unseen"] and "64 unseen examples" in hover
    searched, confirmed = row["Accuracy (%)"]
    assert searched == f"{planted.trials()['accuracy'][chosen['trial']] * 100:.1f}"
    assert f"Accuracy: {confirmed}%" in hover
    assert f"Seconds per example: {row['Seconds per example'][1]}" in hover


def test_each_legend_entry_hides_its_points(opened, planted):
    figure = opened.locator("figure").first
    points = figure.locator(".scatterlayer .point")
    data = FigureRequest().draw([planted.folder]).data
    is_confirmed, is_sklansky = data["kind"].eq("Confirmed"), data["topology"].eq("sklansky")
    for entry, hidden in [
        ("Confirmed", is_confirmed),
        ("Sklansky", is_confirmed | is_sklansky),
        ("Confirmed", is_sklansky),
        ("Sklansky", data["kind"].isna()),
    ]:
        figure.locator(".traces", has_text=entry).locator(".legendtoggle").click()
        expect_count(points, len(data) + 1 - hidden.sum())  # with the star
        # Plotly takes a click for a double one while it remembers when the last was made.
        figure.locator(".chart").evaluate("(chart) => { chart._legendMouseDownTime = 0; }")


def expect_count(locator, count):
    from playwright.sync_api import expect

    expect(locator).to_have_count(int(count), timeout=60_000)


def test_no_table_is_cut_off_on_a_laptop(opened, page, tmp_path):
    overrides = ["samplers.unmask.delimiter_ids=[3]"]
    many_parameters = plant_run(tmp_path / "run", overrides, space="all_methods", trials=12)
    open_report(page, many_parameters, tmp_path)  # which is also 1,280 wide
    opened.fill("#trials input", "")
    beyond = "boxes => boxes.map((box) => box.scrollWidth - box.clientWidth)"
    for own in (opened, page):
        assert set(own.locator(".scrolls").evaluate_all(beyond)) == {0}
        assert own.is_visible("#trials th:has-text('Settings')") == (own is page)


def test_on_a_phone_figures_fit_and_a_swipe_scrolls(browser, report):
    size = {"width": 390, "height": 844}
    with browser.new_context(viewport=size, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto(report)
        boxes = "items => items.map((item) => item.getBoundingClientRect().toJSON())"
        drawn = pd.DataFrame(page.locator("figure .main-svg text").evaluate_all(boxes))
        assert drawn["left"].min() >= 0 and drawn["right"].max() <= 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        plot = page.locator("figure .nsewdrag").first
        plot.scroll_into_view_if_needed()
        state = "[scrollY, document.querySelector('.chart').layout.yaxis.range]"
        (top, limits), box = page.evaluate(state), plot.bounding_box()
        finger = phone.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6, "touchEnd"]):
            at = {"x": box["x"] + 100 + 3 * step, "y": box["y"] + 200 - 25 * step}
            points = [at] * (kind != "touchEnd")
            finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => scrollY > {top + 50}")
        assert page.evaluate(state)[1] == limits
