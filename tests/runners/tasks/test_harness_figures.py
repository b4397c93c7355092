"""A run's figure for each kind of lm-eval task, against `simple_evaluate` on the same outputs."""

import json
import math

import pytest

import runners
import search
from runners import RunError
from runners.tasks import TASKS
from runners.tasks.base import grade
from tests.dashboards.support import command
from tests.parrot import parrot
from tests.support import run_search

lm_eval = pytest.importorskip("lm_eval", reason="the lm-eval extra is not installed")
from lm_eval.tasks import TaskManager  # noqa: E402

from tests.runners.tasks.test_harness import CATALOGUE, Scripted  # noqa: E402

FUNCTIONS = """
def is_right(doc, results):
    return float(results[0].endswith(doc["a"]))

def plain(doc, results):
    return {"acc": is_right(doc, results)}

def skips(doc, results):
    return {"acc": is_right(doc, results) if doc["level"] == "easy" else float("nan")}

def by_level(doc, results):
    return {"acc": is_right(doc, results), "acc_" + doc["level"]: is_right(doc, results)}

def one_level(doc, results):
    return {"acc_" + doc["level"]: is_right(doc, results)}

def share(items):
    numbers = [item for item in items if item == item]
    return sum(numbers) / len(numbers) if numbers else float("nan")

def parts(doc, results):
    right = bool(is_right(doc, results))
    return {"parts": [right] + [True] * (doc["level"] == "easy"), "acc": right}

def share_of_parts(items):
    return sum(map(sum, items)) / sum(map(len, items))
"""
SETTING = {"cache": "none", "block_size": 64, "threshold": 0.9}


def row(start, is_right, level="easy"):
    """The built-in model solves these, so the reference decides whether a row is right."""
    asked = f"Work modulo 100.\na = {start}\nb = a + 8\nc = b * 3\nd = c - 2\ne = d - 9\nWhat is e?"
    return {"q": asked, "a": f"Answer: {(3 * start + 13 + (not is_right)) % 100}", "level": level}


ROWS = [row(10 + n, n in (0, 1, 2, 4), "hard" if n % 2 else "easy") for n in range(7)]


def write_task(folder, name, rows, results="plain", metrics=("acc",), until="zzz", **generation):
    (folder / "utils.py").write_text(FUNCTIONS)
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(own) + "\n" for own in rows))
    data = {"data_files": {"test": str(folder / f"{name}.jsonl")}, "cache_dir": str(folder)}
    listed = [metric if "," in metric else f"{metric}, aggregation: mean" for metric in metrics]
    (folder / f"{name}.yaml").write_text(f"""
task: {name}
dataset_path: json
dataset_kwargs: {json.dumps(data)}
test_split: test
output_type: generate_until
doc_to_text: q
doc_to_target: a
generation_kwargs: {json.dumps({"until": [until], **(generation or {"max_gen_toks": 64})})}
metric_list: [{", ".join(f"{{metric: {metric}, higher_is_better: true}}" for metric in listed)}]
{f"process_results: !function utils.{results}" if results else ""}
""")


def space_for(folder, name, **sections):
    task = {"name": "lm_eval", "task": name, "include_path": str(folder), "chat": True}
    space = {"model": "builtin", "task": task, "samplers": {"fast_dllm": SETTING}}
    return space | {"workers": {"ray": False, "batch_size": 4}} | sections


class Replaying(Scripted):
    """Gives a run's output for each prompt, cut at the request's stop strings."""

    def generate_until(self, requests):
        asked = [request.args for request in requests]
        return [self.outputs[prompt].split(options["until"][0])[0] for prompt, options in asked]


def both_figures(folder, name):
    """Return the run, its row of results, and the library's results on the run's outputs."""
    run = search.evaluate(space_for(folder, name), out=folder / "run")
    decodes = run.decodes()
    theirs = lm_eval.simple_evaluate(
        Replaying(dict(zip(decodes.prompt, decodes.output, strict=True))),
        tasks=[name],
        task_manager=TaskManager(include_path=str(folder), include_defaults=False),
        bootstrap_iters=0,
    )
    return run, run.results().iloc[0], theirs["results"][name]


def write_group(folder, members, metric="acc", by_size=True):
    aggregated = [{"metric": metric, "aggregation": "mean", "weight_by_size": by_size}]
    group = {"group": "all", "task": members, "aggregate_metric_list": aggregated}
    (folder / "all.yaml").write_text(json.dumps(group))


