"""The recall task, the published prompt formats, thinking, and options in stored keys."""

import json
import shutil

import pytest

import runners
from runners import InputError
from runners.common.registry import Registry
from runners.tasks import TASKS, task
from runners.tasks.base import decoding_stops
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from tests.support import BENCHMARKS, DATA, needs_benchmarks

PASSAGES = ["The quick brown fox jumps over the lazy dog.", "Pack my box with five dozen jugs."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join([*PASSAGES, "Too short."])),
        ("wrapped.txt", "\r\n\r\n".join(p.replace(" ", "\r\n", 1) for p in PASSAGES)),
        ("rows.jsonl", "\n".join(json.dumps({"text": p}) for p in PASSAGES)),
        ("rows.csv", "\n".join(["Passage", *PASSAGES])),
    ],
)
def test_recall_leaves_off_the_last_tokens_of_the_second_copy(tmp_path, llada, name, content):
    (tmp_path / name).write_bytes(content.encode())
    task, tokenizer = TASKS["recall"](data=tmp_path / name), llada.info.tokenizer
    examples = task.load_for_tokenizer(tokenizer).test
    assert [e.prompt + e.reference for e in examples] == [f"{p}\n{p}" for p in PASSAGES]
    for example in examples:
        assert tokenizer.count(example.reference) == 16
        assert runners.score("recall", example.reference, example.reference)
        assert not runners.score("recall", example.reference[:-1], example.reference)


@needs_benchmarks
def test_recall_reads_a_gsm8k_folder(llada):
    splits = TASKS["recall"](data=BENCHMARKS / "gsm8k").load_for_tokenizer(llada.info.tokenizer)
    assert (len(splits.search), len(splits.confirm)) == (1000, 1319)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """As many training rows as GSM8K has, each of which says its number."""
    folder = tmp_path_factory.mktemp("numbered")
    for split, count in (("train", 7473), ("test", 3)):
        rows = (json.dumps({"question": f"{split}{n}", "answer": "#### 1"}) for n in range(count))
        (folder / f"{split}.jsonl").write_text("\n".join(rows))
    return folder


DRAWN = "".join(f"Question: train{n}\nAnswer: #### 1\n\n" for n in (6374, 3610, 957, 61, 742))


@pytest.mark.parametrize(
    ("space", "chat", "prompt"),
    [
        ("ni_sampling_llada", False, f"{DRAWN}Question: test0\nAnswer:"),
        ("gsm8k_llada", None, f"{DRAWN}Question: test0\nAnswer:"),
        ("gsm8k_dream", None, "Q: test0\nA:"),
        (
            "dflash_qwen3",
            None,
            "test0\nPlease reason step by step, and put your final answer within \\boxed{}.",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_papers_space_asks_as_its_authors_do(numbered, space, chat, prompt):
    task = load_space(space, [f"task.data={numbered}"]).task
    splits = task.load()
    assert (task.chat, splits.test[0].prompt) == (chat, prompt)
    for example in splits.search[:2000]:
        assert example.prompt.count(f"train{example.name.split('/')[1]}\n") == 1


def test_thinking_reaches_the_template_and_only_the_answer_is_scored(tmp_path):
    with pytest.raises(InputError, match="enable_thinking"):
        prepare_sweep(load_space("dflash", ["task.thinking=true"]))
    folder = shutil.copytree(DATA / "llada", tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ 'yes' if enable_thinking else 'no' }}")
    for thinking, said in (("true", "yes"), ("false", "no")):
        space = load_space("fast_dllm", [f"model={folder}", f"task.thinking={thinking}"])
        workload = prepare_sweep(space)
        assert (
            workload.backend.model.tokenizer.decode(workload.problems["search"][0].token_ids)
            == said
        )
    assert decoding_stops(TASKS["gsm8k"](thinking=True)) == ()
    assert runners.score("gsm8k", "<think>Question: #### 3\n</think>\n\nIt is 4", 4, thinking=True)
    assert not runners.score("gsm8k", "<think>It may be 4", 4, thinking=True)


def test_a_task_cannot_declare_an_option_of_the_prompt_format_as_its_own():
    class Theirs(TASKS["arithmetic"]):
        thinking: bool = True

    with pytest.raises(InputError, match="declares 'thinking', which is already an option"):
        task("theirs")(Theirs)


def test_a_plugins_name_wins_over_ours_but_not_over_another_plugins(caplog):
    registry = Registry("task")
    for entry, module in [
        ("ours", "runners.tasks"),
        ("theirs", "plugin"),
        ("ours", "runners.tasks"),
    ]:
        registry.add("gsm8k", entry, module)
    assert registry.find("gsm8k") == "theirs"
    assert "replaces the built-in one" in caplog.text
    with pytest.raises(InputError, match="already a task named 'gsm8k'"):
        registry.add("gsm8k", "a rival's", "another_plugin")
