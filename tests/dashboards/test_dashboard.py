"""Optuna Dashboard in a real browser, as `search dashboard` serves it and as it comes."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from dashboards.figures.importance import importance_chart
from runners import InputError
from search import load_run
from search.results import mirror
from search.results.report import write_report
from search.store.sqlite import writing
from tests.dashboards.support import command
from tests.search.sweep.simulated import Killed, Simulated
from tests.support import COMMAND, environment

RACE = ["search.examples=64", "search.trials=21", "search.finalists=6"]
PLAIN = [sys.executable, "-c", "from optuna_dashboard._cli import main; main()"]


@contextmanager
def running(*arguments):
    process = subprocess.Popen(
        list(map(str, arguments)), env=environment(), stderr=subprocess.PIPE, text=True
    )
    try:
        yield process
    finally:
        process.terminate()  # not SIGINT, which a job in the background inherits as ignored
        try:
            process.communicate(timeout=120)
        finally:
            process.kill()


def address_of(server):
    return next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))


@contextmanager
def dashboard(kind, folder):
    """The address of either dashboard's root."""
    if kind == "search dashboard":
        started = running(*COMMAND, "dashboard", folder, "--port", 0)
    else:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        started = running(*PLAIN, f"sqlite:///{folder}/study.db", "--port", port)
    with started as server:
        root = re.match(r"http://[^/]+", address_of(server))[0]
        while not (sockets := psutil.Process(server.pid).net_connections()):
            time.sleep(0.1)
        assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]
        yield root


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    run = Simulated(tmp_path_factory.mktemp("raced")).launch(*RACE, "select.max_drop=0.2")
    assert set(run.trials()["state"]) == {"COMPLETE", "PRUNED"}
    return run


def traces(page, plot):
    page.wait_for_function(f"document.getElementById('{plot}')?.data?.length")
    return page.evaluate(f"document.getElementById('{plot}').data")


def card(page, heading):
    return page.locator(f".MuiCard-root:has-text('{heading}')").first


def words(text):
    return "".join(text.split())