@pytest.mark.parametrize(("by_size", "expected"), [(True, 7 / 11), (False, 1 / 3)])
def test_a_group_has_its_own_aggregation(tmp_path, by_size, expected):
    write_task(
        tmp_path,
        "large",
        ROWS[:5] + ROWS[6:] + [row(20, True)],
        "skips",
        ["acc, aggregation: nanmean"],
    )
    write_task(tmp_path, "small", [row(21, False), row(22, False)])
    write_task(tmp_path, "cut", [row(23, True), row(24, True)], until="Answer")
    inner = {"group": "inner", "task": ["small", {"task": "cut"}]}
    (tmp_path / "inner.yaml").write_text(json.dumps(inner))
    write_group(tmp_path, ["large", "inner"], by_size=by_size)
    run, ours, theirs = both_figures(tmp_path, "all")
    assert ours.accuracy == pytest.approx(theirs["acc,none"]) == pytest.approx(expected * 4 / 5)
    assert ours.accuracy_low < ours.accuracy < ours.accuracy_high
    assert run.trials().accuracy[0] == pytest.approx(ours.accuracy)
    assert ours.examples == 11
    assert set(run.decodes()["data.subtask"][:4]) == {"large", "small", "cut"}


def test_rows_that_give_nan_are_skipped(tmp_path):
    write_task(tmp_path, "skips", ROWS, "skips", ["acc, aggregation: nanmean"])
    run, ours, theirs = both_figures(tmp_path, "skips")
    assert ours.accuracy == pytest.approx(theirs["acc,none"]) == pytest.approx(3 / 4)
    assert ours.accuracy_low == pytest.approx(0.3006, abs=1e-4)  # Wilson's, on 4 rows and not 7
    assert run.decodes().correct.isna().sum() == 3


def test_nan_in_a_plain_mean_is_refused(tmp_path):
    write_task(tmp_path, "skips", ROWS, "skips")
    with pytest.raises(RunError, match="nanmean"):
        TASKS["lm_eval"].parse({"task": str(tmp_path / "skips.yaml")}).score("", ROWS[1])


def test_a_metric_that_only_some_rows_have_is_their_mean(tmp_path):
    write_task(tmp_path, "levels", ROWS, "by_level", ["acc", "acc_easy", "acc_hard"])
    _, ours, theirs = both_figures(tmp_path, "levels")
    for name, expected in {"acc": 4 / 7, "acc_easy": 3 / 4, "acc_hard": 1 / 3}.items():
        assert ours[f"score.{name}"] == pytest.approx(theirs[f"{name},none"])
        assert ours[f"score.{name}"] == pytest.approx(expected)


def test_corpus_metrics_are_the_librarys_under_their_own_names(tmp_path):
    rows = [own | {"a": f"b = a + 8 = {18 + n}"} if n % 2 else own for n, own in enumerate(ROWS)]
    names = {"bleu": "bleu", "chrf": "chrf", "chrf++": "chrfpp", "ter": "ter"}
    write_task(tmp_path, "pooled", rows, None, [f"{n}, aggregation: {n}" for n in names])
    run, ours, theirs = both_figures(tmp_path, "pooled")
    for name, own in names.items():
        assert ours[f"score.{own}"] == pytest.approx(theirs[f"{name},none"])
        assert ours[f"score.{own}_low"] < ours[f"score.{own}"] < ours[f"score.{own}_high"]
    assert ours["score.bleu"] != pytest.approx(run.decodes()["score.bleu"].mean())
    header = command("pareto", run.folder, "--all", "--format", "csv").splitlines()[0].split(",")
    assert "score.bleu" in header and "accuracy" not in header


def test_a_first_metric_with_its_own_aggregation_is_used_in_a_group(tmp_path):
    metrics = ["parts, aggregation: !function utils.share_of_parts ", "acc"]
    write_task(tmp_path, "large", ROWS, "parts", metrics)
    write_task(tmp_path, "small", [row(21, False), row(22, False)], "parts", metrics)
    write_group(tmp_path, ["large", "small"], "parts")
    run, ours, theirs = both_figures(tmp_path, "all")
    assert ours["score.parts"] == pytest.approx(theirs["parts,none"])
    assert ours["score.parts"] == pytest.approx((7 * 8 / 11 + 2 / 2) / 9)
    task = TASKS["lm_eval"].parse({"task": str(tmp_path / "large.yaml")})
    assert [score.name for score in task.named_scores()] == ["parts", "acc"]

    (tmp_path / "utils.py").write_text("raise SystemExit('A reader ran this.')")
    (read,) = json.loads(run_search("pareto", run.folder, "--all", "--format=json").stdout)
    columns = ["score.parts", "score.parts_low"]
    assert [read[name] for name in columns] == pytest.approx(list(ours[columns]))


