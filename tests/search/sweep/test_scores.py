"""Scores that are numbers, or several named ones, from a task to the recommendation."""

import json

import pytest

import search
from runners import InputError, RunError, score
from runners.common.digests import digest
from search.replay.recorded import read_decodes, table_of
from search.results.view import view_of
from tests.dashboards.support import command, plotted

PLUGIN = """
import re
from runners.tasks import TASKS, task

Arithmetic = TASKS["arithmetic"]

@task("partial")
class Partial(Arithmetic):
    right: float = 0.86
    wrong: float = 0.25

    def score(self, output, reference):
        return self.right if super().score(output, reference) else self.wrong

@task("matching")
class Matching(Arithmetic):
    def score(self, output, reference):
        return bool(re.search(f"Answer: {reference:02}", output))

@task("several", scores={"credit": "higher", "error": "lower"})
class Several(Arithmetic):
    def score(self, output, reference):
        right = super().score(output, reference)
        return {"credit": 0.86 if right else 0.25, "error": 0 if right else 40}

@task("erring", scores={"error": "lower"})
class Erring(Arithmetic):
    def score(self, output, reference):
        return {"error": 0 if super().score(output, reference) else 40}

@task("undeclared")
class Undeclared(Arithmetic):
    def score(self, output, reference):
        return {"f1": 0.5}
"""


def launch(folder, task, **sections):
    """One pass gets nearly every answer wrong, and 64 nearly every one right."""
    space = {"plugins": ["plugin.py"], "model": "builtin", "task": task}
    space["samplers"] = {"llada": {"steps": [1, 64], "block_size": 64}}
    space["baselines"] = {"slow": {"sampler": "fast_dllm", "threshold": 0.95, "cache": "none"}}
    space["search"] = {"strategy": "grid", "examples": 4, "confirm": 4}
    space["workers"] = {"ray": False, "batch_size": 4}
    (folder / "plugin.py").write_text(PLUGIN)
    (folder / "space.yaml").write_text(json.dumps(space | sections))
    return search.launch(folder / "space.yaml", out=folder / digest(task))


def test_a_number_is_kept_from_the_task_to_the_exports(tmp_path):
    run = launch(tmp_path, "partial")
    decodes, results = run.decodes(), run.results()
    assert set(decodes.correct) == {0.25, 0.86}
    means = decodes.query("split == 'search'").groupby("trial").correct.mean()
    assert list(run.trials().accuracy) == pytest.approx(list(means))
    assert results.accuracy.between(0.25, 0.86).all()
    assert not results.query("steps == 1").recommended.any()
    command("export", run.folder, "--examples", "-o", tmp_path / "table.csv")
    table = table_of(read_decodes(tmp_path / "table.csv"))
    assert list(table.values(table.domain.points[:2])[:, 0]) == pytest.approx(list(means))
    command("report", run.folder, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert '"isShare":true,"isVerdict":false' in page and "[0.86," in page


def test_a_score_outside_0_and_1_is_no_percentage(tmp_path):
    run = launch(tmp_path, {"name": "partial", "right": -1, "wrong": -30})
    assert run.trials().accuracy[0] == -30
    assert "%" not in view_of(run.folder).metrics["accuracy"].format(-30)
    assert run.pareto().accuracy.max() > -30
    assert plotted(tmp_path, run.folder).accuracy.min() == -30
    assert plotted(tmp_path, run.folder, "--kind", "progress").hypervolume.iloc[-1] == 1


def test_a_boolean_score_stays_true_or_false(tmp_path):
    correct = launch(tmp_path, "matching").decodes().correct
    assert correct.dtype == bool and set(correct) == {True, False}


def test_named_scores_are_objectives_and_constraints_in_their_direction(tmp_path):
    sections = {"objectives": ["score.error", "forward_passes"], "select": {"max_drop": 20}}
    sections["search"] = {"strategy": "grid", "examples": 4, "confirm": 4, "aim": "select"}
    run = launch(tmp_path, "several", constraints={"score.credit": {"min": 0.5}}, **sections)
    decodes, results = run.decodes(), run.results()
    assert list(decodes.correct) == list(decodes["score.credit"])
    assert set(zip(decodes["score.credit"], decodes["score.error"], strict=True)) == {
        (0.86, 0),
        (0.25, 40),
    }
    assert list(run.pareto().steps) == [64]
    assert results.query("recommended")["score.error_difference"].item() <= 20
    assert (results["score.error_low"] <= results["score.error"]).all()
    assert "Diff in error" in command("pareto", run.folder)
    assert "Diff in error" in command("table", run.folder, "--columns", "steps")
    assert "worse in error" in command("diff", run.folder, "--trial", 0)
    assert "score.error" in plotted(tmp_path, run.folder)
    assert list(table_of(decodes).domain.axes["llada"]) == ["steps"]


def test_a_score_that_is_better_lower_is_no_accuracy(tmp_path):
    run = launch(tmp_path, "erring")
    assert view_of(run.folder).objectives == ["score.error", "seconds_per_example"]
    assert "accuracy" not in run.results()
    verdict = " ".join(command("pareto", run.folder, "--max-drop", 15).split())
    assert "within 15 of the first baseline's error" in verdict
    assert "Recommended: The baseline 'slow'." in verdict
    assert run.results().query("recommended")["score.error"].item() < 40
    with pytest.raises(InputError, match="Lower is better"):
        launch(tmp_path, "erring", select={"min_accuracy": 0.5})


def test_scores_that_cannot_be_used_are_refused(tmp_path):
    with pytest.raises(RunError, match=r"scores=\{'f1': 'higher'\}"):
        launch(tmp_path, "undeclared")
    with pytest.raises(InputError, match="right or wrong"):
        launch(tmp_path, {"name": "partial", "samples": 2}, objectives=["pass@2"])


def test_rouge_and_chrf_are_the_libraries_own():
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import sentence_chrf

    output, wanted = "The cat, it sat on 2 mats_", "A cat sat on the mats."
    expected = RougeScorer(["rougeL"]).score(wanted, output)["rougeL"].fmeasure
    assert 0 < score("file", output, wanted, scorer="ROUGE-L") == expected < 1
    assert (
        score("file", output, wanted, scorer="chrf") == sentence_chrf(output, [wanted]).score / 100
    )
    assert score("file", output, [wanted, output], scorer="rouge_l") == 1
    assert score("file", "我爱北京", "我爱上海", scorer="rouge_l") == 0.5
    assert score("file", "кот спит", "кот ест", scorer="rouge_l") == 0.5
