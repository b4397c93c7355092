"""What a launch and the commands that read a run print."""

import re

import pytest
from rich.console import Console

from dashboards.answer import Topic
from dashboards.labels import text_width
from dashboards.tables.display import Cell, Table
from dashboards.tables.terminal import text_table
from search.console import notice
from search.results.run import snapshot_of
from search.results.view import build_results, results_of, view_of
from search.sweep import progress
from tests.dashboards.support import command
from tests.search.sweep.simulated import Killed, Simulated

METHODS = [
    "samplers.fast_dllm={threshold: [0.1, 0.7, 0.8], block_size: 32, cache: dual}",
    "samplers.twin={sampler: fast_dllm, threshold: [0.7, 0.8], block_size: 32, cache: none}",
    "samplers.slower={sampler: fast_dllm, threshold: [0.8, 0.99], block_size: 4}",
    *("search.frontiers=each", "search.strategy=grid", "search.confirm=128"),
    *("select.max_drop=0.1", "constraints={forward_passes: {max: 40}}"),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    simulated = Simulated(tmp_path_factory.mktemp("terminal"))
    simulated.fails = lambda settings: settings.get("threshold") == 0.1
    return simulated.launch(*METHODS).folder


def test_the_answer_names_the_pick_its_tie_the_constraint_and_the_failure(run):
    results = results_of(run)
    said = {statement.topic: statement.text for statement in results.answer}
    (other,) = {"fast_dllm", "twin"} - {results.recommended["label"]}
    assert said[Topic.RECOMMENDED].startswith(f"Trial {results.recommended['trial']} ")
    assert f"threshold={results.recommended['threshold']}" in said[Topic.SETTINGS]
    assert said[Topic.TIES].startswith(other) and "slower" not in said[Topic.TIES]
    assert said[Topic.CONSTRAINTS] == "Forward passes at most 40. Broken by the baseline 'slow'."
    assert said[Topic.FAILURES] == "1 of 7 trials failed. The reason: out of memory"


def test_reading_only_the_finalists_gives_the_same_results(run):
    with snapshot_of(run) as snapshot:
        results = build_results(snapshot)
    whole = view_of(run)
    assert results.results.equals(whole.results) and results.answer == whole.answer
    assert results.states == whole.trials["state"].value_counts().to_dict()


@pytest.mark.parametrize("arguments", ["status", "pareto", "pareto --all", "table", "diff"])
def test_a_command_fits_100_columns(run, arguments):
    prose = command(*arguments.split(), run).partition("To continue:")[0].partition("===")[0]
    assert max(map(text_width, prose.splitlines())) <= 100


@pytest.mark.parametrize("columns", [2, 4, 6, 30])
def test_a_table_of_any_width_fits_and_loses_no_cell(columns):
    rows = [
        [
            Cell(f"\u65b9\u6cd5 with a long name {row}", "threshold=0.9, " * 9),
            *(Cell(f"{row}.{n:02}5", f"[{row}.{n:02}1, {row}.{n:02}9]") for n in range(columns)),
        ]
        for row in range(3)
    ]
    titles, groups = ["Setting", *["Seconds"] * columns], [f"task {n // 3}" for n in range(columns)]
    text = text_table(Table("Title", titles, rows, "Caption", "Note", groups=["", *groups]))
    assert max(map(text_width, text.splitlines())) <= 100
    assert all(text.count(c.text) == text.count(c.detail) == 1 for row in rows for c in row[1:])


@pytest.mark.parametrize(
    ("options", "total"),
    [
        (["search.strategy=grid"], "21"),
        (["search.strategy=grid", "search.max_decodes=220"], None),
        (["search.strategy=auto"], None),
    ],
)
def test_progress_names_its_leaders_and_gives_only_a_total_that_is_reached(
    tmp_path, monkeypatch, capsys, options, total
):
    monkeypatch.setattr(progress.Progress, "_pause_after", lambda *_: 0)
    monkeypatch.setattr(progress, "_LIVE_SECONDS", 0)
    Simulated(tmp_path).launch(*options)
    shown = capsys.readouterr().err
    assert set(re.findall(r"\d+ of (\d+) trials", shown)) == ({total} if total else set())
    assert re.search(r"\n  fast_dllm #\d+: .* accuracy, .*\n    threshold=.*, block_size=", shown)
    assert max(map(len, shown.splitlines())) <= 100


def test_a_terminal_breaks_a_message_between_words_but_not_within_a_command(monkeypatch):
    terminal = Console(force_terminal=True, markup=False, highlight=False)
    monkeypatch.setattr("search.console.console", terminal)
    pasted = "  search launch " + "--set key=value " * 9
    with terminal.capture() as captured:
        notice("word " * 18 + f"`search status RUN` says why.\n{pasted}")
    assert captured.get().splitlines()[1:] == ["`search status RUN` says why.", pasted]


def test_an_entry_that_lies_wholly_outside_the_constraints_is_named(tmp_path):
    tighter = ["constraints={forward_passes: {max: 18}}", "search.confirm=8"]
    answer = results_of(Simulated(tmp_path).launch(*METHODS, *tighter).folder).answer
    (constraints,) = (each.text for each in answer if each.topic is Topic.CONSTRAINTS)
    assert constraints.endswith("the baseline 'slow' and every trial of 'slower'.")


def test_the_answer_stands_while_its_test_is_carried_further(tmp_path):
    workers, rule = Simulated(tmp_path), ["search.strategy=grid", "select.max_drop=0.02"]
    finished, used = results_of(workers.launch(*rule).folder), []
    while True:
        workers.chunks_left = 30
        try:
            workers.launch(*rule, "search.confirm=auto")
            break
        except Killed:
            so_far = results_of(workers.folder)
        assert set(so_far.results["split"]) == {"confirm"} and "unfinished" in so_far.verdict
        assert so_far.command == f"search launch {workers.folder}"
        used.append(so_far.results["examples"].max())
    assert used[0] == finished.results["examples"].max() < used[-1]

    workers.chunks_left = float("inf")
    assert "but the folder has decodes of" in results_of(workers.launch(*rule).folder).verdict