def test_rows_that_repeat_a_prompt_all_count(tmp_path):
    write_task(tmp_path, "repeats", [row(10, False), row(10, True), *[row(11, False)] * 3])
    run, ours, theirs = both_figures(tmp_path, "repeats")
    assert ours.accuracy == pytest.approx(theirs["acc,none"]) == pytest.approx(1 / 5)
    assert list(run.decodes().correct) == [False, True, False, False, False]


@pytest.mark.parametrize("name", ["max_new_tokens", "max_tokens", "max_completion_tokens"])
def test_the_length_has_the_librarys_names(tmp_path, name):
    from lm_eval.models.utils import normalize_gen_kwargs

    write_task(tmp_path, "short", ROWS, **{"max_completion_tokens": 9, name: 2})
    given = json.loads(
        (tmp_path / "short.yaml").read_text().split("generation_kwargs:")[1].split("\n")[0]
    )
    task = TASKS["lm_eval"].parse({"task": str(tmp_path / "short.yaml")})
    assert task.gen_length == normalize_gen_kwargs(given)["max_gen_toks"] == 2


def test_a_short_task_gets_the_figure_of_the_librarys_own_decoding(tmp_path):
    from lm_eval.models.utils import normalize_gen_kwargs
    from transformers import pipeline

    class Decoding(Scripted):
        """Decodes with transformers, to the length that the library's own models read."""

        def generate_until(self, requests):
            generate, outputs = pipeline("text-generation", model, device="cpu"), []
            for prompt, options in (request.args for request in requests):
                length = normalize_gen_kwargs(options)["max_gen_toks"]
                (reply,) = generate(prompt, max_new_tokens=length, do_sample=False)
                outputs.append(reply["generated_text"].removeprefix(prompt))
            return outputs

    model = parrot(tmp_path / "model", {"reply": ["red", " fox", " and so on"]})
    rows = [{"q": "Which?", "a": "red fox"}, {"q": "What?", "a": "red fox"}]
    write_task(tmp_path, "short", rows, None, ["exact_match"], max_new_tokens=2)
    task = {"name": "lm_eval", "task": str(tmp_path / "short.yaml")}
    space = space_for(tmp_path, "short", model=model, task=task, samplers={"autoregressive": {}})
    ours = search.evaluate(space, out=tmp_path / "run")
    theirs = lm_eval.simple_evaluate(
        Decoding([]),
        tasks=[task["task"]],
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
    )
    assert ours.results().accuracy[0] == theirs["results"]["short"]["exact_match,none"] == 1
    assert list(ours.decodes().tokens) == [2, 2]


@pytest.mark.parametrize(
    ("results", "metric", "objective"),
    [
        ("skips", "acc, aggregation: nanmean", "accuracy"),
        (None, "chrf, aggregation: chrf", "score.chrf"),
    ],
)
def test_a_sweep_chooses_by_a_groups_figure(tmp_path, results, metric, objective):
    rows = [row(n, True, "hard" if n % 3 else "easy") for n in range(30, 62)]
    write_task(tmp_path, "large", rows[:24] + rows[:2], results, [metric])
    write_task(tmp_path, "small", rows[24:], results, [metric])
    write_group(tmp_path, ["large", "small"], metric.partition(",")[0], by_size=False)
    sections = {"samplers": {"llada": {"steps": [1, 16], "block_size": 64}}}
    sections["baselines"] = {"careful": {"sampler": "fast_dllm", **SETTING}}
    sections |= {"search": {"examples": 8, "confirm": 8}, "select": {"max_drop": 0.5}}
    sections["search"] |= {"span": 1}
    run = search.launch(space_for(tmp_path, "all", **sections), out=tmp_path / "run")
    found = run.results().query("label == 'careful' or steps == 1").set_index("label")
    gap = found[objective]["llada"] - found[objective]["careful"]
    assert found[f"{objective}_difference"]["llada"] == pytest.approx(gap)
    assert found[f"{objective}_difference_low"]["llada"] < gap < 0
    assert "Trial" in command("diff", run.folder, "--trial", 0)
    command("report", run.folder)
    assert "careful" in command("compare", run.folder, "llada", "careful")


def test_a_group_whose_lengths_differ_needs_one_length(tmp_path):
    write_task(tmp_path, "large", ROWS)
    write_task(tmp_path, "small", ROWS, max_new_tokens=2)
    write_group(tmp_path, ["large", "small"])
    with pytest.raises(ValueError, match="from 2 to 64"):
        TASKS["lm_eval"].parse({"task": str(tmp_path / "all.yaml")})


