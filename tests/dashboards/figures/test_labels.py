"""What a figure says of itself: its objectives, its examples, its legend and its letters."""

import json
import warnings
from dataclasses import replace

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from dashboards.figures.importance import importance_chart
from dashboards.figures.parallel import parallel_chart
from dashboards.figures.sensitivity import sensitivity_chart
from dashboards.labels import lines_of, parameter_label
from search.probes.figures import FigureRequest
from search.results.view import view_of
from tests.dashboards.figures.legibility import misplaced_labels
from tests.dashboards.planted import plant_run
from tests.dashboards.support import command, plotted

SPACE = "samplers.scan={threshold: [0.5, 0.7, 0.9], block_size: [8, 16]}"
CHINESE = "并行扫描"


@pytest.mark.parametrize(
    "objectives",
    [
        ["accuracy"],
        ["forward_passes", "seconds_per_example"],
        ["accuracy", "peak_memory", "tokens_per_second"],
    ],
)
def test_the_data_has_the_objectives_and_the_tables_frontier(objectives, tmp_path):
    run = plant_run(tmp_path, [SPACE, f"objectives={objectives}"], finalists=6)
    data = FigureRequest().draw([run.folder]).data
    assert list(data.loc[data["on_frontier"], "trial"]) == list(run.pareto()["trial"])
    assert set(objectives) <= set(data)
    drawn = set(FigureRequest("sensitivity").draw([run.folder]).data["metric"])
    assert drawn == {*objectives, *["seconds_per_example"] * (len(objectives) == 1)}


@pytest.mark.parametrize(
    ("trial", "words"),
    [(0, "64 unseen examples ·"), (20, "32 search examples, unconfirmed"), (45, "4 search ex")],
)
def test_a_plan_names_the_examples_of_its_own_trial(planted, trial, words):
    assert words in FigureRequest("network", trial=trial).draw([planted.folder]).caption


@pytest.mark.parametrize(
    "kind", ["pareto", "sensitivity", "parallel", "progress", "network", "attention", "confidence"]
)
def test_no_legend_entry_is_a_button_that_does_nothing(planted, kind):
    figure = planted.plot(kind)
    marks = [trace for trace in figure.data if not trace.showlegend]
    for entry in (trace for trace in figure.data if trace.showlegend):
        assert any(entry.legendgroup in mark.meta for mark in marks)  # as our pages hide them
        is_button = figure.layout[entry.legend or "legend"].itemclick is not False
        assert is_button == any(entry.legendgroup == mark.legendgroup for mark in marks)


def test_importance_names_an_entry_that_it_leaves_out(tmp_path):
    run = plant_run(tmp_path, [SPACE, "samplers.llada={steps: [8, 16]}"])
    assert "Too few trials of 'llada'" in FigureRequest("importance").draw([run.folder]).note


def test_long_names_of_latencies_and_of_a_servers_flags_do_not_overprint(tmp_path):
    objectives = ["latency_p95", "seconds_per_example", "tokens_per_second"]
    view = view_of(plant_run(tmp_path, [SPACE, f"objectives={objectives}"]).folder)
    flag = "--speculative-config.num_speculative_tokens"
    trials = view.trials.rename(columns={"block_size": flag})
    view = replace(view, trials=trials.assign(latency_p95=trials["seconds_per_example"]))
    view.searched["scan"][view.searched["scan"].index("block_size")] = flag
    for draw in (sensitivity_chart, importance_chart, parallel_chart):
        assert misplaced_labels(draw(view, objectives)) == []
    assert parameter_label(flag) == flag


def font_with(text, path):
    """A font that draws each of the characters as a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 700))
    pen.lineTo((900, 0))
    pen.closePath()
    names, font = [".notdef", "sign"], FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder(names)
    font.setupCharacterMap(dict.fromkeys(map(ord, text), "sign"))
    font.setupGlyf(dict.fromkeys(names, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


def test_chinese_gets_an_installed_font_or_one_plain_notice(tmp_path, monkeypatch, caplog):
    entries = json.dumps({CHINESE: {"sampler": "scan"}, "llada": {}}, ensure_ascii=False)
    run, installed = plant_run(tmp_path / "run", [f"samplers={entries}"]), []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        plotted(tmp_path, run.folder)
        assert f"{CHINESE}</text>" in (tmp_path / "figure.svg").read_text() and not caplog.text
        command("plot", run.folder, "-o", tmp_path / "boxes.pdf")
        (notice,) = caplog.messages
        assert f"No font on this machine has {CHINESE}" in notice
        installed.append(font_with(CHINESE, tmp_path / "triangles.ttf"))
        command("plot", run.folder, "-o", tmp_path / "drawn.pdf")
    assert caplog.messages == [notice]
    assert b"LastResort" not in (tmp_path / "drawn.pdf").read_bytes()


def test_a_wide_character_takes_the_room_of_two():
    assert lines_of(CHINESE * 2, 8) == [CHINESE] * 2
