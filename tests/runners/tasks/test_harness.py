"""Tasks of lm-evaluation-harness, against that library's own evaluation of the same outputs."""

import json

import pytest

import runners
import search
from runners import InputError
from runners.tasks import TASKS
from runners.tasks.base import grade
from search.space.load import load_space
from tests.support import BENCHMARKS, needs_benchmarks

lm_eval = pytest.importorskip("lm_eval", reason="the lm-eval extra is not installed")
from lm_eval.api.model import LM  # noqa: E402
from lm_eval.tasks import TaskManager  # noqa: E402

CATALOGUE = f"{lm_eval.__path__[0]}/tasks"
SUMS = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(12)]


class Scripted(LM):
    """Answers each request with the next output, and keeps what it was asked."""

    tokenizer_name = "scripted"
    loglikelihood = loglikelihood_rolling = None

    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def generate_until(self, requests):
        self.asked = [request.args for request in requests]
        return self.outputs

    def apply_chat_template(self, turns, add_generation_prompt=True):
        return json.dumps(turns, ensure_ascii=False)


def task_file(folder, test, train, **changes):
    """The catalogue's gsm8k, on local rows."""
    for name, rows in (("test", test), ("train", train)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = {name: str(folder / f"{name}.jsonl") for name in ("test", "train")}
    config = {"include": f"{CATALOGUE}/gsm8k/gsm8k.yaml", "task": "mine", "dataset_path": "json"}
    config |= {
        "dataset_name": None,
        "dataset_kwargs": {"data_files": files, "cache_dir": str(folder)},
    }
    (folder / "mine.yaml").write_text(json.dumps(config | changes))
    return str(folder / "mine.yaml")


def evaluated(path, outputs, **options):
    model, manager = Scripted(outputs), TaskManager(include_defaults=False)
    found = lm_eval.simple_evaluate(
        model, tasks=[path], task_manager=manager, bootstrap_iters=0, **options
    )
    return model.asked, found["results"]["mine"]


@needs_benchmarks
def test_real_gsm8k_outputs_get_the_librarys_prompts_stops_and_scores(tmp_path):
    test, train, graded = (
        [json.loads(line) for line in (BENCHMARKS / f"gsm8k/{name}.jsonl").read_text().splitlines()]
        for name in ("test", "train", "graded_outputs")
    )
    outputs = {row["test_row"]: row["output"] for row in graded}
    path = task_file(tmp_path, [test[row] for row in outputs], train[:20])
    # Half end as the shots do, so that the two filters disagree.
    texts = [t.replace("A: ", "#### ") if n % 2 else t for n, t in enumerate(outputs.values())]
    asked, results = evaluated(path, texts)

    task = TASKS["lm_eval"].parse({"task": path})
    examples = task.load().test
    assert [(e.prompt, list(task.stops)) for e in examples] == [(p, o["until"]) for p, o in asked]
    scores = [grade(task, text, example) for text, example in zip(texts, examples, strict=True)]
    strict = sum(score.value for score in scores) / 150
    flexible = sum(score.extras["score.exact_match_flexible_extract"] for score in scores) / 150
    assert 0 < strict == results["exact_match,strict-match"] < flexible
    assert flexible == results["exact_match,flexible-extract"]


def test_a_chat_has_the_librarys_turns(tmp_path):
    path = task_file(tmp_path, SUMS[:2], SUMS[2:], description="Add.")
    asked, _ = evaluated(path, ["", ""], apply_chat_template=True, num_fewshot=2)
    splits = TASKS["lm_eval"].parse({"task": path, "chat": True, "shots": 2}).load()
    assert [e.messages for e in splits.test] == [json.loads(prompt) for prompt, _ in asked]
    assert all(e.prompt.count(e.reference["question"]) == 1 for e in splits.search)


def test_a_sweep_takes_a_task_file_beside_its_space(tmp_path):
    task_file(tmp_path, SUMS[:4], SUMS[4:], num_fewshot=0, generation_kwargs={"max_gen_toks": 16})
    space = {"model": "builtin", "samplers": {"llada": {"steps": 1}}, "workers": {"ray": False}}
    space |= {"task": {"name": "lm_eval", "task": "mine.yaml", "filter": "flexible-extract"}}
    (tmp_path / "space.yaml").write_text(
        json.dumps(space | {"search": {"examples": 2, "confirm": 2}})
    )
    decodes = search.launch(tmp_path / "space.yaml", out=tmp_path / "run").decodes()
    assert list(decodes.prompt) == [f"Question: {q}\nAnswer:" for q in decodes["data.question"]]
    assert (set(decodes.gen_length), decodes.correct.dtype, len(decodes)) == ({16}, bool, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("task: hellaswag", "multiple_choice task"),
        ("task: gsm8k, filter: strict", "Did you mean 'strict-match'"),
        ("task: gsm8k, metric: f1", "Unknown metric 'f1'"),
        ("task: gsm8k_cot_self_consistency", "several samples"),
        ("task: humaneval", "allow_code_execution"),
    ],
)
def test_a_task_that_cannot_be_followed_is_refused_before_any_download(options, message):
    overrides = ["model=builtin", "samplers.llada={}", f"task={{name: lm_eval, {options}}}"]
    with pytest.raises(InputError, match=message):
        load_space(None, overrides).task.check_can_score()


def test_runners_score_takes_the_option_that_is_also_called_task(tmp_path):
    path = task_file(tmp_path, SUMS[:2], SUMS[2:])
    scores = [runners.score("lm_eval", text, SUMS[0], task=path) for text in ("#### 1", "#### 5")]
    assert [set(own.values()) for own in scores] == [{1}, {0}]