@pytest.mark.parametrize(
    ("name", "tasks", "length"),
    [("bbh", 27, 1024), ("minerva_math", 7, 256), ("mmlu_pro", 14, 2048)],
)
def test_the_groups_of_published_recipes_are_read_without_their_data(name, tasks, length):
    task = TASKS["lm_eval"].parse({"task": name})
    assert (len(task._members), task.gen_length) == (tasks, length)
    assert task.named_scores()[0].aggregation.subtasks == "by_size"


def test_minerva_math_scores_a_local_copy(tmp_path):
    rows = [
        {"problem": f"What is {n}/8?", "solution": rf"$\boxed{{\frac{{{n}}}{{8}}}}$"}
        for n in (1, 2, 3)
    ]
    (tmp_path / "test.jsonl").write_text("".join(json.dumps(own) + "\n" for own in rows))
    config = {"include": f"{CATALOGUE}/minerva_math/minerva_math_algebra.yaml", "task": "mine"}
    config |= {"dataset_path": "json", "dataset_name": None, "training_split": None}
    files = {"test": str(tmp_path / "test.jsonl")}
    config["dataset_kwargs"] = {"data_files": files, "cache_dir": str(tmp_path)}
    (tmp_path / "mine.yaml").write_text(json.dumps(config))
    answers = [r"\frac{1}{8}", r"\frac14", "5"]
    outputs = [f"Final Answer: The final answer is ${a}$. I hope it is correct." for a in answers]
    model, path = Scripted(outputs), str(tmp_path / "mine.yaml")
    manager = TaskManager(include_defaults=False)
    theirs = lm_eval.simple_evaluate(model, tasks=[path], task_manager=manager, bootstrap_iters=0)
    task = TASKS["lm_eval"].parse({"task": path})
    examples = task.load().test
    assert [example.prompt for example in examples] == [prompt for prompt, _ in model.asked]
    scores = [grade(task, *pair).extras for pair in zip(outputs, examples, strict=True)]
    for name in ("exact_match", "math_verify"):
        ours = sum(score[f"score.{name}"] for score in scores) / 3
        assert ours == theirs["results"]["mine"][f"{name},none"] == 2 / 3


@pytest.mark.parametrize(
    ("results", "metric", "expected"),
    [
        ("skips", "acc, aggregation: nanmean", math.nan),
        ("skips", "acc, aggregation: !function utils.share ", math.nan),
        ("by_level", "acc_easy", 3 / 4),
        ("one_level", "acc_hard", (4 * 1 / 3 + 2 * 1) / 6),
        ("one_level", "acc_hard, aggregation: !function utils.share ", (4 * 1 / 3 + 2 * 1) / 6),
    ],
)
def test_a_group_treats_missing_numbers_as_the_library_does(tmp_path, results, metric, expected):
    name = metric.partition(",")[0]
    metrics = [metric, *sorted({"acc", "acc_easy", "acc_hard"} - {name})]
    write_task(tmp_path, "large", ROWS, results, metrics)
    write_task(tmp_path, "hard", [row(n, True, "hard") for n in (21, 22)], results, metrics)
    write_group(tmp_path, ["large", "hard"], name)
    run, ours, theirs = both_figures(tmp_path, "all")
    assert theirs[f"{name},none"] == pytest.approx(expected, nan_ok=True)
    assert ours[f"score.{name}"] == pytest.approx(expected, nan_ok=True)
    if math.isnan(expected):  # A task's other rows may yet have a number.
        some = search.evaluate(space_for(tmp_path, "all"), examples=4, out=run.folder)
        assert some.results()[f"score.{name}"][0] == 1


@pytest.mark.parametrize(("reply", "output"), [("▁red", "red"), ("▁▁red", " red")])
def test_score_gives_the_stored_score_on_a_sentencepiece_tokenizer(tmp_path, reply, output):
    model = parrot(tmp_path / "model", {"reply": [reply], "sentencepiece": True})
    write_task(tmp_path, "short", [{"q": "Which?", "a": "red"}], None, ["exact_match"])
    options = {"task": str(tmp_path / "short.yaml")}
    sections = {"task": {"name": "lm_eval", **options}, "samplers": {"autoregressive": {}}}
    space = space_for(tmp_path, "short", model=model, **sections)
    (stored,) = search.evaluate(space, out=tmp_path / "run").decodes().itertuples()
    assert stored.correct == (output == "red")
    assert runners.score("lm_eval", stored.output, stored.reference, **options) == stored.correct
    assert stored.output == runners.load_setting(space)("Which?").text == output