@pytest.mark.parametrize("kind", ["search dashboard", "optuna-dashboard"])
def test_the_dashboard_tells_the_reports_story(page, raced, kind, tmp_path):
    view = write_report(raced.folder, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    verdict, frontier = page.inner_text(".verdict"), {}
    for row in page.locator("#results tbody tr").all_inner_texts():
        if (number := re.search(r"#(\d+)", row)) and "\u2020" not in row:
            frontier[number[1]] = re.search(r"([\d.]+)%", row)[1]
    assert 1 < len(frontier) < len(view.ranked_finalists)

    with dashboard(kind, raced.folder) as root:
        page.goto(root)
        if kind == "optuna-dashboard":
            page.locator(".MuiCardActionArea-root").first.click()
        page.wait_for_selector(f"header:has-text('{verdict.split(',')[0]}')")
        assert "confirmed results" in page.inner_text("header")
        page.wait_for_selector("h5:has-text('Trial')")
        listed = re.findall(
            r"Trial (\d+)\s+Objective Values = \[([\d.]+)", card(page, "Best Trials").inner_text()
        )
        assert {number: f"{100 * float(score):.1f}" for number, score in listed} == frontier
        page.wait_for_selector(".legend2text:has-text('Confirmed')")
        text = page.locator(".annotation-text:has-text('Verdict')")
        assert words(verdict) in words(text.text_content())
        inner, outer = text.bounding_box(), card(page, "Verdict").bounding_box()
        for start, size in [("x", "width"), ("y", "height")]:
            assert outer[start] <= inner[start] <= outer[start] + outer[size] - inner[size]
        if kind == "search dashboard":
            assert verdict in page.inner_text("#dllm-banner")
            assert page.locator("#dllm-banner").bounding_box()["y"] < 100

        page.click("[title='Return to the top page']")
        page.locator(".MuiCardActionArea-root").nth(1).click()
        page.wait_for_selector(".annotation-text:has-text('do not report')")
        assert "unseen" not in page.inner_text("main")
        check_importance(page, view, is_ours=kind == "search dashboard")
        check_timeline(page, raced)
        page.click("a[href$='/analytics']")
        check_contour(page, view.trials)
        assert "accuracy (search score)" in card(page, "Contour").inner_text()


def check_importance(page, view, is_ours):
    bars = traces(page, "graph-hyperparameter-importances")[0]
    table = importance_chart(view, ["accuracy"]).data.set_index("parameter")["share"]
    if is_ours:
        assert dict(zip(bars["y"], bars["x"], strict=True)) == pytest.approx(
            table[["threshold", "block_size"]].to_dict()
        )
    figure = card(page, "Where Optuna").text_content()
    assert "trust these" in figure
    assert f"{100 * table['threshold']:.0f}" in figure


def check_timeline(page, run):
    """A bar is what its trial cost, and not how long it stood unfinished."""
    drawn = {
        number: milliseconds / 1000
        for bars in traces(page, "graph-timeline")
        for number, milliseconds in zip(bars["y"], bars["x"], strict=True)
    }
    spent = run.decodes().query("split == 'search'").groupby("trial")["seconds_spent"].sum()
    assert drawn == pytest.approx(spent.to_dict(), abs=0.01)


def check_contour(page, trials):
    contour = traces(page, "graph-contour")[0]
    drawn = {
        (int(x), float(y)): value
        for y, row in zip(contour["y"], contour["z"], strict=True)
        for x, value in zip(contour["x"], row, strict=True)
        if value is not None
    }
    assert drawn == trials.set_index(["block_size", "threshold"])["accuracy"].to_dict()


_SHOWS_EXAMPLES = r"""wanted => {
    const lines = [...document.querySelectorAll('main p')].map(line => line.textContent);
    const states = [...document.querySelectorAll('main .MuiChip-label')].map(s => s.textContent);
    return lines.filter(text => /^examples \d/.test(text)).join() == wanted
        && states.every(state => ['Complete', 'Best Trial'].includes(state));
}"""


def test_it_waits_for_a_launch_and_open_tabs_follow_it_through_a_resume(page, browser, tmp_path):
    workers = Simulated(tmp_path)
    with running(*COMMAND, "dashboard", workers.folder, "--port", 0) as server:
        assert "Waiting 30 s for a launch" in server.stderr.readline()
        with writing(workers.folder):  # as while workers start, or calibrate
            assert "Waiting for the launch" in server.stderr.readline()
        workers.chunks_left = 130
        with pytest.raises(Killed):
            workers.launch(*RACE)
        before = load_run(workers.folder).trials()["examples"]
        address = address_of(server)
        api = address.replace("/dashboard/", "/api/")
        assert "unconfirmed results" in page.request.get(api).json()["name"]
        assert page.request.delete(api, data={}).status == 403

        trials = f"/dashboard/studies/1/trials?numbers={','.join(map(str, before.index))}"
        with dashboard("optuna-dashboard", workers.folder) as plain, browser.new_page() as other:
            other.set_default_timeout(120_000)
            for tab, root in [(page, address.partition("/dashboard")[0]), (other, plain)]:
                tab.goto(root + trials)
                tab.wait_for_selector("text=state stopped early")
            after = workers.launch(*RACE).trials()["examples"][before.index]
            assert (after > before)[before > 0].any()
            for tab in (page, other):
                tab.wait_for_function(_SHOWS_EXAMPLES, arg=",".join(f"examples {n}" for n in after))
    assert server.returncode == 130


def test_it_gives_up_where_nothing_is_launched(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "PATIENCE_SECONDS", 0)
    with writing(tmp_path / "interrupted"):
        pass
    for name in ("interrupted", "misspelt"):
        with pytest.raises(InputError, match="no results yet, and no launch is running"):
            command("dashboard", tmp_path / name, "--port", 0)
    assert not (tmp_path / "misspelt").exists()


def test_a_busy_port_is_named(raced):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Cannot use port {port}"):
            command("dashboard", raced.folder, "--port", port)
