"""Ctrl-C at the moments which a signal from outside hits only by chance."""

import signal
from functools import partial
from itertools import count

import pytest
from sqlalchemy import RootTransaction

import search
from search.results import mirror
from search.store.writer import Writer
from tests.faults.project import query
from tests.search.sweep.project import write_project

pytestmark = pytest.mark.usefixtures("no_reports", "hears_ctrl_c")


@pytest.fixture
def hears_ctrl_c():
    """A suite that runs in the background starts deaf to it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def is_interrupted(launch, owner, name, call):
    """Sends Ctrl-C just before that call of a function, and says whether there was such a call."""
    function, calls = getattr(owner, name), count()

    def after_ctrl_c(*arguments):
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return function(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, after_ctrl_c)
        try:
            launch()
        except KeyboardInterrupt:
            return True
    assert next(calls) <= call
    return False


@pytest.mark.parametrize(
    ("command", "owner", "name"),
    [
        (search.launch, Writer, "save_trials"),
        (search.launch, mirror, "_write"),
        (search.evaluate, Writer, "save_trials"),
    ],
)
def test_no_trial_is_left_running_whichever_write_is_interrupted(tmp_path, command, owner, name):
    space = write_project(tmp_path)
    overrides = ["samplers.mine.effort=2"] if command is search.evaluate else []
    for call in count():
        run = tmp_path / f"run{call}"
        if not is_interrupted(
            lambda run=run: command(space, overrides=overrides, out=run), owner, name, call
        ):
            break
        [(phase,)] = query(run, "SELECT phase FROM dllm_launches")
        assert phase in ("interrupted", "finished")
        for table in ["dllm_trials", *(["trials"] if command is search.launch else [])]:
            assert ("RUNNING",) not in query(run, f"SELECT state FROM {table}")
    assert call >= 2


def test_an_interrupt_inside_a_commit_is_an_interrupt(tmp_path):
    space, phases = write_project(tmp_path), []
    for call in range(8, 14):
        run = tmp_path / f"run{call}"
        launch = partial(search.launch, space, out=run)
        assert is_interrupted(launch, RootTransaction, "_do_commit", call)
        phases += query(run, "SELECT phase FROM dllm_launches")
    assert set(phases) == {("interrupted",)}
