"""What a reader does with the report: filters, outputs, downloads, and a phone."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from dashboards.report import outputs
from search.results.view import view_of
from tests.dashboards.planted import plant_run
from tests.dashboards.support import column, command, open_report, typed


@pytest.fixture(scope="module")
def report(planted, tmp_path_factory):
    """Of a folder that has since moved, to a name that a shell would take apart."""
    folder = tmp_path_factory.mktemp("reading") / "before"
    shutil.copytree(planted.folder, folder)
    command("report", folder)
    moved = folder.rename(folder.with_name('-it\'s  $(a) `run`; "é" #5%'))
    return (moved / "report.html").as_uri()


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
        offered = opened.locator("[name=setting] option", has_text=name).inner_text()
        opened.select_option("[name=setting]", label=offered)
        opened.select_option("[name=against]", label=f"Baseline '{against}'")
        for show, wanted in [("fixed", own & ~theirs), ("broke", theirs & ~own)]:
            opened.select_option("[name=show]", show)
            assert shown_examples(opened) == list(own.index[wanted])
        assert wanted.any()
    listed = json.loads(typed(opened.inner_text("#outputs .compared") + " --format json"))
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
    assert len(list(tmp_path.glob("*.pdf"))) == opened.locator("figure").count() > 1
    tables = dict(downloaded(opened, link) for link in opened.locator("a[download]").all())
    assert [name[-4:] for name in tables] == [".tex", ".csv"]
    assert tables == {name: (tmp_path / name).read_bytes() for name in tables}

    opened.locator("figure").first.scroll_into_view_if_needed()
    name, svg = downloaded(opened, opened.locator("figure [data-title^=Download]").first)
    assert (tmp_path / name).with_suffix(".pdf").exists()
    assert "95% intervals" in words_of(svg)


def words_of(svg):
    return " ".join(ElementTree.fromstring(svg).itertext())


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
        "tokens_per_second<1,200 tokens/s>150": "150 < tokens_per_second < 1200",
        "passes<30 s/example > 0.2": "forward_passes < 30 and seconds_per_example > 0.2",
        "dropped": "8 <= trial < 40",
        "stopped early": "40 <= trial < 59",
        "fate=failed": "trial == 59",
        "recommended": f"trial == {planted.results().query('recommended')['trial'].iloc[0]}",
        "topology=dfs": "trial < 0",
        "speedup>2": "trial < 0",
    }.items():
        opened.fill("#trials input", text)
        found = every_row(opened, "trials", lambda: column(opened, "trials", 1))
        assert list(map(int, found)) == list(trials.query(wanted)["trial"]), text
        assert found or wanted == "trial < 0"
    assert opened.inner_text("#trials [role=status]") == 'No column is called "speedup"'


def test_a_finalists_row_has_its_searchs_numbers_and_then_its_confirmed_ones(opened, planted):
    chosen = view_of(planted.folder).recommended
    opened.fill("#trials input", f"#{chosen['trial']}")
    titles, cells = (opened.locator(f"#trials {tag}").all_inner_texts() for tag in ("th", "td"))
    row = {title: cell.split("\n") for title, cell in zip(titles, cells, strict=True)}
    assert row["Examples"] == ["32 search", "64 unseen"]
    scores = planted.trials()["accuracy"][chosen["trial"]], chosen["accuracy"]
    assert row["Accuracy (%)"] == [f"{score * 100:.1f}" for score in scores]


def test_a_trials_number_leads_to_its_outputs_or_to_their_command(opened):
    opened.fill("#trials input", "")
    opened.click("#trials td button:text-is('5')")
    assert opened.inner_text("#outputs .chosen").startswith("Trial 5 (scan)")
    opened.click("#trials td button:text-is('20')")
    assert typed(opened.inner_text(".any-trial")).startswith("Trial 20 (scan)")


def test_back_returns_from_a_trials_outputs_and_no_trial_is_set_against_itself(page, report):
    page.goto(report)
    page.select_option(
        "[name=against]", label=page.inner_text("[name=against] :has-text('Trial 5')")
    )
    page.click("#trials td button:text-is('5')")
    assert page.input_value("[name=against]") != page.input_value("[name=setting]")
    page.go_back()
    page.wait_for_function("document.querySelector('#trials').getBoundingClientRect().bottom > 100")
    assert page.url == report


def test_after_back_the_page_shows_what_its_controls_say(page, report):
    def state():
        controls = page.locator("#trials input, #outputs select")
        values = controls.evaluate_all("all => all.map((each) => each.value)")
        return values, column(page, "trials", 1), page.inner_text("#outputs")

    page.goto(report)
    at_first = state()
    page.fill("#trials input", "#3")
    page.click("#trials td button")
    page.select_option("[name=show]", "broke")
    page.click("nav [href='#failures']")
    chosen = state()
    page.goto("data:text/html,elsewhere")
    page.go_back()
    assert state() == chosen != at_first


def test_the_first_difference_between_two_outputs_is_marked(page, tmp_path):
    def text(parameters):
        return "x is 12.\ny is 34." if "topology" in parameters else "x is 12.\ny is 35. Done"

    open_report(page, plant_run(tmp_path / "run", trials=2, text=text), tmp_path)
    page.click("#trials td button")
    assert page.locator(".example").first.locator("mark").all_inner_texts() == ["35", "34"]
    assert page.locator(".answers pre").first.text_content() == text({})


def test_no_table_is_cut_off_on_a_laptop(opened, page, tmp_path):
    overrides = ["samplers.unmask.delimiter_ids=[3]"]
    many_parameters = plant_run(tmp_path / "run", overrides, space="all_methods", trials=12)
    open_report(page, many_parameters, tmp_path)  # which is also 1,280 wide
    opened.fill("#trials input", "")
    beyond = "boxes => boxes.map((box) => box.scrollWidth - box.clientWidth)"
    for own in (opened, page):
        assert set(own.locator(".scrolls").evaluate_all(beyond)) == {0}
    assert page.is_visible("#trials th:has-text('Settings')")


def test_on_a_phone_nothing_is_wider_than_the_screen(page, report):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(report)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert not page.is_visible("#results .setting small")
    page.check("#results .shows-settings input")
    assert page.is_visible("#results .setting small")
