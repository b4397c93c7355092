import shutil

import pytest
import yaml

from tests.dashboards.planted import plant_run
from tests.dashboards.support import HOSTILE

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="package")
def planted(tmp_path_factory):
    """Trials 0 to 7 are confirmed, 8 to 39 only searched, 40 to 58 stopped early, 59 failed."""
    folder = tmp_path_factory.mktemp("planted") / "run"
    sizes = ["search.examples=32", "search.confirm=64", "select.max_drop=0.2"]
    return plant_run(folder, sizes, trials=60, finalists=8, stopped=range(40, 59), failed={59})


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    """Every name, output and error is markup of some kind."""
    folder = tmp_path_factory.mktemp("hostile")
    space = {
        "name": HOSTILE.replace("/", "").replace("\\", "").replace("\x1b", ""),
        "model": "builtin",
        "task": "arithmetic",
        "samplers": {HOSTILE: {"sampler": "scan", "threshold": [0.5, 0.7, 0.9]}, "llada": {}},
        "baselines": {f"={HOSTILE}": {"sampler": "llada", "steps": 32}},
    }
    (folder / "space.yaml").write_text(yaml.safe_dump(space))
    return plant_run(
        folder / "run",
        ["search.strategy=grid"],
        space=folder / "space.yaml",
        failed={2},
        text=HOSTILE,
    )


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if (program := next(filter(None, found), None)) is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield started
        started.close()


@pytest.fixture
def page(browser):
    """A test fails if its page throws, opens a dialog, or asks another machine for anything."""
    opened, faults = browser.new_page(), []
    opened.set_default_timeout(120_000)
    opened.on("pageerror", faults.append)
    opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    opened.route(
        lambda url: not url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:")),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield opened
    opened.close()
    assert not faults
