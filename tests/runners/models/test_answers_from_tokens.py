"""From a model's tokens to the answer that is scored."""

import json
import sqlite3
from contextlib import closing

import pytest
import tokenizers
from sqlalchemy import create_engine, select
from tokenizers import AddedToken, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import search
from runners.models.tokenizer import Tokenizer
from runners.tasks import TASKS, task
from runners.tasks.base import decoding_stops, final_answer
from search.store import schema
from search.store.rereading import reread_outputs

TURNS = "{% for m in messages %}{{ m.content }}\n{% endfor %}assistant: "
CHANNEL = ["<|channel>", "<channel|>"]


def tokenizer_for(reply, special=(), sentencepiece=False, **config):
    """Return a tokenizer in which each word of `reply` is one token, and those tokens."""
    words = dict.fromkeys([*special, *reply, "▁", "\n", *map(chr, range(32, 127))])
    vocabulary = {word: number for number, word in enumerate(words)}
    core = tokenizers.Tokenizer(models.BPE(vocabulary, []))
    core.decoder = decoders.Fuse()
    if sentencepiece:
        core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    core.add_special_tokens([AddedToken(word, special=True) for word in special])
    backend = PreTrainedTokenizerFast(tokenizer_object=core, **config)
    return Tokenizer(backend), [vocabulary[word] for word in reply]


def scored_text(tokenizer, ids, **options):
    task = TASKS["gsm8k"](**options)
    return final_answer(task, tokenizer.answer(ids, (), decoding_stops(task)).text)


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("thought", ["", "Question: is it 3?"])
@pytest.mark.parametrize(
    "markers", [CHANNEL, ["<think>", "</think>"], ["[THINK]", "[/THINK]"]], ids=str
)
def test_a_thought_between_special_tokens_is_not_the_answer(markers, thought, thinking):
    inside = "thought\n" + thought if markers == CHANNEL else thought or "\n"
    reply = [markers[0], inside, markers[1], "\n\n", "Oslo", "Question:", " next"]
    tokenizer, ids = tokenizer_for(reply, markers)
    assert scored_text(tokenizer, ids, thinking=thinking) == "Oslo"
    assert scored_text(tokenizer, ids[:2], thinking=thinking) == ""
    assert not tokenizer.completes_stop(ids[:1], ids[1:5], ["Question:"])
    assert tokenizer.completes_stop(ids[:5], ids[5:6], ["Question:"])


def test_the_markers_may_be_named_in_the_tokenizers_config():
    reply = ["<hm>", "3?", "<done>", "7"]
    tokenizer, ids = tokenizer_for(reply, ["<hm>", "<done>"], soc_token="<hm>", eoc_token="<done>")
    assert tokenizer.answer(ids, (), ()).text == "<think>3?</think>7"


def test_a_template_that_always_opens_a_thought_is_recognised():
    tokenizer, _ = tokenizer_for([], chat_template=TURNS + "{{ '<think>\\n' }}")
    assert tokenizer.encode("Hi", thinking=True) == tokenizer.encode("Hi")
    assert tokenizer.always_thinks
    closed, _ = tokenizer_for([], chat_template=TURNS + "<think></think>")
    assert not closed.always_thinks


def test_a_stop_string_that_is_a_special_token_ends_the_answer():
    tokenizer, ids = tokenizer_for(["red", "<pad>", " fox", "<end>", " on"], ["<pad>", "<end>"])
    answer = tokenizer.answer(ids, (), ["<end>"])
    assert (answer.text, answer.tokens) == ("red fox", 3)
    assert tokenizer.completes_stop(ids[:3], ids[3:4], ["<end>"])
    assert tokenizer.answer(ids, (), ()).text == "red fox on"


def test_an_answer_keeps_its_first_space():
    tokenizer, ids = tokenizer_for(["▁▁▁", "▁return"], sentencepiece=True)
    assert tokenizer.drops_first_space
    assert tokenizer.answer(ids, (), ()).text == "    return"
    assert not tokenizer_for([])[0].drops_first_space


def test_stored_token_ids_are_read_again_and_lose_their_scores(tmp_path):
    tokenizer, ids = tokenizer_for([CHANNEL[0], "thought\n", CHANNEL[1], "Oslo"], CHANNEL)
    engine = create_engine(f"sqlite:///{tmp_path}/study.db")
    schema.metadata.create_all(engine)
    with engine.begin() as connection:
        for number, own in enumerate([ids, ids[3:], ids[:1]]):
            row = {"setup": 1, "seed": 0, "config": "", "prompt": "", "sample": 0, "digest": number}
            row |= {"token_ids": json.dumps(own), "tokens": len(own), "id": number}
            connection.execute(schema.decodes.insert(), row | {"output": tokenizer.decode(own)})
            connection.execute(schema.scores.insert(), {"decode": number, "scorer": "", "value": 0})
        assert [reread_outputs(connection, tokenizer, ()) for _ in range(2)] == [2, 0]
        outputs = connection.scalars(select(schema.decodes.c.output)).all()
        assert outputs == ["<think></think>Oslo", "Oslo", "<think>"]
        assert connection.scalars(select(schema.scores.c.decode)).all() == [1]


def test_an_old_folder_without_token_ids_is_decoded_again_if_its_tokenizer_is_affected(
    tmp_path, builtin
):
    special = builtin.info.tokenizer.backend.eos_token

    def outputs_after_resuming(stop, folder):
        @task("stopping")
        class Stopping(TASKS["arithmetic"]):
            @property
            def stops(self):
                return (stop,)

        space = {"model": "builtin", "task": "stopping", "workers": {"ray": False}}
        space["samplers"] = {"llada": {"steps": 1}}
        search.evaluate(space, examples=1, out=folder)
        with closing(sqlite3.connect(folder / "study.db")) as database, database:
            database.execute("UPDATE dllm_decodes SET token_ids = NULL, output = 'old', digest = 0")
            without = "json_remove(description, '$.answer_version')"
            database.execute(f"UPDATE dllm_launches SET description = {without}")
        return list(search.evaluate(space, examples=1, out=folder).decodes()["output"])

    assert outputs_after_resuming("never", tmp_path / "plain") == ["old"]
    (output,) = outputs_after_resuming(special, tmp_path / "affected")
    assert output != "old"
