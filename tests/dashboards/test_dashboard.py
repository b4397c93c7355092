"""Optuna Dashboard in a real browser, as `search dashboard` serves it and as it comes."""

import math
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from dashboards.render.server import in_background, loopback_server
from runners import InputError
from search import load_run
from search.results import follower
from search.results.mirror import Mirror
from search.results.view import view_of
from search.store.sqlite import writing
from tests.dashboards.support import command
from tests.search.results.dashboard_api import plain, studies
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


def card(page, heading):
    return page.locator(f".MuiCard-root:has-text('{heading}')").first


def draft_note(page, text):
    page.locator("main [data-testid='EditIcon']").first.click()
    page.locator("textarea").first.fill(text)


@pytest.mark.parametrize("kind", ["search dashboard", "optuna-dashboard"])
def test_the_dashboard_shows_the_frontier_and_the_pick(page, raced, kind):
    view, frontier = view_of(raced.folder), raced.pareto().set_index("trial")["accuracy"]
    assert 1 < len(frontier) < len(view.ranked_finalists)
    with dashboard(kind, raced.folder) as root:
        page.goto(root)
        if kind == "optuna-dashboard":
            page.locator(".MuiCardActionArea-root").first.click()
        page.wait_for_selector("h5:has-text('Trial')")
        listed = re.findall(
            r"Trial (\d+)\s+Objective Values = \[([\d.]+)", card(page, "Best Trials").inner_text()
        )
        assert {int(number): float(score) for number, score in listed} == frontier.to_dict()
        assert view.answer[0].text in card(page, "Study User Attributes").inner_text()
        page.wait_for_selector(".js-plotly-plot text:has-text('Recommended')")
        if kind == "search dashboard":
            banner = page.locator("#dllm-banner")
            assert all(statement.text in banner.inner_text() for statement in view.answer)
            assert banner.bounding_box()["y"] < 100


_CONTOUR = """() => {
    const [surface, dots] = document.querySelector('#graph-contour')?.data ?? [];
    const score = (x, y) => surface.z[surface.y.indexOf(y)][surface.x.indexOf(x)];
    return dots?.x.map((x, n) => [+x, +dots.y[n], score(x, dots.y[n])]);
}"""


def test_the_plain_dashboards_contour_has_each_score_in_its_place(page, tmp_path):
    workers, seen = Simulated(tmp_path), []
    decode = workers.submit

    def look():
        with plain(workers.folder) as opened, loopback_server(opened.app(), 0) as server:
            search = opened.studies()["space/search"]
            with in_background(server):
                path = f"dashboard/studies/{search['study_id']}/analytics"
                page.goto(f"http://127.0.0.1:{server.server_port}/{path}")
                drawn = page.wait_for_function(_CONTOUR).json_value()
                page.goto("about:blank")
        states = [t["state"] for t in sorted(search["trials"], key=lambda t: t["number"])]
        assert states != sorted(states)  # By number, some other trial precedes a complete one.
        trials = load_run(workers.folder).trials()[[state == "Complete" for state in states]]
        assert drawn == trials[["block_size", "threshold", "accuracy"]].to_numpy().tolist()
        seen.append(set(states))

    def look_while_racing(*chunk):
        if workers.chunks_left == 0 and not seen:
            Mirror(workers.folder).refresh()
            look()
            workers.chunks_left = math.inf
        decode(*chunk)

    workers.submit, workers.chunks_left = look_while_racing, 400
    workers.launch(*RACE)
    look()
    assert seen == [{"Complete", "Running"}, {"Complete", "Pruned"}]


_SHOWS_EXAMPLES = r"""wanted => [...document.querySelectorAll('main p')]
    .map(line => line.textContent).filter(text => /^examples \d/.test(text)).join() == wanted"""


def test_it_waits_for_a_launch_and_an_open_tab_follows_it_but_spares_a_draft(page, tmp_path):
    workers = Simulated(tmp_path)
    with running(*COMMAND, "dashboard", workers.folder, "--port", 0) as server:
        assert "Waiting 30 s for a launch" in server.stderr.readline()
        with writing(workers.folder):  # as while workers start, or calibrate
            assert "Waiting for the launch" in server.stderr.readline()
        workers.chunks_left = 130
        with pytest.raises(Killed):
            workers.launch(*RACE)
        before = load_run(workers.folder).trials()["examples"]
        root, numbers = address_of(server).rpartition("/")[0], ",".join(map(str, before.index))
        page.goto(f"{root}/1/trials?numbers={numbers}")
        page.wait_for_selector("#dllm-banner:has-text('Unfinished')")
        draft_note(page, "A draft")

        trials = workers.launch(*RACE).trials().loc[before.index]
        after = trials["examples"]
        assert (after > before)[before > 0].any()
        page.wait_for_selector("#dllm-banner p:visible:has-text('s ago')")
        assert page.locator("textarea").first.input_value() == "A draft"
        page.get_by_role("button", name="Save").click()
        listed = trials.sort_values("state", kind="stable")["examples"]  # complete ones first
        page.wait_for_function(_SHOWS_EXAMPLES, arg=",".join(f"examples {n}" for n in listed))
        page.wait_for_selector("text=A draft")
    assert server.returncode == 130
    stored = studies(workers.folder)["space/search"]["trials"]
    assert [trial["number"] for trial in stored if trial["note"]["body"] == "A draft"] == [0]


def test_it_gives_up_where_nothing_is_launched(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "PATIENCE_SECONDS", 0)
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
